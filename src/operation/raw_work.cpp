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
    if (!has_begun_) return;
    if (capture_ == 0) stream_->timeline().after_work();
    if (step_ != nullptr) step_->end_raw();
    const Result<void> ended = recorder_ ? give_to_nodes() : follow_into_capture();
    if (ended || ended.error().code() == Errc::capture_invalidated ||
        ended.error().code() == Errc::context_lost)
      return;
    report_drop_error(fail_in(ended.error(), "finding the nodes of an enqueue").value());
  }

  Result<void> begin(std::span<const Arg> args) {
    SAFECU_TRY(scope_.enter(stream_->context()->native()));
    stream_->open_to_others();
    // No body of another thread's may begin a capture under the callable.
    if (StepRecorder::on(stream_->timeline()) == nullptr) {
      SAFECU_TRY(split_.add(stream_->timeline(), "another thread's work on its stream"));
    }
    Work work(*stream_);
    SAFECU_TRY(work.begin_deferrable());
    for (std::size_t i = 0; i < args.size(); ++i) {
      if (args[i].type == moved_from_type) {
        return fail(Errc::expired, "argument ", i,
                    " is a moved-from buffer or a default-constructed slice");
      }
      SAFECU_TRY(check_reach(args[i], i, work.context(), work.graph_id()));
    }
    finder_.declare_raw_work(operation_, args);
    if (work.recorder() != nullptr) {
      recorder_ = Ref<Recorder>::share(work.recorder());
      start_ = recorder_->before_raw(work.capture().last_nodes);
    }
    for (Resource* resource : finder_.held()) SAFECU_TRY(work.retain_found(*resource));
    if (work.step() != nullptr) SAFECU_TRY(work.step()->begin_raw());
    step_ = work.step();
    capture_ = work.capture().id;
    has_begun_ = true;
    return {};
  }

  const Operation& operation() const { return operation_; }
  CUstream native() const { return stream_->native(); }

 private:
  Result<void> give_to_nodes() {
    const auto lock = recorder_->lock();
    if (!recorder_->is_open()) return {};
    return recorder_->record_raw(stream_->native(), start_, operation_);
  }

  /// The callable may have made its stream join a capture.
  Result<void> follow_into_capture() {
    if (capture_ != 0 || finder_.held().empty() ||
        !SAFECU_TRY(stream_->timeline().is_in_users_capture()))
      return {};
    Work work(*stream_);
    SAFECU_TRY(work.begin_deferrable());
    for (Resource* resource : finder_.held()) {
      if (work.capturing()) SAFECU_TRY(work.keep_for_graph(*resource));
    }
    return {};
  }

  const Ref<StreamState> stream_;
  Finder finder_{0};                     // It holds the arguments too, which the callable may drop.
  std::array<ResourceAccess, 16> room_;  // NOLINT(*-member-init): so that few calls allocate.
  Operation operation_;
  Ref<Recorder> recorder_;
  Recorder::RawStart start_;
  StepRecorder* step_ = nullptr;
  Split split_;
  Scope scope_;
  std::uint64_t capture_ = 0;  // The id of the one that it began in.
  bool has_begun_ = false;
};

}  // namespace

Result<void> queue_raw_work(const Stream& stream, std::span<const Arg> args, const void* callable,
                            Result<void> (*call)(const void*, CUstream)) {
  RawCall raw(SAFECU_TRY(during(held(Access::state(stream), "Stream"), "enqueue")));
  const bool is_watched = debug_modes().watches_streams();
  StreamWatch watch;
  if (is_watched) SAFECU_TRY(during(watch.begin(stream), "enqueue", on_named(stream)));
  SAFECU_TRY(during(raw.begin(args), "enqueue", on_named(stream)));
  if (!is_watched) [[likely]]
    return call(callable, raw.native());

  // A callable that fails may have queued work too.
  watch.note(Queued::of("the raw work of enqueue", raw.operation()));
  Result<void> returned;
  try {
    returned = call(callable, raw.native());
  } catch (...) {
    watch.allow_for_waits();
    if (const Result<void> ended = watch.end(); !ended) report_drop_error(ended.error());
    throw;
  }
  watch.allow_for_waits();
  SAFECU_TRY(watch.end());
  return returned;
}

}  // namespace safecu::detail
