#include "resource/callback.hpp"

#include <unordered_map>

#include "resource/drop.hpp"
#include "resource/timeline.hpp"
#include "resource/unload.hpp"

namespace safecu::detail {

struct HostCallback::Body {
  Ref<Context> context;
  decltype(Callback::call) call;
  UserObject callable;

  Result<void> operator()() const { return call(const_cast<void*>(callable.get().get())); }
};

namespace {

class LiveCallbacks {
 public:
  using Body = std::shared_ptr<const HostCallback::Body>;

  std::uintptr_t add(const Body& body) {
    const std::lock_guard lock(mutex_);
    bodies_.emplace(++last_, &body);
    return last_;
  }

  void remove(std::uintptr_t number) {
    const std::lock_guard lock(mutex_);
    bodies_.erase(number);
  }

  Body find(std::uintptr_t number) {
    const std::lock_guard lock(mutex_);
    const auto found = bodies_.find(number);
    return found != bodies_.end() ? *found->second : nullptr;
  }

 private:
  std::mutex mutex_;
  std::uintptr_t last_ = 0;
  std::unordered_map<std::uintptr_t, const Body*> bodies_;
};

class OnDriverThread {
 public:
  OnDriverThread() = default;
  OnDriverThread(const OnDriverThread&) = delete;
  OnDriverThread& operator=(const OnDriverThread&) = delete;
  ~OnDriverThread() { on_driver_thread = before_; }

 private:
  bool before_ = std::exchange(on_driver_thread, true);
};

constexpr const char* keeping_resources = "having a graph keep its resources";

struct ForeignGraphs {
  std::mutex mutex;
};

void drop_holds(void* resources) noexcept {
  const OnDriverThread guard;
  delete static_cast<std::vector<Ref<Resource>>*>(resources);
}

}  // namespace

Result<Ref<HostCallback>> HostCallback::make(Ref<Context> context, Callback callback) {
  if (callback.call == nullptr) return fail(Errc::invalid_argument, "the host callback is empty");
  return Ref<HostCallback>::adopt(new HostCallback(std::move(context), std::move(callback)));
}

HostCallback::HostCallback(Ref<Context> context, Callback callback)
    : Resource(std::move(context)),
      body_(new Body{this->context(), callback.call, {std::move(callback.object)}}),
      number_(immortal<LiveCallbacks>().add(body_)) {}

HostCallback::~HostCallback() { immortal<LiveCallbacks>().remove(number_); }

Result<void> HostCallback::call() const { return (*body_)(); }

void HostCallback::run(void* argument) noexcept {
  const OnDriverThread guard;
  const auto body = immortal<LiveCallbacks>().find(std::bit_cast<std::uintptr_t>(argument));
  if (!body) return;
  const auto result = guarded([&] { return (*body)(); });
  if (result) return;
  body->context->post_failure(Status(Errc::callback_failed,
                                     text("a host callback failed: ", result.error().message()),
                                     result.error().driver_code()));
}

Result<CUuserObject> make_user_object(std::vector<Ref<Resource>> resources) {
  stay_loaded();  // The driver calls `drop_holds` whenever other code is done with the graph.
  auto held = std::make_unique<std::vector<Ref<Resource>>>(std::move(resources));
  CUuserObject object = nullptr;
  SAFECU_TRY(check(
      api().UserObjectCreate(&object, held.get(), drop_holds, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
      keeping_resources));
  static_cast<void>(held.release());  // NOLINT(bugprone-unused-return-value): the object has it.
  return object;
}

Result<CUuserObject> give_to_graph(CUgraph graph, std::vector<Ref<Resource>> resources) {
  // Other code launches that graph, so safecu cannot make the launches wait for an allocation.
  for (const Ref<Resource>& each : resources) {
    if (const Fence* allocation_fence = each->pending_allocation()) {
      SAFECU_TRY(allocation_fence->timeline->wait(allocation_fence->position));
    }
  }
  const CUuserObject object = SAFECU_TRY(make_user_object(std::move(resources)));
  std::unique_lock lock(immortal<ForeignGraphs>().mutex);  // Threads may share a capture.
  const CUresult result = api().GraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  lock.unlock();
  if (result != CUDA_SUCCESS)
    undo([&] { return api().UserObjectRelease(object, 1); }, keeping_resources);
  SAFECU_TRY(check(result, keeping_resources));
  return object;
}

}  // namespace safecu::detail
