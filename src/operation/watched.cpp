#include "operation/watched.hpp"

#include "operation/recorder.hpp"
#include "resource/hooks.hpp"
#include "resource/registry.hpp"

namespace safecu::detail {
namespace {

std::string describe_origin(const ResourceAccess& access, const Layout* layout) {
  if (layout == nullptr || access.offset == ResourceAccess::no_offset) return "";
  const auto after = std::ranges::upper_bound(layout->params, std::size_t{access.offset}, {},
                                              &KernelParamInfo::offset);
  const std::string argument = text("argument ", after - layout->params.begin() - 1);
  if (access.origin == Origin::given) return text(" through ", argument);
  if (access.origin == Origin::declared) return text(" through the uses of ", argument);
  const bool is_assumed = access.writes && access.size == resource_of(access).addresses().size;
  return text(" through an address in ", argument, is_assumed ? " (uses can narrow that)" : "");
}

/// It goes around `Stream::sync`, so that races do not depend on this mode.
Result<void> wait_for_fault(StreamState& stream, const Queued* queued) {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(stream.context()->native()));
  const CUresult result = api().StreamSynchronize(stream.native());
  if (queued == nullptr || !is_kernel_fault(result)) return check(result);
  return fault_of(result, queued->culprit ? queued->culprit() : queued->what);
}

std::string describe_stream(StreamState& stream) {
  const StreamKey key = stream.timeline().key();
  std::string name = stream.quoted_name(" on stream ");
  if (key.kind == StreamKey::Kind::per_thread)
    return text(name.empty() ? " on the default stream" : name, " of thread ", key.id);
  if (!name.empty()) return name;
  if (key.kind == StreamKey::Kind::legacy) return " on the legacy default stream";
  return text(" on stream ", static_cast<const void*>(stream.native()));
}

Result<bool> is_captured(StreamState& stream) {
  Scope scope;
  SAFECU_TRY(scope.enter(stream.context()->native()));
  return is_capturing(stream.native());
}

}  // namespace

Touch touch_of(const ResourceAccess& access, const Layout* layout, std::string who) {
  const Resource& memory = resource_of(access);
  return {range_of(access),
          access.writes,
          &memory,
          memory.addresses(),
          memory.quoted_name(" "),
          std::move(who),
          describe_origin(access, layout)};
}

void add_touches(const Operation& operation, const std::string& who, std::vector<Touch>& touches) {
  const KernelLaunch* launch = operation.known_launch();
  for (const ResourceAccess& access : operation.accesses) {
    if (access.size == 0 || resource_of(access).graph() != 0) continue;
    touches.push_back(touch_of(access, launch != nullptr ? &launch->layout() : nullptr, who));
  }
}

Queued Queued::of(std::string what, const Operation& operation) {
  Queued queued{std::move(what), {{}}};
  add_touches(operation, queued.what, queued.parts[0].touches);
  return queued;
}

Result<void> StreamWatch::begin(const Stream& stream) {
  Ref<StreamState> state = SAFECU_TRY(held(Access::state(stream), "Stream"));
  if (SAFECU_TRY(is_captured(*state))) return {};
  // So that earlier raw work's fault is not laid on this.
  if (debug_modes().sync) SAFECU_TRY(wait_for_fault(*state, nullptr));
  stream_ = std::move(state);
  return {};
}

void StreamWatch::note(Queued queued) {
  queued_ = std::move(queued);
  if (!is_active() || !debug_modes().races) return;
  std::string where = describe_stream(*stream_);
  if (!registry<Recorder>().all().empty()) where += " (outside the capture that was running)";
  for (OperationPart& part : queued_.parts) {
    for (Touch& touch : part.touches) touch.who += where;
  }
  races_ = StreamRaces::get().queued(stream_->timeline().key(), queued_.parts);
}

void StreamWatch::allow_for_waits() {
  if (!races_.empty()) StreamRaces::get().drop_ordered(stream_->timeline().key(), races_);
}

Result<void> StreamWatch::end() {
  for (const LikelyRace& race : races_) report_race(nullptr, race.description);
  if (queued_.may_wait_for_host) return {};
  // Raw work may have begun a capture.
  if (!is_active() || !debug_modes().sync || is_captured(*stream_).value_or(false)) return {};
  return wait_for_fault(*stream_, &queued_);
}

Result<void> run_watched(const Stream& stream, const std::function<Result<void>()>& queue,
                         const std::function<Queued()>& describe) {
  StreamWatch watch;
  SAFECU_TRY(watch.begin(stream));
  SAFECU_TRY(queue());
  if (watch.is_active()) watch.note(describe());
  return watch.end();
}

}  // namespace safecu::detail
