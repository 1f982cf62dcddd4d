/// \file
/// Parts of a GPU.
#pragma once

#include <safecu/device/device.hpp>
#include <vector>

namespace safecu {

namespace detail {
class GreenState;
}

/// Some of a device's multiprocessors. Kernels on its streams and in its graphs run only on those,
/// and use the device's buffers, events and libraries. Copies share it, and its streams and graphs
/// keep it alive.
///
///     const auto parts = SAFECU_TRY(cu::GreenContext::split(device, {16}));
///     const auto urgent = SAFECU_TRY(cu::Stream::create_on(parts[0]));
///     const auto bulk = SAFECU_TRY(cu::Stream::create_on(parts[1]));
class SAFECU_API GreenContext {
 public:
  /// Disjoint parts with at least `sm_counts` multiprocessors each, and then one with the rest, if
  /// any are left. The hardware rounds each count up, to a multiple of 8 on compute capability 9.0.
  /// Parts from different calls may overlap. It needs CUDA 12.5 and the primary context.
  [[nodiscard]] static Result<std::vector<GreenContext>> split(const Device& device,
                                                               const std::vector<int>& sm_counts);

  /// How many multiprocessors it has.
  int sm_count() const noexcept;

  /// The whole device.
  Device device() const noexcept;

  /// The green context.
  CUgreenCtx native_handle() const noexcept;

  /// Whether one is a copy of the other.
  friend bool operator==(const GreenContext& left, const GreenContext& right) noexcept {
    return left.state_.shared() == right.state_.shared();
  }

 private:
  friend detail::Access;
  explicit GreenContext(detail::Ref<detail::GreenState> state) noexcept
      : state_(std::move(state)) {}

  detail::Copied<detail::GreenState> state_;
};

}  // namespace safecu
