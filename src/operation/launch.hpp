// Launching a kernel on a stream.
#pragma once

#include "launch/call.hpp"
#include "operation/watched.hpp"

namespace safecu::detail {

/// Checks a launch and queues it. Outside a capture it allocates nothing.
[[nodiscard]] Result<void> launch(KernelState& kernel, StreamState& stream,
                                  const LaunchConfig& config, std::span<const Arg> args);

/// A launch that has just been queued.
Queued describe_launch(KernelState& kernel, Context& context, const LaunchConfig& config,
                       std::span<const Arg> args);

}  // namespace safecu::detail
