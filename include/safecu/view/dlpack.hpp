/// \file
/// Handing views to other frameworks, and taking theirs, through DLPack. `safecu.hpp` leaves this
/// header out. It needs `dlpack/dlpack.h`, unless another copy of that has been included before it.
#pragma once

#ifndef DLPACK_DLPACK_H_
#include <dlpack/dlpack.h>
#endif

#include <memory>
#include <safecu/memory/query.hpp>
#include <safecu/view/strided.hpp>
#include <string>

namespace safecu {

namespace detail {

template <class Managed>
concept VersionedTensor = requires(Managed& tensor) { tensor.version.major; };

inline constexpr std::uint64_t dlpack_read_only = 1;

/// Negative if there is none. The codes from 6 on are newer than some copies of the header.
template <class T>
constexpr int dlpack_code() {
  constexpr Special special = special_of<T>;
  if (std::is_same_v<T, bool>) return 6;
  if (std::is_integral_v<T>) return std::is_signed_v<T> ? kDLInt : kDLUInt;
  if (std::is_floating_point_v<T> && sizeof(T) <= 8) return kDLFloat;
  if (special == Special::float16 && sizeof(T) == 2) return kDLFloat;
  if (special == Special::bfloat16 && sizeof(T) == 2) return kDLBfloat;
  if (special == Special::fp8_e4m3 && sizeof(T) == 1) return 10;
  if (special == Special::fp8_e5m2 && sizeof(T) == 1) return 12;
  return special == Special::fp8_e8m0 && sizeof(T) == 1 ? 14 : -1;
}

template <class T>
constexpr DLDataType dlpack_type() {
  constexpr int code = dlpack_code<T>();
  static_assert(code >= 0, "DLPack has no such element type: use BufferSlice::as");
  return {static_cast<std::uint8_t>(code), 8 * sizeof(T), 1};
}

inline std::string dlpack_type_name(const DLDataType& type) {
  return "(code " + std::to_string(type.code) + ", " + std::to_string(type.bits) + " bits, " +
         std::to_string(type.lanes) + " lanes)";
}

inline tl::unexpected<Status> dlpack_refusal(Errc code, const std::string& why) {
  return tl::unexpected(Status(code, "taking a DLPack tensor: " + why));
}

/// Fails unless the elements of `tensor` are of that type, and `device` can reach them.
inline Result<void> check_dlpack(const Device& device, const DLTensor& tensor, DLDataType type) {
  int place = 0;  // A newer producer's value may be none of the enum's.
  std::memcpy(&place, &tensor.device.device_type, sizeof place);
  if (place != kDLCUDA && place != kDLCUDAHost && place != kDLCUDAManaged && place != kDLCPU) {
    return dlpack_refusal(Errc::not_supported,
                          "its device type, " + std::to_string(place) + ", is not CUDA's");
  }
  if (place == kDLCUDA && tensor.device.device_id != device.ordinal()) {
    return dlpack_refusal(Errc::invalid_argument, "it is on device " +
                                                      std::to_string(tensor.device.device_id) +
                                                      ", not " + std::to_string(device.ordinal()));
  }
  if (std::memcmp(&tensor.dtype, &type, sizeof type) != 0) {
    return dlpack_refusal(
        Errc::argument_mismatch,
        "its elements are " + dlpack_type_name(tensor.dtype) + ", not " + dlpack_type_name(type));
  }
  if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr)) {
    return dlpack_refusal(Errc::invalid_argument, "it has no shape");
  }
  return {};
}

/// Calls a tensor's deleter.
struct DeleteTensor {
  template <class Managed>
  void operator()(Managed* tensor) const noexcept {
    if (tensor->deleter != nullptr) tensor->deleter(tensor);
  }
};

template <class Managed>
struct ExportedTensor {
  Managed tensor{};
  Ref<Shared> loan;
  Dims shape;
  Dims strides;
};

}  // namespace detail

/// An exported tensor that nobody has taken yet. `release()` hands it over.
template <class Managed>
using DLPackTensor = std::unique_ptr<Managed, detail::DeleteTensor>;

/// Exports `view` as a `DLManagedTensorVersioned` or, unless it is const, a `DLManagedTensor`.
/// `consumer` is the stream that the other framework will use it on, and is made to wait for the
/// work queued on `producer` so far. The memory stays until the tensor's deleter has been called
/// and the work queued on `consumer` by then has ended. For pinned memory, which the host may read,
/// the call waits for both streams.
template <class Managed, class T>
  requires detail::VersionedTensor<Managed> ||
           (std::same_as<Managed, DLManagedTensor> && !std::is_const_v<T>)
[[nodiscard]] Result<DLPackTensor<Managed>> to_dlpack(const Stream& producer,
                                                      const StridedView<T>& view,
                                                      const Stream& consumer) {
  using Exported = detail::ExportedTensor<Managed>;
  const BufferSlice<T> memory = view.memory();
  auto loan = SAFECU_DETAIL_TRY(detail::Access::state(view).lend_to(producer, consumer));
  DLDevice place{kDLCUDA, SAFECU_DETAIL_TRY(consumer.device()).ordinal()};
  if (!memory.empty()) {
    const AllocationInfo info = SAFECU_DETAIL_TRY(allocation_info(memory.data()));
    place.device_id = info.device_ordinal;
    if (info.kind == MemoryKind::managed) place.device_type = kDLCUDAManaged;
    if (info.kind == MemoryKind::pinned) place = {kDLCUDAHost, 0};
  }

  auto* const exported = new Exported{{}, std::move(loan), view.shape(), view.strides()};
  Managed& tensor = exported->tensor;
  tensor.dl_tensor = {const_cast<std::remove_const_t<T>*>(memory.data()),
                      place,
                      static_cast<int>(view.shape().size()),
                      detail::dlpack_type<std::remove_const_t<T>>(),
                      const_cast<std::int64_t*>(exported->shape.begin()),
                      const_cast<std::int64_t*>(exported->strides.begin()),
                      0};
  tensor.manager_ctx = exported;
  tensor.deleter = [](Managed* self) { delete static_cast<Exported*>(self->manager_ctx); };
  if constexpr (detail::VersionedTensor<Managed>) {
    tensor.version = {1, detail::dlpack_type<std::remove_const_t<T>>().code > 6 ? 1U : 0U};
    tensor.flags = std::is_const_v<T> ? detail::dlpack_read_only : 0;
  }
  return DLPackTensor<Managed>(&tensor);
}

namespace unsafe {

/// Takes over a `DLManagedTensorVersioned` or a `DLManagedTensor` with elements of type `T`. Its
/// deleter is called once the view, its copies and the work and graphs that use them are gone. On
/// failure the caller still owns it. A read-only tensor needs a const `T`.
/// \par Safety
/// `tensor` must be valid and not taken yet. Its producer must have ordered its own work before the
/// streams that use the view, as `__dlpack__(stream=)` does.
template <DeviceValue T, class Managed>
  requires detail::VersionedTensor<Managed> || std::same_as<Managed, DLManagedTensor>
[[nodiscard]] Result<StridedView<T>> from_dlpack(const Device& device, Managed* tensor) {
  if (tensor == nullptr) return detail::dlpack_refusal(Errc::invalid_argument, "it is null");
  if constexpr (detail::VersionedTensor<Managed>) {
    if (tensor->version.major != 1) {
      return detail::dlpack_refusal(
          Errc::not_supported,
          "its major version is " + std::to_string(tensor->version.major) + ", not 1");
    }
    if (!std::is_const_v<T> && (tensor->flags & detail::dlpack_read_only) != 0) {
      return detail::dlpack_refusal(Errc::invalid_argument,
                                    "it is read-only, so the element type must be const");
    }
  }
  const DLTensor& given = tensor->dl_tensor;
  SAFECU_DETAIL_TRY(
      detail::check_dlpack(device, given, detail::dlpack_type<std::remove_const_t<T>>()));
  const auto dims = [&](const std::int64_t* numbers) {
    return Dims(std::span(numbers, numbers != nullptr ? static_cast<std::size_t>(given.ndim) : 0));
  };
  const auto owner = std::make_shared<DLPackTensor<Managed>>();
  auto view = SAFECU_DETAIL_TRY(
      detail::Strided::borrow(device, reinterpret_cast<CUdeviceptr>(given.data) + given.byte_offset,
                              sizeof(T), dims(given.shape), dims(given.strides), owner));
  owner->reset(tensor);
  return detail::Access::make<StridedView<T>>(std::move(view));
}

}  // namespace unsafe
}  // namespace safecu
