// A file of any kind that holds device code.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "image/host_file.hpp"

namespace info {

using safecu::detail::EmbeddedImage;

/// The file is mapped, so it may have any size, and only the parts in use take memory.
class CodeFile {
 public:
  /// Fails if it holds no image. The message is the cause alone.
  [[nodiscard]] static safecu::Result<CodeFile> open(const std::filesystem::path& path);

  /// At least one, in the file's order. They are views of the file, valid while this lives.
  const std::vector<EmbeddedImage>& images() const { return images_; }

 private:
  struct Unmap {
    std::size_t size;
    void operator()(void* address) const;
  };

  std::unique_ptr<void, Unmap> mapping_;
  std::vector<EmbeddedImage> images_;
};

}  // namespace info
