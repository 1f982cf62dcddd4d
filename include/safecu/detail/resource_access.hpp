/// \file
/// What an operation does to one resource. Nothing here is public.
#pragma once

#include <cstdint>
#include <cstring>
#include <safecu/launch/arguments.hpp>

namespace safecu::detail {

/// A resource, a range of its bytes, and whether they are written. It keeps nothing alive.
struct ResourceAccess {
  static constexpr std::uint32_t no_offset = UINT16_MAX;
  static constexpr std::uint64_t largest_size = (std::uint64_t{1} << 46) - 1;

  /// That of a buffer or pointer which lies at `offset` in the argument block, within `param`.
  static ResourceAccess of(const Arg& arg, const ParamSpec& param, std::uint32_t offset) {
    CUdeviceptr address = 0;
    std::memcpy(&address, arg.data, sizeof address);
    return {arg.resource,         address, arg.extent & largest_size, offset & no_offset,
            param.may_write(arg), false};
  }

  Shared* resource;  ///< A `Resource`.
  std::uint64_t address;
  std::uint64_t size : 46;    ///< 0 if it is not memory, or of unknown length.
  std::uint64_t offset : 16;  ///< Where a kernel's argument block has the address, or `no_offset`.
  bool writes : 1;
  bool in_field : 1;  ///< The address is part of a struct, which updates can copy as it is.

  friend bool operator==(const ResourceAccess&, const ResourceAccess&) = default;
};

}  // namespace safecu::detail
