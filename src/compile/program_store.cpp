// The format of an entry: `entry_start`; the key and each field, as `append_sized` writes them; and
// a checksum of all that. Numbers take 8 bytes, the lowest first.
#include "compile/program_store.hpp"

#include <bit>
#include <cstring>

#include "core/checksum.hpp"

namespace safecu::detail {
namespace {

/// It has the version of the format. Entries of another have other names, and age out.
constexpr std::string_view entry_start = "safecu program 1";

void append_number(std::string& bytes, std::uint64_t number) {
  static_assert(std::endian::native == std::endian::little);
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

std::uint64_t checksum_of(std::string_view bytes) {
  return checksum(std::as_bytes(std::span(bytes)));
}

std::uint64_t id_of_key(std::string_view key) {
  return checksum_of(key) ^ checksum_of(entry_start);
}

std::optional<std::uint64_t> take_number(std::string_view& bytes) {
  std::uint64_t number = 0;
  if (bytes.size() < sizeof number) return std::nullopt;
  std::memcpy(&number, bytes.data(), sizeof number);
  bytes.remove_prefix(sizeof number);
  return number;
}

/// Empty if the entry is damaged.
std::vector<std::string_view> fields_of(std::string_view entry) {
  if (!entry.starts_with(entry_start) || entry.size() < entry_start.size() + 8) return {};
  std::string_view sum = entry.substr(entry.size() - 8);
  entry.remove_suffix(8);
  if (take_number(sum) != checksum_of(entry)) return {};
  std::vector<std::string_view> fields;
  for (entry.remove_prefix(entry_start.size()); !entry.empty();) {
    const std::optional<std::uint64_t> size = take_number(entry);
    if (!size || *size > entry.size()) return {};
    fields.push_back(entry.substr(0, *size));
    entry.remove_prefix(*size);
  }
  return fields;
}

}  // namespace

void append_sized(std::string& bytes, std::string_view field) {
  append_number(bytes, field.size());
  bytes += field;
}

std::vector<std::string> ProgramStore::find(std::string_view key) {
  const std::string entry = read(id_of_key(key)).value_or("");
  const std::vector<std::string_view> fields = fields_of(entry);
  if (fields.empty() || fields[0] != key) return {};
  return {fields.begin() + 1, fields.end()};
}

void ProgramStore::add(std::string_view key, const std::vector<std::string>& fields) {
  std::string entry(entry_start);
  append_sized(entry, key);
  for (const std::string& field : fields) append_sized(entry, field);
  append_number(entry, checksum_of(entry));
  if (entry.size() <= max_size_) write(id_of_key(key), std::move(entry));
}

}  // namespace safecu::detail
