#include "compile/includes.hpp"

#include <algorithm>
#include <deque>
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

/// The names in some source. Comments count too, which at worst names a file too many.
struct IncludedNames {
  explicit IncludedNames(std::string_view source) {
    constexpr std::string_view word = "include";
    constexpr std::size_t none = std::string_view::npos;
    for (std::size_t at = source.find(word); at != none; at = source.find(word, at + 1)) {
      std::string_view before = source.substr(0, at);
      before = before.substr(0, before.find_last_not_of(" \t") + 1);
      const bool is_test = before.ends_with("__has_");
      if (!is_test && !before.ends_with('#') && !before.ends_with("%:") && !before.ends_with("*/"))
        continue;
      std::string_view rest = source.substr(at + word.size());
      if (rest.starts_with("_next")) rest.remove_prefix(5);
      rest.remove_prefix(std::min(rest.find_first_not_of(" \t"), rest.size()));
      if (is_test && !rest.starts_with('(')) continue;  // Only whether it is defined.
      rest.remove_prefix(std::min(rest.find_first_not_of(" \t("), rest.size()));
      if (rest.starts_with('"') || rest.starts_with('<')) {
        const std::size_t end = rest.find_first_of(rest[0] == '"' ? "\"\n" : ">\n", 1);
        names.emplace_back(rest.substr(1, end - 1));
      } else {
        has_unknown = true;
      }
    }
  }

  std::vector<std::string> names;
  bool has_unknown = false;
};

/// The values of an option that NVRTC takes as "--long=x", "-short=x", "-shortx" or "-short" "x".
std::vector<std::string> values_of(const std::vector<std::string>& flags,
                                   std::initializer_list<std::string_view> spellings) {
  std::vector<std::string> values;
  for (std::size_t i = 0; i < flags.size(); ++i) {
    std::string_view flag = flags[i];
    flag.remove_prefix(std::min(flag.find_first_not_of(' '), flag.size()));
    const auto* spelling = std::ranges::find_if(
        spellings, [&](std::string_view each) { return flag.starts_with(each); });
    if (spelling == spellings.end()) continue;
    flag.remove_prefix(std::min(flag.find_first_not_of("= ", spelling->size()), flag.size()));
    values.emplace_back(flag.empty() && i + 1 < flags.size() ? flags[i + 1] : flag);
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
    for (const ProgramHeader& header : roots_.headers) is_known &= scan(header.source, header.name);
    for (; is_known && !found_.empty(); found_.pop_front()) {
      const fs::path path = found_.front();
      files_.stamps.add(path);
      const std::optional<std::string> contents = contents_of_file(path, PTRDIFF_MAX);
      if (!contents) continue;
      files_.fingerprint += text(path.native(), " ", contents->size(), " ",
                                 checksum(std::as_bytes(std::span(*contents))), "\n");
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
  std::deque<fs::path> found_;  // Still to be read.
  IncludedFiles files_;
};

}  // namespace

std::optional<IncludedFiles> included_files(const IncludeRoots& roots) {
  return IncludeSearch(roots).run();
}

}  // namespace safecu::detail
