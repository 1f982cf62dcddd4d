#include "view/plan.hpp"

#include <algorithm>
#include <bit>

#include "memory/allocation.hpp"
#include "view/geometry.hpp"

namespace safecu::detail {

StridedPlan::StridedPlan(const Strided& target, const Strided* source)
    : target_(&target.bytes),
      source_(source != nullptr ? &source->bytes : nullptr),
      element_(target.element) {
  axes_[0] = {element_, 1, 1};
  std::size_t count = 1;
  for (std::size_t i = 0; i < target.shape.size() && !empty(); ++i) {
    if (target.shape[i] == 1) continue;
    axes_[count++] = {static_cast<std::uint64_t>(target.shape[i]), target.strides[i] * element_,
                      source != nullptr ? source->strides[i] * element_ : 0};
  }
  // In the target's order, so that neighbouring threads write neighbouring bytes.
  const std::span outer = std::span(axes_).subspan(1, count - 1);
  std::ranges::sort(outer, {}, &Axis::target_stride);
  rank_ = 1;
  for (const Axis axis : outer) {
    Axis& inner = axes_[rank_ - 1];
    if (axis.target_stride == inner.extent * inner.target_stride &&
        axis.source_stride == inner.extent * inner.source_stride) {
      inner.extent *= axis.extent;
    } else {
      axes_[rank_++] = axis;
    }
  }
}

Result<StridedPlan> StridedPlan::copy(const Strided& target, const Strided& source) {
  SAFECU_TRY(state_of(target.bytes));
  SAFECU_TRY(state_of(source.bytes));
  if (target.shape != source.shape) {
    return fail(Errc::out_of_range, "the source has the shape ", to_text(source.shape),
                " and the target ", to_text(target.shape));
  }
  if (target.bytes.size != 0 && !has_distinct_elements(target)) {
    return fail(Errc::invalid_argument, "with the shape ", to_text(target.shape),
                " and the strides ", to_text(target.strides), ", the target may overlap itself");
  }
  if (may_overlap(target, source)) {
    return fail(Errc::invalid_argument, "the source and the target may overlap");
  }
  return StridedPlan(target, &source);
}

Result<StridedPlan> StridedPlan::fill(const Strided& target, const void* value) {
  SAFECU_TRY(state_of(target.bytes));
  if (target.element > StridedParams::max_value_bytes) {
    return fail(Errc::out_of_range, "the value has ", target.element, " bytes, and the limit is ",
                StridedParams::max_value_bytes);
  }
  StridedPlan plan(target, nullptr);
  plan.value_ = value;
  return plan;
}

std::optional<CUDA_MEMCPY3D> StridedPlan::pitched() const {
  if (source_ == nullptr || rank_ > 3) return std::nullopt;
  const std::uint64_t width = axes_[0].extent;
  const Axis rows = rank_ > 1 ? axes_[1] : Axis{1, width, width};
  const Axis layers =
      rank_ > 2 ? axes_[2]
                : Axis{1, rows.extent * rows.target_stride, rows.extent * rows.source_stride};
  const auto fits = [&](std::uint64_t pitch, std::uint64_t layer) {
    return pitch >= width && (rank_ == 1 || pitch <= INT32_MAX) && layer % pitch == 0 &&
           layer / pitch >= rows.extent;
  };
  if (!fits(rows.target_stride, layers.target_stride) ||
      !fits(rows.source_stride, layers.source_stride)) {
    return std::nullopt;
  }
  CUDA_MEMCPY3D copy{};
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  copy.srcDevice = source_->address;
  copy.srcPitch = rows.source_stride;
  copy.srcHeight = layers.source_stride / rows.source_stride;
  copy.dstDevice = target_->address;
  copy.dstPitch = rows.target_stride;
  copy.dstHeight = layers.target_stride / rows.target_stride;
  copy.WidthInBytes = width;
  copy.Height = rows.extent;
  copy.Depth = layers.extent;
  return copy;
}

StridedParams StridedPlan::params() const {
  constexpr std::size_t widest = 16;
  StridedParams params{};
  params.target = target_->address;
  params.source = source_ != nullptr ? source_->address : 0;
  params.rank = rank_;
  std::ranges::copy(std::span(axes_).first(rank_), params.axes);
  Axis& inner = params.axes[0];

  if (value_ != nullptr) {
    // Within a contiguous row, several small values are written as one.
    Axis& row = params.axes[1];
    std::size_t size = element_;
    for (; rank_ > 1 && 2 * size <= widest && row.target_stride == size && row.extent % 2 == 0;
         size *= 2) {
      row = {row.extent / 2, 2 * size, 0};
    }
    inner.extent = size;
    for (std::size_t at = 0; at < size; at += element_) {
      std::memcpy(reinterpret_cast<std::byte*>(params.value) + at, value_, element_);
    }
  }

  std::uint64_t offsets = params.target | params.source | inner.extent | widest;
  params.units = empty() ? 0 : inner.extent;
  for (const Axis& axis : std::span(params.axes).subspan(1, rank_ - 1)) {
    offsets |= axis.target_stride | axis.source_stride;
    params.units *= axis.extent;
  }
  const std::uint32_t unit = 1U << std::countr_zero(offsets);
  params.unit_size = unit;
  params.units /= unit;
  inner = {inner.extent / unit, unit, unit};
  return params;
}

}  // namespace safecu::detail
