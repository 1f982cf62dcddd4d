#include "replay/body.hpp"

#include "replay/direct.hpp"

namespace safecu::detail {
namespace {

constexpr std::size_t most_staged_upload = 64 << 10;
constexpr std::size_t upload_staging_bytes = 256 << 10;
constexpr const char* other_thread = "a call on another thread";

}  // namespace

constinit RunningBodies running_bodies{};

std::string StepOutcome::reason() const {
  if (split_by != nullptr) return text("it was split by ", split_by);
  if (ran_directly == nullptr) return launches == 0 ? "it queued nothing that can be replayed" : "";
  return text("it was not replayed, as ", ran_directly, cause ? ": " : "",
              cause ? cause->message() : "");
}

Result<bool> BodyRecorder::begin(StreamState& stream) {
  unsigned flags = 0;
  SAFECU_TRY(check(api().StreamGetFlags(stream.native(), &flags), "reading a stream's flags"));
  SAFECU_TRY(
      check(api().StreamGetPriority(stream.native(), &step_.priority), "reading a priority"));
  step_.green = stream.green().get();
  stream_ = &stream;
  timeline_ = &stream.timeline();
  if (!timeline_->deferral().begin(*this, *stream.context(), (flags & CU_STREAM_NON_BLOCKING) == 0))
    return false;
  ++running_bodies;
  // The body may begin with raw work. Without a capture, that only runs directly.
  if (timeline_->is_open_to_others()) static_cast<void>(hold_back([] {}));
  return true;
}

StepOutcome BodyRecorder::end() noexcept {
  DeferralSlot& slot = timeline_->deferral();
  std::unique_lock guard(slot.lock);
  static_cast<void>(slot.send(nullptr));  // The outcome has any failure.
  guard.unlock();
  slot.end(*stream_->context());
  --running_bodies;
  return std::exchange(outcome_, {});
}

/// Returns false if work cannot wait, as raw work could overtake it.
Result<bool> BodyRecorder::open() {
  DeferralSlot& slot = timeline_->deferral();
  if (slot.is_captured && !capture_.note_new_nodes(step_.items.size())) {
    SAFECU_TRY(slot.send("a failure of its capture"));
  }
  if (slot.is_open()) return true;
  SAFECU_TRY(timeline_->before_work());
  slot.open(*timeline_);
  if (!timeline_->is_open_to_others()) return true;
  // Another thread's call must not find itself in a capture.
  slot.is_captured =
      !slot.is_wanted() && !timeline_->gate().is_in_use() && capture_.begin(*stream_);
  return slot.is_captured.load();
}

template <class Add>
Result<void> BodyRecorder::hold_back(Add add) {
  DeferralSlot& slot = timeline_->deferral();
  const std::lock_guard guard(slot.lock);
  if (step_.is_full()) SAFECU_TRY(slot.send("its size"));
  const bool can_wait = SAFECU_TRY(open());
  add();
  return can_wait && !slot.is_wanted() ? Result<void>() : slot.send(other_thread);
}

// It can add a launch only while the slot is open. While this thread sends, it cannot get the lock.
template <class Add>
[[gnu::always_inline]] inline bool BodyRecorder::try_to_hold_back(const StreamState* stream,
                                                                  Add add) {
  DeferralSlot& slot = timeline_->deferral();
  if (stream != stream_ || !slot.lock.try_lock()) [[unlikely]]
    return false;
  const std::lock_guard guard(slot.lock, std::adopt_lock);
  // Without a capture, another thread that wants the work sends it as soon as it has the lock.
  if (slot.is_captured && (slot.is_wanted() || !capture_.note_new_nodes(step_.items.size())))
    return false;
  return add();
}

[[gnu::flatten]] bool BodyRecorder::try_launch(KernelState& kernel, const StreamState* stream,
                                               const LaunchConfig& config,
                                               std::span<const Arg> args) {
  return try_to_hold_back(stream, [&] {
    return !step_.is_full() && launches_.try_add(kernel, *timeline_, config, args);
  });
}

[[gnu::flatten]] bool try_short_launch(const Ref<KernelState>& kernel, const Stream& stream,
                                       const LaunchConfig& config, std::uint64_t signature,
                                       const std::uint64_t* words) {
  auto* body = static_cast<BodyRecorder*>(StepRecorder::of_this_thread());
  return body != nullptr && body->try_to_hold_back(Access::state(stream).get(), [&] {
    return body->launches_.try_add_short(*kernel, *body->timeline_, config, signature, words);
  });
}

Result<void> BodyRecorder::launch(const Call& call) {
  KernelState::Pin code = SAFECU_TRY(call.kernel->pin());
  return hold_back([&] { launches_.add(call, code); });
}

void BodyRecorder::add(const Operation& operation) {
  step_.add(operation);
  if (overlaps_) step_.add_accesses(operation);
}

Result<void> BodyRecorder::record(const Operation& operation) {
  return hold_back([&] { add(operation); });
}

Result<bool> BodyRecorder::upload(const Bytes& target, std::span<const std::byte> source) {
  if (source.size() > most_staged_upload) return false;
  if (!staging_.allocation) {
    staging_ =
        SAFECU_TRY(allocate_helper(stream_->context(), MemoryKind::pool, upload_staging_bytes));
  }
  staging_.allocation->note_use(*timeline_);
  bool fits = false;
  SAFECU_TRY(hold_back([&] {
    constexpr std::size_t alignment = 16;
    const std::size_t offset = (step_.uploads.size() + alignment - 1) / alignment * alignment;
    fits = offset + source.size() <= upload_staging_bytes;
    if (!fits) return;
    step_.uploads.resize(offset);
    step_.uploads.insert(step_.uploads.end(), source.begin(), source.end());
    const AddressRange staged{staging_.address + offset, source.size()};
    Operation copy{Memcpy{target.address, staged.first, staged.size}};
    copy.accesses.push_back(access_to(target, true));
    copy.accesses.push_back(range_access(staging_.allocation.shared(), staged, false));
    add(copy);
  }));
  return fits;
}

Result<void> BodyRecorder::begin_raw() {
  SAFECU_TRY(hold_back([] {}));
  const std::lock_guard guard(timeline_->deferral().lock);
  ++timeline_->deferral().enqueues;
  return {};
}

void BodyRecorder::end_raw() noexcept {
  DeferralSlot& slot = timeline_->deferral();
  const std::lock_guard guard(slot.lock);
  --slot.enqueues;
  if (slot.is_wanted()) static_cast<void>(slot.send(other_thread));  // `run` returns any failure.
}

/// `comparable` says whether the raw items can be compared.
Result<void> BodyRecorder::send_items(Result<void> comparable) {
  const auto by_cache = [&]() -> Result<const char*> {
    Work work(*stream_);
    SAFECU_TRY(work.begin_launch(nullptr));
    return cache_.launch(step_, work);
  };
  SAFECU_TRY(send_uploads(step_, staging_.address, stream_->native()));
  if (!comparable) {
    outcome_.ran_directly = "its raw work had to be instantiated as it was captured";
    outcome_.cause = std::move(comparable.error());
  } else if (Result<const char*> refusal = by_cache(); !refusal) {
    outcome_.ran_directly = "the driver refused its executable";
    outcome_.cause = std::move(refusal.error());
  } else if (*refusal != nullptr) {
    outcome_.ran_directly = *refusal;
    outcome_.cause.reset();
  } else {
    ++outcome_.launches;
    return {};
  }
  const StreamGate::Queuing at_gate(timeline_->gate());
  return send_directly(step_, capture_.graph(), *stream_);
}

Result<void> BodyRecorder::send(const char* cause) {
  Scope scope;
  Result<void> sent = scope.enter_relaxed(stream_->context()->native());
  if (!sent) sent = scope.enter_relaxed(stream_->context()->native());
  Result<void> comparable;
  if (timeline_->deferral().is_captured.exchange(false)) {
    if (Result<void> ended = capture_.end(step_.items.size()); sent) sent = std::move(ended);
    if (capture_.graph() != nullptr) comparable = reader_.read(capture_, *timeline_, step_);
  }
  if (!step_.items.empty()) {
    if (cause != nullptr && outcome_.split_by == nullptr) outcome_.split_by = cause;
    if (Result<void> items = send_items(std::move(comparable)); sent) sent = std::move(items);
    timeline_->after_work();
  }
  capture_.clear();
  step_.clear();
  launches_.clear();
  if (!sent && !outcome_.failure) outcome_.failure = sent.error();
  return during(std::move(sent), "sending a replay's step");
}

}  // namespace safecu::detail
