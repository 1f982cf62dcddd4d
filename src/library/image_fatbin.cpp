// Checks a fatbin's entries. NVIDIA does not publish the layout: this is what nvcc writes, and
// entries of an unknown kind or encoding are checked for their extent only.
#include <array>
#include <optional>

#include "core/fail.hpp"
#include "library/image.hpp"
#include "library/image_formats.hpp"

namespace safecu::detail {
namespace {

struct Header {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_size;
  std::uint64_t entries_size;
};

/// A range of an entry's own header.
struct Extent {
  std::uint32_t offset;
  std::uint32_t size;
};

struct Entry {
  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_size;
  std::uint64_t payload_size;
  std::uint32_t compressed_size;
  std::uint32_t options_offset;  ///< Of the `Extent` of the compiler's options, or zero.
  std::uint16_t code_minor;
  std::uint16_t code_major;
  std::uint32_t architecture;
  Extent name;
  std::uint64_t flags;
  std::uint64_t scrambling_key;
  std::uint64_t unpacked_size;
};
static_assert(sizeof(Header) == 16 && sizeof(Entry) == 64);

constexpr std::uint16_t ptx_kind = 1;
constexpr std::uint16_t cubin_kind = 2;
constexpr std::uint16_t ltoir_kind = 8;

constexpr std::uint64_t lz4_flag = 0x2000;
constexpr std::uint64_t zstd_flag = 0x8000;
constexpr std::uint64_t compression_flags = 0xf000;
constexpr std::uint64_t scrambled_flag = 0x10000;
constexpr std::uint64_t architecture_specific_flag = 0x100000;
constexpr std::uint64_t family_specific_flag = 0x200000;

constexpr std::size_t most_entries_described = 16;

/// The size that an LZ4 block unpacks to, if every copy in it stays in bounds.
std::optional<std::uint64_t> lz4_unpacked_size(ByteView block) {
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
    offset += literals;
    unpacked += literals;
    if (offset == block.size()) return unpacked;
    if (!holds(block, offset, 2)) break;
    const auto distance = read_at<std::uint16_t>(block, offset);
    if (distance == 0 || distance > unpacked) break;
    offset += 2;
    unpacked += length(token & 15) + 4;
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

Result<void> check_strings(const Entry& entry, ByteView header) {
  if (!holds(header, entry.name.offset, entry.name.size)) return bad_image("its name overruns it");
  if (entry.options_offset == 0) return {};
  if (holds(header, entry.options_offset, sizeof(Extent))) {
    const auto options = read_at<Extent>(header, entry.options_offset);
    if (holds(header, options.offset, options.size)) return {};
  }
  return bad_image("its options overrun it");
}

Result<void> check_payload(const Entry& entry, ByteView payload) {
  const bool scrambled = (entry.flags & scrambled_flag) != 0 || entry.scrambling_key != 0;
  const std::uint64_t compression = entry.flags & compression_flags;
  if (compression == 0) {
    if (entry.kind != cubin_kind || scrambled) return {};
    if (!as_text(payload).starts_with(elf_magic))
      return bad_image("it should be a cubin, and is not");
    SAFECU_TRY(check_cubin(payload));
    return {};
  }
  if (entry.compressed_size > payload.size()) {
    return bad_image("it has ", payload.size(), " bytes, and its compressed data takes ",
                     entry.compressed_size);
  }
  if (entry.unpacked_size > max_image_bytes) {
    return bad_image("it would unpack to ", entry.unpacked_size, " bytes, and the limit is ",
                     max_image_bytes);
  }
  if (scrambled) return {};
  const ByteView packed = payload.first(entry.compressed_size);
  if ((compression == lz4_flag && lz4_unpacked_size(packed) != entry.unpacked_size) ||
      (compression == zstd_flag && !is_whole_zstd_frame(packed, entry.unpacked_size))) {
    return bad_image("its compressed data does not unpack to the ", entry.unpacked_size,
                     " bytes that it states");
  }
  return {};
}

/// Checks the entry at the start of `rest`.
Result<Entry> check_entry(ByteView rest) {
  if (!holds(rest, 0, sizeof(Entry)))
    return bad_image("only ", rest.size(), " bytes are left for it");
  const auto entry = read_at<Entry>(rest, 0);
  if (entry.header_size < sizeof entry || !holds(rest, entry.header_size, entry.payload_size)) {
    return bad_image("it claims a header of ", entry.header_size, " bytes and ", entry.payload_size,
                     " of code, and ", rest.size(), " are left");
  }
  SAFECU_TRY(check_strings(entry, rest.first(entry.header_size)));
  SAFECU_TRY(check_payload(entry, rest.subspan(entry.header_size, entry.payload_size)));
  return entry;
}

std::string describe(const Entry& entry) {
  std::string target = text(" for sm_", entry.architecture);
  if ((entry.flags & architecture_specific_flag) != 0) target += 'a';
  if ((entry.flags & family_specific_flag) != 0) target += 'f';
  switch (entry.kind) {
    case ptx_kind:
      return text("PTX ", entry.code_major, ".", entry.code_minor, target);
    case cubin_kind:
      return text("a cubin", target);
    case ltoir_kind:
      return text("LTO-IR", target);
    default:
      return text("code of kind ", entry.kind, target);
  }
}

}  // namespace

Result<FatbinContents> check_fatbin(ByteView bytes) {
  if (!holds(bytes, 0, sizeof(Header))) {
    return bad_image("the fatbin is cut short: it has ", bytes.size(),
                     " bytes, and its header takes ", sizeof(Header));
  }
  const auto header = read_at<Header>(bytes, 0);
  if (header.version != 1 || header.header_size < sizeof header) {
    return bad_image("the fatbin is damaged or of an unknown layout: version ", header.version,
                     ", with a header of ", header.header_size, " bytes");
  }
  if (!holds(bytes, header.header_size, header.entries_size)) {
    return bad_image("the fatbin is cut short: it has ", bytes.size(),
                     " bytes, and its entries take ", header.entries_size, " at offset ",
                     header.header_size);
  }
  if (header.entries_size == 0) return bad_image("it is a fatbin with no code in it");

  FatbinContents contents{.description = "a fatbin with ", .only_ltoir = true};
  ByteView rest = bytes.subspan(header.header_size, header.entries_size);
  for (std::size_t index = 0; !rest.empty(); ++index) {
    const Entry entry =
        SAFECU_TRY(during(check_entry(rest), "the fatbin is damaged in entry ", index));
    rest = rest.subspan(entry.header_size + entry.payload_size);
    contents.has_ltoir = contents.has_ltoir || entry.kind == ltoir_kind;
    contents.only_ltoir = contents.only_ltoir && entry.kind == ltoir_kind;
    if (index > most_entries_described) continue;
    const bool cut = index == most_entries_described;
    if (index != 0) contents.description += rest.empty() || cut ? " and " : ", ";
    contents.description += cut ? "more" : describe(entry);
  }
  return contents;
}

}  // namespace safecu::detail
