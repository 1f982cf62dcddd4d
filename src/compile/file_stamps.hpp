// Telling that files have not changed, without reading them.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace safecu::detail {

/// For each of some paths, that no file is there, or the file's inode, size, times and folder.
class FileStamps {
 public:
  /// Call it before the file is read. Returns whether a regular file is there.
  bool add(const std::filesystem::path& path);

  /// What `hold` takes. It is empty if no path has a file, or a file is so new that it could change
  /// again and keep its times.
  std::vector<std::string> saved() &&;
  static bool hold(std::span<const std::string> saved);

 private:
  std::vector<std::string> paths_and_stamps_;
  bool has_file_ = false;
  bool has_new_file_ = false;
};

}  // namespace safecu::detail
