/// \file
/// Running ordinary launch code as a cached graph.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <safecu/device/stream.hpp>
#include <string>

namespace safecu {

namespace detail {
class ReplayState;
}

/// Options for `Replay::create`.
struct ReplayOptions {
  /// Orders operations by the bytes that they read and write alone, so that independent ones run at
  /// once. You promise that kernels touch only what their arguments declare. Raw work, host
  /// callbacks and launches with an `unsafe::pointer` stay ordered with all others.
  bool overlap = false;
  /// How many sequences of operations the cache keeps. With 0, every step runs directly.
  std::size_t max_sequences = 32;
  /// The most memory that their executables take, on the host and the device, by an estimate.
  std::size_t max_cache_bytes = std::size_t{1} << 30;
};

/// What a `Replay` has done so far.
struct ReplayStatistics {
  std::uint64_t steps = 0;           ///< The calls of `run`.
  std::uint64_t replayed_steps = 0;  ///< Those that were one launch of a cached executable.
  std::uint64_t instantiations = 0;  ///< The executables that it has made for the cache.
  std::size_t scratch_bytes = 0;     ///< The device memory that it keeps for temporaries.
  std::string reason;                ///< Why the last step was not replayed whole, or empty.
};

/// A callable that takes nothing and returns nothing or a `Result<void>`.
template <class F>
concept ReplayBody = std::is_void_v<std::invoke_result_t<F&>> ||
                     std::same_as<std::invoke_result_t<F&>, Result<void>>;

/// Runs host code that queues nearly the same work at every step, at the cost of a graph launch.
/// It changes what a step costs, never its results. It takes one thread at a time.
///
///     auto replay = SAFECU_TRY(Replay::create(device));
///     for (int position = 0; position < length; ++position)
///       SAFECU_TRY(replay.run(stream, [&] { return model.step(stream, position); }));
class SAFECU_API Replay {
 public:
  /// The first on a device loads a kernel, which can wait for the running ones.
  [[nodiscard]] static Result<Replay> create(const Device& device,
                                             const ReplayOptions& options = {});

  /// Calls `body` once. The work that it queues on `stream` is held back, compared with that of
  /// earlier steps, patched into a cached executable and launched. Steps run in the order of these
  /// calls, on any streams.
  ///
  /// It returns a failure that the driver finds in that work, or else what the body returns. What
  /// the body throws passes through, and the work queued before that still runs. In the body, the
  /// host may wait for the work only through safecu, and raw calls must be legal in a relaxed
  /// capture.
  template <ReplayBody Body>
  [[nodiscard]] Result<void> run(const Stream& stream, Body&& body) {
    const auto call = [&]() -> Result<void> {
      if constexpr (std::is_void_v<std::invoke_result_t<Body&>>) {
        body();
        return {};
      } else {
        return body();
      }
    };
    return run_erased(stream, &call,
                      [](const void* erased) { return (*static_cast<decltype(&call)>(erased))(); });
  }

  /// The counts so far, and why the last step was not replayed whole.
  [[nodiscard]] Result<ReplayStatistics> statistics() const;

 private:
  friend detail::Access;
  explicit Replay(detail::Ref<detail::ReplayState> state) noexcept : state_(std::move(state)) {}
  Result<void> run_erased(const Stream& stream, const void* body,
                          Result<void> (*call)(const void*));

  detail::Owner<detail::ReplayState> state_;
};

}  // namespace safecu
