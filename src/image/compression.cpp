#include "image/compression.hpp"

#include <dlfcn.h>

#include <array>

namespace safecu::detail {
namespace {

/// The size that an LZ4 block unpacks to, if every copy in it stays in bounds. Appends the bytes to
/// `out` unless that is null.
std::optional<std::uint64_t> walk_lz4(ByteView block, std::vector<std::byte>* out) {
  std::uint64_t offset = 0;
  std::uint64_t unpacked = 0;
  const auto length = [&](unsigned nibble) {
    std::uint64_t total = nibble;
    for (bool more = nibble == 15; more && offset < block.size();) {
      const auto extra = read_at<std::uint8_t>(block, offset++);
      total += extra;
      more = extra == 255;
    }
    return total;
  };
  while (offset < block.size()) {
    const unsigned token = read_at<std::uint8_t>(block, offset++);
    const std::uint64_t literals = length(token >> 4);
    if (!holds(block, offset, literals)) break;
    const ByteView plain = block.subspan(offset, literals);
    if (out != nullptr) out->insert(out->end(), plain.begin(), plain.end());
    offset += literals;
    unpacked += literals;
    if (offset == block.size()) return unpacked;
    if (!holds(block, offset, 2)) break;
    const auto distance = read_at<std::uint16_t>(block, offset);
    if (distance == 0 || distance > unpacked) break;
    offset += 2;
    unpacked += length(token & 15) + 4;
    while (out != nullptr && out->size() < unpacked) out->push_back((*out)[out->size() - distance]);
  }
  return std::nullopt;
}

/// Whether a Zstandard frame (RFC 8878) has all its blocks, and agrees on the unpacked size.
bool is_whole_zstd_frame(ByteView frame, std::uint64_t unpacked_size) {
  std::uint64_t offset = 0;
  const auto number = [&](std::size_t size) {
    std::uint64_t value = 0;
    if (size != 0 && holds(frame, offset, size)) std::memcpy(&value, &frame[offset], size);
    offset += size;
    return value;
  };
  if (number(4) != 0xfd2fb528) return false;
  const std::uint64_t descriptor = number(1);
  const bool single_segment = (descriptor & 0x20) != 0;
  constexpr std::array<std::size_t, 4> dictionary_field{0, 1, 2, 4};
  offset += (single_segment ? 0 : 1) + dictionary_field[descriptor & 3];
  if (single_segment || descriptor >> 6 != 0) {
    const std::size_t field = std::size_t{1} << (descriptor >> 6);
    if (number(field) + (field == 2 ? 256 : 0) != unpacked_size) return false;
  }
  for (bool last = false; !last;) {
    if (!holds(frame, offset, 3)) return false;
    const std::uint64_t block = number(3);
    const bool one_repeated_byte = ((block >> 1) & 3) == 1;
    offset += one_repeated_byte ? 1 : block >> 3;
    last = (block & 1) != 0;
  }
  const std::uint64_t checksum_size = descriptor & 4;
  return holds(frame, offset, checksum_size);
}

using ZstdDecompress = std::size_t (*)(void* out, std::size_t room, const void* in,
                                       std::size_t size);

/// Opened at run time, so that safecu neither builds nor ships with libzstd.
ZstdDecompress open_zstd() {
  void* library = dlopen("libzstd.so.1", RTLD_NOW);
  if (library == nullptr) return nullptr;
  return reinterpret_cast<ZstdDecompress>(dlsym(library, "ZSTD_decompress"));
}

ZstdDecompress zstd_decompress() {
  static const ZstdDecompress opened = open_zstd();
  return opened;
}

}  // namespace

bool is_whole(Compression compression, ByteView packed, std::uint64_t unpacked_size) {
  return compression == Compression::lz4 ? walk_lz4(packed, nullptr) == unpacked_size
                                         : is_whole_zstd_frame(packed, unpacked_size);
}

bool can_unpack(Compression compression, ByteView packed, std::uint64_t unpacked_size) {
  // Real code shrinks far less, and a few damaged bytes must not cost gigabytes.
  if (unpacked_size > (std::uint64_t{1} << 20) + 1024 * packed.size()) return false;
  return compression == Compression::lz4 || zstd_decompress() != nullptr;
}

std::optional<std::vector<std::byte>> unpack(Compression compression, ByteView packed,
                                             std::uint64_t unpacked_size) {
  if (!can_unpack(compression, packed, unpacked_size)) return std::nullopt;
  std::vector<std::byte> out;
  if (compression == Compression::lz4) {
    out.reserve(unpacked_size);
    walk_lz4(packed, &out);
    return out;
  }
  out.resize(unpacked_size);
  if (zstd_decompress()(out.data(), out.size(), packed.data(), packed.size()) != out.size()) {
    return std::nullopt;
  }
  return out;
}

}  // namespace safecu::detail
