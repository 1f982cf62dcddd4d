// Images for tests: the forms that nvcc writes, and PTX as people save it.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "support/test.hpp"

namespace test {

inline std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

inline std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// One of the images that this folder's meson.build lists, such as "debug.ptx".
inline std::string sample_path(const std::string& form) {
  return kernel_path("../library/sample-" + form);
}

inline std::string sample(const std::string& form) {
  return text_of(kernel_bytes("../library/sample-" + form));
}

inline std::string replaced(std::string text, std::string_view from, std::string_view to) {
  std::size_t at = text.find(from);
  REQUIRE(at != std::string::npos);
  for (; at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

/// Latin-1 text as UTF-16 (`width` 2) or UTF-32 (4).
inline std::string widened(std::string_view text, std::size_t width, bool big_endian) {
  std::string wide(text.size() * width, '\0');
  for (std::size_t index = 0; index < text.size(); ++index) {
    wide[index * width + (big_endian ? width - 1 : 0)] = text[index];
  }
  return wide;
}

using Variant = std::pair<std::string, std::string>;

/// The same text as `ptx` in other encodings, each with its name.
inline std::vector<Variant> encodings_of(const std::string& ptx) {
  using namespace std::string_literals;
  const std::string crlf = replaced(ptx, "\n", "\r\n");
  return {
      {"CRLF", crlf},
      {"CR alone", replaced(ptx, "\n", "\r")},
      {"CRLF written as text again", replaced(ptx, "\n", "\r\r\n")},
      {"UTF-8 with a BOM", "\xef\xbb\xbf" + ptx},
      {"UTF-16 from PowerShell", "\xff\xfe" + widened(crlf, 2, false)},
      {"UTF-16 BE", "\xfe\xff" + widened(ptx, 2, true)},
      {"UTF-16 LE without a BOM", widened(ptx, 2, false)},
      {"UTF-16 BE without a BOM", widened(ptx, 2, true)},
      {"UTF-32 LE", "\xff\xfe\0\0"s + widened(ptx, 4, false)},
      {"UTF-32 BE", "\0\0\xfe\xff"s + widened(ptx, 4, true)},
      {"a trailing NUL", ptx + '\0'},
      {"a NUL and then a newline", ptx + "\0\n"s},
      {"DOS's end-of-file mark", crlf + '\x1a'},
  };
}

/// The same, and with blanks that only PTX may have.
inline std::vector<Variant> ptx_encodings_of(const std::string& ptx) {
  std::vector<Variant> all = encodings_of(ptx);
  all.emplace_back("no-break spaces", replaced(ptx, ".entry ", ".entry\xc2\xa0"));
  all.emplace_back("no-break spaces in Latin-1", replaced(ptx, ".entry ", ".entry\xa0"));
  return all;
}

/// `ptx`, which must have a .file directive, with changes that leave its code alone.
inline std::vector<Variant> edits_of(const std::string& ptx) {
  return {
      {"blank lines first", "\n\n \t\n" + ptx},
      {"no last newline", ptx.substr(0, ptx.find_last_not_of('\n') + 1)},
      {"UTF-8 in a comment", "// caf\xc3\xa9 \xf0\x9f\x9a\x80\n" + ptx},
      {"Latin-1 in a block comment", "/* caf\xe9\n { \" */" + ptx},
      {"an accent in UTF-16", "\xff\xfe" + widened("// caf\xe9\n" + ptx, 2, false)},
      {"accents in the .file path", replaced(ptx, "names.cu\"", "donn\303\251es/n\303\250.cu\"")},
      {"comment marks in the .file path", replaced(ptx, "names.cu\"", "a//b/*{.cu\"")},
  };
}

/// An empty folder that is removed with its contents.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = std::filesystem::temp_directory_path() / "safecu-test-XXXXXX";
    REQUIRE(mkdtemp(name.data()) != nullptr);
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

  std::filesystem::path write(const std::string& name, std::string_view contents) const {
    std::ofstream(path_ / name, std::ios::binary) << contents;
    return path_ / name;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace test
