// Checks a fatbin's entries. NVIDIA does not publish the layout: this is what nvcc writes, and
// entries of an unknown kind or encoding are checked for their extent only.
#include <optional>
#include <tuple>

#include "core/fail.hpp"
#include "image/compression.hpp"
#include "image/formats.hpp"
#include "image/image.hpp"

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

struct FatbinEntry {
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
static_assert(sizeof(Header) == 16 && sizeof(FatbinEntry) == 64);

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

bool is_scrambled(const FatbinEntry& entry) {
  return (entry.flags & scrambled_flag) != 0 || entry.scrambling_key != 0;
}

bool is_compressed(const FatbinEntry& entry) { return (entry.flags & compression_flags) != 0; }

/// Nothing for a kind of compression that is not known.
std::optional<Compression> compression_of(const FatbinEntry& entry) {
  if ((entry.flags & compression_flags) == lz4_flag) return Compression::lz4;
  if ((entry.flags & compression_flags) == zstd_flag) return Compression::zstd;
  return std::nullopt;
}

ImageArchitecture architecture_of(const FatbinEntry& entry) {
  ImageArchitecture architecture{ImageKind::cubin, static_cast<int>(entry.architecture), ""};
  if (entry.kind == ptx_kind) architecture.code = ImageKind::ptx;
  if (entry.kind == ltoir_kind) architecture.code = ImageKind::ltoir;
  if ((entry.flags & family_specific_flag) != 0) architecture.suffix = "f";
  if ((entry.flags & architecture_specific_flag) != 0) architecture.suffix = "a";
  return architecture;
}

/// Whether the one byte that `payload` lacks is padding, the NUL after PTX, or the end of a cubin.
/// `check_payload` decides about a cubin.
bool lacks_only_a_zero(const FatbinEntry& entry, ByteView payload) {
  if (payload.size() + 1 != entry.payload_size) return false;
  if (is_compressed(entry)) return entry.compressed_size <= payload.size();
  return !is_scrambled(entry) && (entry.kind == ptx_kind || entry.kind == cubin_kind);
}

Result<void> check_strings(const FatbinEntry& entry, ByteView header) {
  if (!holds(header, entry.name.offset, entry.name.size)) return bad_image("its name overruns it");
  if (entry.options_offset == 0) return {};
  if (holds(header, entry.options_offset, sizeof(Extent))) {
    const auto options = read_at<Extent>(header, entry.options_offset);
    if (holds(header, options.offset, options.size)) return {};
  }
  return bad_image("its options overrun it");
}

Result<void> check_payload(const FatbinEntry& entry, ByteView payload) {
  if (!is_compressed(entry)) {
    if (entry.kind != cubin_kind || is_scrambled(entry)) return {};
    if (!as_text(payload).starts_with(elf_magic))
      return bad_image("it should be a cubin, and is not");
    if (SAFECU_TRY(check_cubin(payload)).input_size <= entry.payload_size) return {};
    return bad_image("the cubin is cut short by a byte");
  }
  if (entry.compressed_size > payload.size()) {
    return bad_image("it has ", payload.size(), " bytes, and its compressed data takes ",
                     entry.compressed_size);
  }
  if (entry.unpacked_size > max_image_bytes) {
    return bad_image("it would unpack to ", entry.unpacked_size, " bytes, and the limit is ",
                     max_image_bytes);
  }
  const std::optional<Compression> compression = compression_of(entry);
  if (is_scrambled(entry) || !compression) return {};
  if (!is_whole(*compression, payload.first(entry.compressed_size), entry.unpacked_size)) {
    return bad_image("its compressed data does not unpack to the ", entry.unpacked_size,
                     " bytes that it states");
  }
  return {};
}

/// Checks the entry at the start of `rest`, which lacks the last `missing` bytes of the fatbin.
Result<FatbinEntry> check_entry(ByteView rest, std::size_t missing) {
  if (!holds(rest, 0, sizeof(FatbinEntry)))
    return bad_image("only ", rest.size(), " bytes are left for it");
  const auto entry = read_at<FatbinEntry>(rest, 0);
  const bool fits = holds(rest, entry.header_size, entry.payload_size) ||
                    (missing == 1 && holds(rest, entry.header_size, 0) &&
                     lacks_only_a_zero(entry, rest.subspan(entry.header_size)));
  if (entry.header_size < sizeof entry || !fits) {
    return bad_image("it claims a header of ", entry.header_size, " bytes and ", entry.payload_size,
                     " of code, and ", rest.size(), " are left");
  }
  SAFECU_TRY(check_strings(entry, rest.first(entry.header_size)));
  const ByteView payload = rest.subspan(entry.header_size);
  SAFECU_TRY(check_payload(entry, payload.first(std::min(entry.payload_size, payload.size()))));
  return entry;
}

std::string describe(const FatbinEntry& entry) {
  const std::string target = text(" for sm_", entry.architecture, architecture_of(entry).suffix);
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

/// `entries` has all `size` bytes, or all but the last.
Result<ImageInfo> check_entries(ByteView entries, std::uint64_t size) {
  ImageInfo info;
  info.kind = ImageKind::fatbin;
  info.only_ltoir = true;
  info.description = "a fatbin with ";
  for (std::size_t index = 0, offset = 0; offset < size; ++index) {
    const FatbinEntry entry =
        SAFECU_TRY(during(check_entry(entries.subspan(offset), size - entries.size()),
                          "the fatbin is damaged in entry ", index));
    offset += entry.header_size + entry.payload_size;
    info.has_ltoir = info.has_ltoir || entry.kind == ltoir_kind;
    info.only_ltoir = info.only_ltoir && entry.kind == ltoir_kind;
    if (entry.kind == ptx_kind || entry.kind == cubin_kind || entry.kind == ltoir_kind) {
      info.architectures.push_back(architecture_of(entry));
    }
    if (index > most_entries_described) continue;
    const bool cut = index == most_entries_described;
    if (index != 0) info.description += offset == size || cut ? " and " : ", ";
    info.description += cut ? "more" : describe(entry);
  }
  return info;
}

Result<std::optional<ImageInfo>> read_payload(const FatbinEntry& entry, ByteView payload) {
  if (is_scrambled(entry)) return std::nullopt;
  std::optional<std::vector<std::byte>> unpacked;
  if (is_compressed(entry)) {
    const std::optional<Compression> compression = compression_of(entry);
    const ByteView packed = payload.first(entry.compressed_size);
    if (!compression || !can_unpack(*compression, packed, entry.unpacked_size)) return std::nullopt;
    unpacked = unpack(*compression, packed, entry.unpacked_size);
    if (!unpacked) return bad_image("its compressed data does not unpack");
    payload = *unpacked;
  }
  if (entry.kind == cubin_kind) return SAFECU_TRY(check_cubin(payload));
  ImageInfo info;
  info.kind = ImageKind::ptx;
  info.architectures = {architecture_of(entry)};
  info.symbols = ptx_symbols(as_text(payload));
  info.description = describe(entry);
  return info;
}

}  // namespace

std::optional<std::size_t> fatbin_size(ByteView bytes) {
  if (!as_text(bytes).starts_with(fatbin_magic) || bytes.size() < sizeof(Header)) return {};
  const auto header = read_at<Header>(bytes, 0);
  if (header.header_size < sizeof header) return {};
  if (!holds(bytes, header.header_size, header.entries_size)) return {};
  return header.header_size + header.entries_size;
}

Result<ImageInfo> check_fatbin(ByteView bytes) {
  if (!holds(bytes, 0, sizeof(Header))) {
    return bad_image("the fatbin is cut short: it has ", bytes.size(),
                     " bytes, and its header takes ", sizeof(Header));
  }
  const auto header = read_at<Header>(bytes, 0);
  if (header.version != 1 || header.header_size < sizeof header) {
    return bad_image("the fatbin is damaged or of an unknown layout: version ", header.version,
                     ", with a header of ", header.header_size, " bytes");
  }
  const auto cut_short = [&] {
    return bad_image("the fatbin is cut short: it has ", bytes.size(),
                     " bytes, and its entries take ", header.entries_size, " at offset ",
                     header.header_size);
  };
  if (header.entries_size == 0) return bad_image("it is a fatbin with no code in it");
  if (!holds(bytes, header.header_size, header.entries_size - 1)) return cut_short();

  const std::size_t size = header.header_size + header.entries_size;
  const ByteView entries = bytes.first(std::min(size, bytes.size())).subspan(header.header_size);
  Result<ImageInfo> info = check_entries(entries, header.entries_size);
  if (!info && size > bytes.size()) return cut_short();
  if (info) info->input_size = size;
  return info;
}

Result<std::optional<ImageInfo>> read_fatbin_entry(ByteView bytes, int architecture) {
  const auto header = read_at<Header>(bytes, 0);
  // The driver takes a cubin before PTX, and of each the newest that fits.
  const auto rank = [](const FatbinEntry& entry) {
    return std::tuple(entry.kind == cubin_kind, entry.architecture, architecture_of(entry).suffix);
  };
  std::optional<FatbinEntry> best;
  ByteView payload;
  for (ByteView rest = bytes.subspan(header.header_size, header.entries_size); !rest.empty();) {
    const auto entry = read_at<FatbinEntry>(rest, 0);
    if ((entry.kind == cubin_kind || entry.kind == ptx_kind) &&
        architecture_of(entry).runs_on(architecture) && (!best || rank(entry) > rank(*best))) {
      best = entry;
      payload = rest.subspan(entry.header_size, entry.payload_size);
    }
    rest = rest.subspan(entry.header_size + entry.payload_size);
  }
  if (!best) return std::nullopt;
  return during(read_payload(*best, payload), "the fatbin is damaged in its entry with ",
                describe(*best));
}

}  // namespace safecu::detail
