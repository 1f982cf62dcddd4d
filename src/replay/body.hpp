// Holding back the work of a replay's body, and sending it.
#pragma once

#include "replay/cache.hpp"
#include "replay/launch_recorder.hpp"
#include "replay/raw_nodes.hpp"
#include "replay/scratch.hpp"

namespace safecu::detail {

/// What became of a step.
struct StepOutcome {
  bool is_replayed_whole() const { return launches == 1 && split_by == nullptr && !ran_directly; }
  /// Empty if it was.
  std::string reason() const;

  std::size_t launches = 0;  ///< Of cached executables.
  const char* split_by = nullptr;
  const char* ran_directly = nullptr;  ///< Why some of it did.
  std::optional<Status> cause{};       ///< The failure behind that.
  std::optional<Status> failure{};     ///< The first that has cost some of its work.
};

/// It serves one body after another, and allocates only to grow. While a body runs, the lock of its
/// stream's slot guards all of it.
class BodyRecorder final : public StepRecorder {
 public:
  BodyRecorder(StepCache& cache, Scratch& scratch, bool overlaps)
      : cache_(cache), scratch_(scratch), overlaps_(overlaps) {}

  /// Returns false if the stream has a body already. It must live until `end`, and be in no
  /// capture.
  [[nodiscard]] Result<bool> begin(StreamState& stream);
  StepOutcome end() noexcept;

 private:
  friend bool try_short_launch(const Ref<KernelState>& kernel, const Stream& stream,
                               const LaunchConfig& config, std::uint64_t signature,
                               const std::uint64_t* words);

  // StepRecorder
  bool try_launch(KernelState& kernel, const StreamState* stream, const LaunchConfig& config,
                  std::span<const Arg> args) override;
  Result<void> launch(const Call& call) override;
  Result<void> record(const Operation& operation) override;
  Result<bool> upload(const Bytes& target, std::span<const std::byte> source) override;
  Result<void> begin_raw() override;
  void end_raw() noexcept override;
  Result<Bytes> allocate(const Stream& stream, std::size_t size) override {
    return scratch_.allocate(stream, size);
  }
  Result<void> send(const char* cause) override;

  template <class Add>
  Result<void> hold_back(Add add);
  template <class Add>
  bool try_to_hold_back(const StreamState* stream, Add add);
  Result<bool> open();
  void add(const Operation& operation);
  Result<void> send_items(Result<void> comparable);

  StepCache& cache_;
  Scratch& scratch_;
  const bool overlaps_;
  StreamState* stream_ = nullptr;
  Timeline* timeline_ = nullptr;

  Step step_;
  LaunchRecorder launches_{step_, overlaps_};
  RawCapture capture_;
  RawReader reader_;
  Bytes staging_;
  StepOutcome outcome_;
};

}  // namespace safecu::detail
