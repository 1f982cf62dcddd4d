// A checked copy or fill of a view, in as few dimensions as it takes.
#pragma once

#include <safecu/view/strided.hpp>

#include "view/strided_params.hpp"

namespace safecu::detail {

/// It refers to its views.
class StridedPlan {
 public:
  [[nodiscard]] static Result<StridedPlan> copy(const Strided& target, const Strided& source);
  [[nodiscard]] static Result<StridedPlan> fill(const Strided& target, const void* value);

  const Bytes& target() const { return *target_; }
  /// Null for a fill.
  const Bytes* source() const { return source_; }
  bool empty() const { return target_->size == 0; }

  /// The same as one copy of the driver's, if it is that.
  std::optional<CUDA_MEMCPY3D> pitched() const;
  /// The same for the kernel.
  StridedParams params() const;

 private:
  using Axis = StridedParams::Axis;

  /// `source` is null for a fill.
  StridedPlan(const Strided& target, const Strided* source);

  const Bytes* target_;
  const Bytes* source_;
  const void* value_ = nullptr;
  std::size_t element_;
  std::array<Axis, StridedParams::max_rank> axes_{};  // Innermost first. The first counts bytes.
  std::uint32_t rank_ = 0;
};

}  // namespace safecu::detail
