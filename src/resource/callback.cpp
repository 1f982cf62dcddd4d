#include "resource/callback.hpp"

#include "resource/drop.hpp"
#include "resource/timeline.hpp"
#include "resource/unload.hpp"

namespace safecu::detail {
namespace {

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

void HostCallback::run(void* self) noexcept {
  const OnDriverThread guard;
  const auto& host = *static_cast<HostCallback*>(self);
  const auto result = guarded([&] { return host.call(); });
  if (result) return;
  host.context()->post_failure(Status(Errc::callback_failed,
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
