// Other code's work on a stream, with the arguments that the user names.
#include <safecu/launch/enqueue.hpp>

#include "operation/watched.hpp"
#include "operation/work.hpp"

namespace safecu::detail {
namespace {

/// It holds neither the stream's gate nor a capture's lock while the user's code runs, as that may
/// call safecu or wait.
class RawCall {
 public:
  explicit RawCall(Ref<StreamState> stream) : stream_(std::move(stream)) {
    operation_.accesses.use(room_);
  }
  RawCall(const RawCall&) = delete;
  RawCall& operator=(const RawCall&) = delete;
  /// Even after a failure or an exception, some work may have been queued.
  ~RawCall() {
    if (state_ == State::direct) stream_->timeline().after_work();
    if (state_ != State::recorded) return;
    std::unique_lock lock = recorder_->lock();
    if (!recorder_->is_open()) return;
    const Result<void> recorded = recorder_->record_raw(stream_->native(), start_, operation_);
    lock.unlock();
    if (recorded || recorded.error().code() == Errc::capture_invalidated) return;
    report_drop_error(
        fail_in(recorded.error(),
                "a whole graph keeps the buffers of an enqueue, as its nodes cannot be told")
            .value());
  }

  Result<void> begin(std::span<const Arg> args) {
    SAFECU_TRY(scope_.enter(stream_->context()->native()));
    stream_->open_to_others();
    Work work(*stream_);
    SAFECU_TRY(work.begin());
    for (std::size_t i = 0; i < args.size(); ++i) {
      if (args[i].type == moved_from_type) {
        return fail(Errc::expired, "argument ", i, " is a moved-from buffer");
      }
      SAFECU_TRY(check_reach(args[i], i, work.context(), work.graph_id()));
    }
    finder_.declare_raw_work(operation_, args);
    if (work.recorder() != nullptr) {
      recorder_ = Ref<Recorder>::share(work.recorder());
      start_ = recorder_->before_raw(work.capture().last_nodes);
      state_ = State::recorded;
      return {};
    }
    for (Resource* resource : finder_.held()) SAFECU_TRY(work.retain_found(*resource));
    state_ = work.capturing() ? State::in_others_capture : State::direct;
    return {};
  }

  const Operation& operation() const { return operation_; }
  CUstream native() const { return stream_->native(); }

 private:
  enum class State { refused, direct, recorded, in_others_capture };

  const Ref<StreamState> stream_;
  Finder finder_{0};                     // It holds the arguments too, which the callable may drop.
  std::array<ResourceAccess, 16> room_;  // NOLINT(*-member-init): so that few calls allocate.
  Operation operation_;
  Ref<Recorder> recorder_;
  Recorder::RawStart start_;
  Scope scope_;
  State state_ = State::refused;
};

}  // namespace

Result<void> queue_raw_work(const Stream& stream, std::span<const Arg> args, const void* callable,
                            Result<void> (*call)(const void*, CUstream)) {
  RawCall raw(SAFECU_TRY(during(held(Access::state(stream), "Stream"), "enqueue")));
  const auto run = [&]() -> Result<void> {
    SAFECU_TRY(during(raw.begin(args), "enqueue", on_named(stream)));
    return call(callable, raw.native());
  };
  return watched(stream, run,
                 [&] { return Queued::of("the raw work of enqueue", raw.operation()); });
}

}  // namespace safecu::detail
