// Archives for tests, in the layouts that ar writes.
#pragma once

#include "library/image_samples.hpp"

namespace test {

/// One member as it lies in an archive, with `name` as its header has it.
inline std::string member_record(std::string name, const std::string& contents) {
  name.resize(48, ' ');
  std::string size = std::to_string(contents.size());
  size.resize(10, ' ');
  return name + size + "`\n" + contents + std::string(contents.size() % 2, '\n');
}

/// `members` are names and contents. Long names go in a table.
inline std::string gnu_archive(const std::vector<Variant>& members) {
  std::string names;
  std::string records;
  for (const auto& [name, contents] : members) {
    const bool is_long = name.size() > 15;
    records += member_record(is_long ? "/" + std::to_string(names.size()) : name + "/", contents);
    if (is_long) names += name + "/\n";
  }
  return "!<arch>\n" + (names.empty() ? "" : member_record("//", names)) + records;
}

/// Each name goes before its contents, with NULs after it.
inline std::string bsd_archive(const std::vector<Variant>& members) {
  std::string archive = "!<arch>\n" + member_record("__.SYMDEF", std::string(8, '\0'));
  for (const auto& [name, contents] : members) {
    const std::string padded = name + std::string(3, '\0');
    archive += member_record("#1/" + std::to_string(padded.size()), padded + contents);
  }
  return archive;
}

}  // namespace test
