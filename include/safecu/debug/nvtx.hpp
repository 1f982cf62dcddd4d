/// \file
/// Marking parts of a program for a profiler.
#pragma once

#include <safecu/core/macros.hpp>
#include <string_view>

namespace safecu {

/// An NVTX range that lasts for a scope, on the thread that made it. Nsight Systems shows it with
/// the GPU work that was queued in it. Without a profiler it does nothing.
///
///     const cu::NvtxRange range("attention");
class SAFECU_API NvtxRange {
 public:
  /// Begins the range. The profiler gets the first 255 bytes of `name`.
  [[nodiscard]] explicit NvtxRange(std::string_view name) noexcept;
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  /// Ends the range.
  ~NvtxRange();
};

}  // namespace safecu
