#include "image/archive.hpp"

#include <array>
#include <charconv>

namespace safecu::detail {
namespace {

/// Each field is text, with blanks after it.
struct MemberHeader {
  std::array<char, 16> name;
  std::array<char, 32> date_owner_and_mode;
  std::array<char, 10> size;
  std::array<char, 2> end;
};
static_assert(sizeof(MemberHeader) == 60);

/// Members that all share one endless name would take quadratic time.
constexpr std::size_t longest_member_name = 4096;

std::string_view without_blanks(std::string_view field) {
  return field.substr(0, field.find_last_not_of(' ') + 1);
}

std::optional<std::uint64_t> decimal_field(std::string_view field) {
  const std::string_view digits = without_blanks(field);
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return number;
}

/// The member whose header is at `offset`, with its name as the header has it.
Result<ArchiveMember> member_at(ByteView bytes, std::size_t offset) {
  const auto cut_short = [&](std::uint64_t size) {
    return bad_image("the archive is cut short: it has ", bytes.size(),
                     " bytes, and a member takes ", size, " at offset ", offset);
  };
  if (!holds(bytes, offset, sizeof(MemberHeader))) return cut_short(sizeof(MemberHeader));
  const auto header = read_at<MemberHeader>(bytes, offset);
  const auto size = decimal_field({header.size.data(), header.size.size()});
  if (!size || header.end != std::array{'`', '\n'}) {
    return bad_image("the archive is damaged: there is no member's header at offset ", offset);
  }
  if (!holds(bytes, offset + sizeof header, *size)) return cut_short(sizeof header + *size);
  return ArchiveMember{without_blanks(as_text(bytes).substr(offset, header.name.size())),
                       bytes.subspan(offset + sizeof header, *size)};
}

/// BSD writes "#1/N" for a name in the first N bytes of the contents. GNU writes "/N" for one at
/// offset N of `long_names`, and ends every name with a slash. Nothing if N is out of range.
std::optional<ArchiveMember> with_full_name(ArchiveMember member, std::string_view long_names) {
  if (const auto size =
          member.name.starts_with("#1/") ? decimal_field(member.name.substr(3)) : std::nullopt) {
    if (*size > std::min(member.contents.size(), longest_member_name)) return std::nullopt;
    const std::string_view padded = as_text(member.contents.first(*size));
    return ArchiveMember{padded.substr(0, padded.find('\0')), member.contents.subspan(*size)};
  }
  if (member.name.starts_with('/')) {
    const auto offset = decimal_field(member.name.substr(1));
    if (!offset || *offset >= long_names.size()) return std::nullopt;
    const std::string_view from = long_names.substr(*offset, longest_member_name);
    member.name = from.substr(0, from.find('\n'));
  }
  if (member.name.ends_with('/')) member.name.remove_suffix(1);
  return member;
}

/// GNU's index starts with a count and the offset of the member for each symbol, all big-endian. It
/// is what shows that an archive was cut exactly between two members.
Result<void> check_symbol_index(ByteView index, std::size_t width, std::size_t archive_size) {
  const auto number = [&](std::size_t position) {
    std::uint64_t value = 0;
    for (const std::byte byte : index.subspan(position * width, width)) {
      value = value << 8 | std::to_integer<std::uint64_t>(byte);
    }
    return value;
  };
  if (index.size() < width) return {};
  const std::uint64_t count = std::min(number(0), index.size() / width - 1);
  for (std::size_t position = 1; position <= count; ++position) {
    if (number(position) < archive_size) continue;
    return bad_image("the archive is cut short: it has ", archive_size,
                     " bytes, and its index names a member at offset ", number(position));
  }
  return {};
}

}  // namespace

Result<std::vector<ArchiveMember>> read_archive(ByteView bytes) {
  if (as_text(bytes).starts_with(thin_archive_magic)) {
    return bad_image("it is a thin archive, which only names its members' files; pass those, or ",
                     "make the archive without ar's T");
  }
  std::vector<ArchiveMember> members;
  std::string_view long_names;
  for (std::size_t offset = archive_magic.size(); offset < bytes.size();) {
    const ArchiveMember raw = SAFECU_TRY(member_at(bytes, offset));
    if (raw.name == "//") {
      long_names = as_text(raw.contents);
    } else if (raw.name == "/" || raw.name == "/SYM64/") {
      SAFECU_TRY(check_symbol_index(raw.contents, raw.name == "/" ? 4 : 8, bytes.size()));
    } else if (const auto member = with_full_name(raw, long_names)) {
      if (!member->name.starts_with("__.SYMDEF")) members.push_back(*member);
    } else {
      return bad_image("the archive is damaged: the long name of the member at offset ", offset,
                       " is out of range");
    }
    offset += sizeof(MemberHeader) + raw.contents.size() + raw.contents.size() % 2;
  }
  return members;
}

}  // namespace safecu::detail
