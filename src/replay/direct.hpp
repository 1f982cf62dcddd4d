// Sending a step without the cache.
#pragma once

#include "replay/nodes.hpp"

namespace safecu::detail {

/// Queues the items call by call, and stops at the first that fails. Raw items stay in `captured`,
/// which is null without any, and which also takes the items between them. It needs a relaxed
/// scope.
[[nodiscard]] Result<void> send_directly(const Step& step, StepGraph* captured,
                                         StreamState& stream);

/// Queues the copy of the step's uploads to `staging`.
[[nodiscard]] Result<void> send_uploads(const Step& step, CUdeviceptr staging, CUstream stream);

}  // namespace safecu::detail
