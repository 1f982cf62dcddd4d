#include "compile/includes.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "compile/files.hpp"
#include "core/checksum.hpp"
#include "core/fail.hpp"

namespace safecu::detail {
namespace {

namespace fs = std::filesystem;

std::string without_line_splices(std::string_view source) {
  std::string joined;
  joined.reserve(source.size());
  for (std::size_t at = source.find('\\'); at != std::string_view::npos; at = source.find('\\')) {
    const std::size_t next = source.find_first_not_of(" \t\r", at + 1);
    const bool splices = next != std::string_view::npos && source[next] == '\n';
    joined += source.substr(0, splices ? at : at + 1);
    source.remove_prefix(splices ? next + 1 : at + 1);
  }
  return joined += source;
}

constexpr std::string_view blanks = " \t\r\f\v";

std::string_view without_first(std::string_view text, std::string_view characters = blanks) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

std::string_view without_last(std::string_view text, std::string_view characters = blanks) {
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

/// The names in some source. Comments count too, which at worst names a file too many.
class IncludedNames {
 public:
  explicit IncludedNames(std::string_view source) {
    // The toolkit wraps __has_include in macros such as _CCCL_HAS_INCLUDE.
    for (const std::string_view word : {"include", "HAS_INCLUDE"}) {
      for (std::size_t at = source.find(word); at != none; at = source.find(word, at + 1)) {
        const std::string_view before = without_last(source.substr(0, at));
        std::string_view rest = source.substr(at + word.size());
        if (rest.starts_with("_next")) rest.remove_prefix(5);
        if (word != "include" || before.ends_with("__has_")) {
          read_test(before, without_first(rest));
        } else if (before.ends_with('#') || before.ends_with("%:") || before.ends_with("*/")) {
          read_directive(before, without_first(rest));
        }
      }
    }
  }

  std::vector<std::string> names;
  bool has_unknown = false;

 private:
  static constexpr std::size_t none = std::string_view::npos;

  bool read_name(std::string_view rest) {
    if (!rest.starts_with('"') && !rest.starts_with('<')) return false;
    names.emplace_back(rest.substr(1, rest.find_first_of(rest[0] == '"' ? "\"\n" : ">\n", 1) - 1));
    return true;
  }

  void read_directive(std::string_view before, std::string_view rest) {
    if (read_name(rest)) return;
    const std::string_view start = without_last(before, "#%: \t\f\v");
    has_unknown |=
        start.empty() || start.ends_with('\n') || start.ends_with('\r') || start.ends_with("*/");
  }

  void read_test(std::string_view before, std::string_view rest) {
    if (rest.starts_with('(')) {
      has_unknown |= !read_name(without_first(rest.substr(1)));
    } else {  // It asks whether the test is defined, or gives it another name.
      const std::string_view line = without_first(before.substr(before.rfind('\n') + 1), "# \t");
      has_unknown |= line.starts_with("define");
    }
  }
};

/// The values of an option that NVRTC takes as "--long=x", "-short=x", "-shortx" or "-short" "x".
/// It drops the spaces after a value, and in some forms those before it.
std::vector<std::string> values_of(const std::vector<std::string>& flags,
                                   std::initializer_list<std::string_view> spellings) {
  constexpr std::string_view spaces = " \t\r\n\f\v";
  std::vector<std::string> values;
  for (std::size_t i = 0; i < flags.size(); ++i) {
    std::string_view value = without_first(flags[i], spaces);
    const auto* spelling = std::ranges::find_if(
        spellings, [&](std::string_view each) { return value.starts_with(each); });
    if (spelling == spellings.end()) continue;
    value = without_last(value.substr(spelling->size()), spaces);
    if (value.empty() && i + 1 < flags.size()) value = without_last(flags[i + 1], spaces);
    values.emplace_back(value.substr(value.starts_with('=') ? 1 : 0));
    values.emplace_back(without_first(value, "= \t\r\n\f\v"));
  }
  return values;
}

class IncludeSearch {
 public:
  explicit IncludeSearch(const IncludeRoots& roots)
      : roots_(roots), folders_(values_of(roots.flags, {"--include-path", "-I"})) {
    folders_.emplace_back(".");
  }

  std::optional<IncludedFiles> run() && {
    for (const std::string& name : values_of(roots_.flags, {"--pre-include", "-include"})) {
      look_for(name, fs::path(roots_.name).parent_path());
    }
    bool is_known = scan(roots_.source, roots_.name);
    for (const std::string& macro : values_of(roots_.flags, {"--define-macro", "-D"})) {
      is_known &= scan("#define " + macro, roots_.name);
    }
    for (const ProgramHeader& header : roots_.headers) is_known &= scan(header.source, header.name);
    for (; is_known && !found_.empty(); found_.pop_front()) {
      const fs::path path = found_.front();
      files_.stamps.add(path);
      const std::optional<std::string> contents = contents_of_file(path, PTRDIFF_MAX);
      if (!contents) continue;
      files_.fingerprint += text(path.native(), " ", first_name_of(path), " ", contents->size(),
                                 " ", checksum(std::as_bytes(std::span(*contents))), "\n");
      // The toolkit's macros name its own headers, whose version its other files show.
      is_known = scan(*contents, path) || is_in_toolkit(path);
    }
    return is_known ? std::optional(std::move(files_)) : std::nullopt;
  }

 private:
  /// Returns false if a macro names a header.
  bool scan(std::string_view source, const fs::path& path) {
    const IncludedNames included(without_line_splices(source));
    for (const std::string& name : included.names) look_for(name, path.parent_path());
    return !included.has_unknown;
  }

  void look_for(const std::string& name, const fs::path& beside) {
    try_path(beside / name);
    if (!searched_.insert(name).second) return;
    for (const std::string& folder : folders_) try_path(fs::path(folder) / name);
  }

  // The file keeps its name, as what it includes is looked for beside a link, not its target.
  void try_path(const fs::path& path) {
    std::error_code error;
    if (!tried_.insert(path.native()).second || !files_.stamps.add(path)) return;
    const fs::path folder = fs::canonical(path.has_parent_path() ? path.parent_path() : ".", error);
    files_.fingerprint += text(path.native(), " is in ", folder.native(), "\n");
    if (seen_.insert(folder / path.filename()).second) found_.push_back(folder / path.filename());
  }

  /// `#pragma once` tells links to one file from copies of it.
  const std::string& first_name_of(const fs::path& path) {
    struct stat file{};
    stat(path.c_str(), &file);
    return first_names_.try_emplace({file.st_dev, file.st_ino}, path.native()).first->second;
  }

  bool is_in_toolkit(const fs::path& path) const {
    return std::ranges::any_of(roots_.toolkit_folders, [&](const fs::path& folder) {
      std::error_code error;
      const fs::path real = fs::canonical(folder, error) / "";
      return !error && path.native().starts_with(real.native());
    });
  }

  const IncludeRoots& roots_;
  std::vector<std::string> folders_;
  std::set<std::string> searched_;  // Names, in all of `folders_`.
  std::set<std::string> tried_;
  std::set<fs::path> seen_;
  std::map<std::pair<dev_t, ino_t>, std::string> first_names_;
  std::deque<fs::path> found_;  // Still to be read.
  IncludedFiles files_;
};

}  // namespace

std::optional<IncludedFiles> included_files(const IncludeRoots& roots) {
  return IncludeSearch(roots).run();
}

}  // namespace safecu::detail
