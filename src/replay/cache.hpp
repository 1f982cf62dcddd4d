// The sequences of operations that a replay has executables for.
#pragma once

#include <safecu/replay/replay.hpp>

#include "replay/schedule.hpp"
#include "replay/sequence.hpp"

namespace safecu::detail {

/// It takes a sequence once that has recurred, and evicts the least recently used. One thread at a
/// time launches, and any may drop a library.
class StepCache final : public CodeWatcher {
 public:
  explicit StepCache(const ReplayOptions& options);

  /// Returns null if it has launched the step, and otherwise why not. Then, as after a failure,
  /// nothing of the step has been queued. It needs a relaxed scope.
  [[nodiscard]] Result<const char*> launch(const Step& step, Work& work);

  std::uint64_t instantiations() const { return instantiations_.load(); }

 private:
  /// A sequence that has been run directly.
  struct Seen {
    std::uint64_t hash = 0;
    std::uint64_t time = 0;
  };

  ~StepCache() override;
  void kernels_expired() noexcept override;
  Result<const char*> launch_locked(const Step& step, Work& work);
  bool find(const Step& step, const std::vector<Arc>*& edges);
  const char* admit(const Step& step, const std::vector<Arc>* edges);
  std::size_t bytes() const;

  const ReplayOptions options_;
  std::atomic<std::uint64_t> instantiations_{0};
  std::atomic<bool> has_expired_{false};  // Whoever has the lock must look.
  SpinLock lock_;
  std::vector<std::unique_ptr<Sequence>> sequences_;  // The last used first.
  std::array<Seen, 256> seen_{};
  std::uint64_t time_ = 0;
  Scheduler scheduler_;
};

}  // namespace safecu::detail
