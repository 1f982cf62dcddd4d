// Opening a file of code, and naming what is there instead.
#pragma once

#include <cstddef>
#include <filesystem>
#include <safecu/core/result.hpp>
#include <utility>
#include <vector>

namespace safecu::detail {

/// A regular file that is open for reading. Messages are the cause alone, without the path.
class OpenFile {
 public:
  /// Fails with `not_found`, `io_error`, or `invalid_image` for a folder, a pipe or a device.
  [[nodiscard]] static Result<OpenFile> open(const std::filesystem::path& path);

  OpenFile(OpenFile&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), size_(other.size_) {}
  OpenFile& operator=(OpenFile&&) = delete;
  ~OpenFile();

  int descriptor() const { return descriptor_; }
  std::size_t size() const { return size_; }

  /// The next `size()` bytes, or fewer if the file has shrunk.
  [[nodiscard]] Result<std::vector<std::byte>> read() const;

 private:
  explicit OpenFile(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
  std::size_t size_ = 0;
};

}  // namespace safecu::detail
