// The state behind a Replay, and its public face.
#include <functional>

#include "executable/instantiate.hpp"
#include "replay/body.hpp"

namespace safecu {
namespace detail {

/// It decides whether a body's work can be held back, and keeps the steps in order.
class ReplayState final : public Shared {
 public:
  using Body = std::function<Result<void>()>;

  ReplayState(Ref<Context> context, const ReplayOptions& options, std::size_t device_bytes)
      : context_(std::move(context)),
        cache_(make_ref<StepCache>(options)),
        scratch_(make_ref<Scratch>(
            context_,
            Scratch::Limits{device_bytes / 8, options.overlap ? resting_for_overlap : 0})),
        recorder_(*cache_, *scratch_, options.overlap) {}

  Result<void> run(const Stream& stream, const Body& body);

  ReplayStatistics statistics() const {
    return {steps_, replayed_steps_, cache_->instantiations(), scratch_->bytes(),
            steps_ != 0 ? last_.reason() : ""};
  }

 private:
  /// Memory that is used again orders its users, so this much is spent on width.
  static constexpr std::size_t resting_for_overlap = 64 << 20;

  ~ReplayState() override { scratch_->close(); }
  Result<const char*> begin(StreamState& stream);
  Result<void> follow_last_step(StreamState& stream);
  void end(const Stream& stream, const char* obstacle) noexcept;

  const Ref<Context> context_;
  const Ref<StepCache> cache_;
  const Ref<Scratch> scratch_;
  BodyRecorder recorder_;
  std::atomic<bool> is_running_{false};
  Fence last_end_;
  Clock last_end_for_races_;
  StepOutcome last_;
  std::uint64_t steps_ = 0;
  std::uint64_t replayed_steps_ = 0;
};

namespace {

constexpr const char* in_a_capture = "its stream is in a capture";

}  // namespace

Result<void> ReplayState::follow_last_step(StreamState& stream) {
  Timeline& timeline = stream.timeline();
  if (!last_end_.timeline || last_end_.timeline.get() == &timeline) return {};
  Work work(stream);
  SAFECU_TRY(work.begin("a step of another replay"));
  SAFECU_TRY(timeline.wait_for(last_end_));
  if (debug_modes().races) StreamRaces::get().follow(timeline.key(), last_end_for_races_);
  return {};
}

/// Returns null if the recorder has begun, and otherwise why the body is only to be called.
Result<const char*> ReplayState::begin(StreamState& stream) {
  Scope scope;
  SAFECU_TRY(scope.enter(stream.context()->native()));
  if (SAFECU_TRY(stream.timeline().is_in_users_capture())) return in_a_capture;
  SAFECU_TRY(follow_last_step(stream));
  if (DeferralSlot::of_this_thread() != nullptr) return "it is in the body of another step";
  // No other thread could send what is held back on a per-thread stream.
  if (is_default(stream.native())) return "its stream is a default stream";
  if (stream.context().get() != context_.get()) return "its stream is of another device or context";
  if (debug_modes().watches_streams()) return "SAFECU_DEBUG checks each operation";
  if (!SAFECU_TRY(recorder_.begin(stream))) return "another thread runs a step on its stream";
  scratch_->begin_step(stream.timeline());
  return nullptr;
}

void ReplayState::end(const Stream& stream, const char* obstacle) noexcept {
  last_ = obstacle == nullptr ? recorder_.end() : StepOutcome{.ran_directly = obstacle};
  ++steps_;
  replayed_steps_ += last_.is_replayed_whole() && !last_.failure ? 1 : 0;
  if (obstacle == in_a_capture) return;
  Timeline& timeline = Access::state(stream)->timeline();
  if (obstacle == nullptr) scratch_->end_step(stream);

  // A later event would make the next step wait for more than this one.
  timeline.after_work();
  if (last_end_.timeline.get() != &timeline) last_end_.timeline = Ref<Timeline>::share(&timeline);
  last_end_.position = timeline.fence();
  if (const Result<bool> recorded = timeline.ensure_event(); !recorded && !last_.failure) {
    last_.failure = recorded.error();
  }
  if (debug_modes().races) last_end_for_races_ = StreamRaces::get().end_of(timeline.key());
}

Result<void> ReplayState::run(const Stream& stream, const Body& body) {
  if (is_running_.exchange(true)) return body();  // It is part of the step that is running.
  const auto stop = [&] { is_running_.store(false, std::memory_order_release); };
  const Result<const char*> obstacle = begin(*Access::state(stream));
  if (!obstacle) {
    stop();
    return fail_in(obstacle.error(), "beginning a replay's step", on_named(stream));
  }
  const auto finish = [&]() -> Result<void> {
    end(stream, *obstacle);
    const std::optional<Status> failure = last_.failure;
    stop();
    serve_drops_before(stream);
    if (!failure) return {};
    return fail_in(*failure, "a replay's step", on_named(stream));
  };
  Result<void> returned;
  try {
    returned = body();
  } catch (...) {
    if (const Result<void> sent = finish(); !sent) report_drop_error(sent.error());
    throw;
  }
  SAFECU_TRY(finish());
  return returned;
}

}  // namespace detail

using namespace detail;

Result<Replay> Replay::create(const Device& device, const ReplayOptions& options) {
  const auto create = [&]() -> Result<Replay> {
    serve_drops();
    const Ref<Context> context = context_of(device);
    const std::size_t total = SAFECU_TRY(device.memory_info()).total_bytes;
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(context->native()));
    // Loading waits for running kernels, which no step may.
    const auto loaded = with_room(*context, [&] { return PatchKernel::of(*context); });
    if (!loaded && !declined(loaded.error())) return Failure(loaded.error());
    return Replay(make_ref<ReplayState>(context, options, total));
  };
  return during(create(), "creating a replay on device ", device.ordinal());
}

Result<void> Replay::run_erased(const Stream& stream, const void* body,
                                Result<void> (*call)(const void*)) {
  SAFECU_TRY(may_call_driver());
  // The body may drop both.
  const Ref<ReplayState> self = SAFECU_TRY(held(state_, "Replay"));
  const auto own = Access::make<Stream>(SAFECU_TRY(held(Access::state(stream), "Stream")));
  return self->run(own, [=] { return call(body); });
}

Result<ReplayStatistics> Replay::statistics() const {
  SAFECU_TRY(may_call_driver());
  return SAFECU_TRY(live(state_, "Replay"))->statistics();
}

}  // namespace safecu
