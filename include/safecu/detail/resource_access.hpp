/// \file
/// What an operation does to one resource. Nothing here is public.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <safecu/launch/arguments.hpp>

namespace safecu::detail {

/// A resource, a range of its bytes, and whether they are written. It keeps nothing alive.
struct ResourceAccess {
  static constexpr std::uint32_t no_offset = UINT16_MAX;
  static constexpr std::uint64_t largest_size = (std::uint64_t{1} << 44) - 1;

  /// How safecu knows of it.
  enum class Origin : std::uint8_t {
    given,     ///< The resource itself was passed.
    found,     ///< An address points into it, which may be a coincidence.
    declared,  ///< `uses` or `enqueue` names it. Its offset is that of their argument.
  };

  /// That of a buffer or pointer which lies at `offset` in the argument block, within `param`.
  static ResourceAccess of(const Arg& arg, const ParamSpec& param, std::uint32_t offset) {
    CUdeviceptr address = 0;
    std::memcpy(&address, arg.data, sizeof address);
    return ResourceAccess{arg.resource,
                          address,
                          arg.extent & largest_size,
                          offset & no_offset,
                          param.may_write(arg),
                          false,
                          Origin::given};
  }

  /// Whether it is a whole argument at offset `at`, which it writes or only reads. That takes one
  /// comparison, where compilers make three of the fields'.
  [[gnu::always_inline]] bool is_argument(std::uint16_t at, bool written) const {
    static_assert(std::endian::native == std::endian::little);  // So the first field is lowest.
    std::uint64_t fields = 0;
    std::memcpy(&fields, reinterpret_cast<const std::byte*>(this) + 16, sizeof fields);
    return fields >> 44 == (at | std::uint64_t{written} << 16);
  }

  Shared* resource;  ///< A `Resource`.
  std::uint64_t address;
  std::uint64_t size : 44;    ///< 0 if it is not memory, or of unknown length.
  std::uint64_t offset : 16;  ///< Where a kernel's argument block has the address, or `no_offset`.
  bool writes : 1;
  /// The address is part of a struct, which updates can copy as it is. An argument that has other
  /// accesses at its offset counts as one too, which keeps the inline `set_arg` away from it.
  bool in_field : 1;
  Origin origin : 2;

  friend bool operator==(const ResourceAccess&, const ResourceAccess&) = default;
};

}  // namespace safecu::detail
