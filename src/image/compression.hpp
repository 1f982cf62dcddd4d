// The two kinds of compression in fatbins.
#pragma once

#include <optional>
#include <vector>

#include "image/formats.hpp"

namespace safecu::detail {

enum class Compression { lz4, zstd };

/// Whether `packed` is complete and agrees with `unpacked_size`. It unpacks nothing.
bool is_whole(Compression compression, ByteView packed, std::uint64_t unpacked_size);

/// False for Zstandard if the system has no libzstd, and for a size that no real code unpacks to.
bool can_unpack(Compression compression, ByteView packed, std::uint64_t unpacked_size);

/// Unpacks data that `is_whole`. Nothing if its contents are damaged, or unless `can_unpack`.
std::optional<std::vector<std::byte>> unpack(Compression compression, ByteView packed,
                                             std::uint64_t unpacked_size);

}  // namespace safecu::detail
