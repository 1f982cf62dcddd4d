#include "compile/file_stamps.hpp"

#include <sys/stat.h>

#include <ctime>

#include "core/fail.hpp"

namespace safecu::detail {
namespace {

constexpr std::time_t coarsest_file_time = 2;  // In seconds, on FAT.

/// Empty unless a regular file is there. The folder counts, as links can put one file in two, where
/// it has other neighbours. A program can set a file's mtime back, but not its ctime.
std::string stamp_of(const std::string& path, struct stat& file) {
  if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return {};
  struct stat folder{};
  stat((path.substr(0, path.rfind('/') + 1) + ".").c_str(), &folder);
  return text(folder.st_dev, " ", folder.st_ino, " ", file.st_dev, " ", file.st_ino, " ",
              file.st_size, " ", file.st_mtim.tv_sec, ".", file.st_mtim.tv_nsec, " ",
              file.st_ctim.tv_sec, ".", file.st_ctim.tv_nsec);
}

}  // namespace

bool FileStamps::add(const std::filesystem::path& path) {
  const std::time_t now = std::time(nullptr);
  struct stat file{};
  paths_and_stamps_.push_back(path.native());
  if (paths_and_stamps_.emplace_back(stamp_of(path.native(), file)).empty()) return false;
  has_file_ = true;
  has_new_file_ |= now - file.st_ctime <= coarsest_file_time;
  return true;
}

std::vector<std::string> FileStamps::saved() && {
  if (!has_file_ || has_new_file_) return {};
  return std::move(paths_and_stamps_);
}

bool FileStamps::hold(std::span<const std::string> saved) {
  struct stat file{};
  for (; saved.size() >= 2; saved = saved.subspan(2)) {
    if (stamp_of(saved[0], file) != saved[1]) return false;
  }
  return saved.empty();
}

}  // namespace safecu::detail
