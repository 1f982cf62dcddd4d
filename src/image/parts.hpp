// Input that holds several images in a row, as a program's .nv_fatbin section does. The driver and
// nvJitLink read only the first.
#pragma once

#include "image/image.hpp"

namespace safecu::detail {

/// One image of the input, or the reason why some of its bytes are none.
struct ImagePart {
  std::size_t offset = 0;
  Result<Image> image;

  /// "the part at byte 4096", for messages.
  std::string label() const;
};

/// Splits `bytes`, and skips the padding between images. Only the first part must be an image: it
/// fails as `check_image` does.
[[nodiscard]] Result<std::vector<ImagePart>> check_image_parts(std::span<const std::byte> bytes);

}  // namespace safecu::detail
