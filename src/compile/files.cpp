#include "compile/files.hpp"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <fstream>

#include "compile/flags.hpp"
#include "core/fail.hpp"

namespace safecu::detail {

namespace fs = std::filesystem;

Result<void> replace_file(const fs::path& path, std::string_view contents) {
  SAFECU_TRY(check_no_nul(path.native(), "the path"));
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    return fail(Errc::io_error, "it is a folder, pipe or device, not a file");
  }
  // Through a link, it is the file that is replaced.
  const fs::path target = fs::exists(status) ? fs::canonical(path, error) : path;

  static constinit std::atomic<unsigned> serial{0};
  fs::path temporary;
  std::FILE* file = nullptr;
  do {
    temporary = target.parent_path() / text(unfinished_prefix, getpid(), "-", serial++);
    file = std::fopen(temporary.c_str(), "wbxe");
  } while (file == nullptr && errno == EEXIST);
  if (file == nullptr) return fail(Errc::io_error, std::generic_category().message(errno));

  const bool written = std::fwrite(contents.data(), 1, contents.size(), file) == contents.size();
  if (std::fclose(file) == 0 && written && std::rename(temporary.c_str(), target.c_str()) == 0) {
    return {};
  }
  const int cause = errno;
  fs::remove(temporary, error);
  return fail(Errc::io_error, std::generic_category().message(cause));
}

std::optional<std::string> contents_of_file(const fs::path& path, std::size_t most) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (error || size > most) return std::nullopt;
  std::string contents(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(contents.data(), std::ssize(contents))) {
    return std::nullopt;
  }
  return contents;
}

}  // namespace safecu::detail
