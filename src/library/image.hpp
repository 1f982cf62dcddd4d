// Checking code images before the driver sees them: it takes no size, and reads past the end of a
// cubin or fatbin that was cut short.
#pragma once

#include <cstddef>
#include <filesystem>
#include <safecu/core/result.hpp>
#include <span>
#include <string>
#include <vector>

namespace safecu::detail {

/// The largest image that is read or loaded.
inline constexpr std::size_t max_image_bytes = std::size_t{2} << 30;

enum class ImageKind { cubin, ptx, fatbin };

/// An image that is safe to hand to the driver.
struct Image {
  ImageKind kind = ImageKind::cubin;
  /// An aligned copy. PTX is turned into ASCII that ends in a NUL. A fatbin gains a NUL too, which
  /// ends any PTX in it that lacks its own.
  std::vector<std::byte> bytes;
  /// What it was built for: "a cubin for sm_80", "PTX 9.0 for sm_75", "a fatbin with ...".
  std::string description;
};

/// Fails with `invalid_image`, saying what the bytes are instead, or `out_of_range` past the size
/// limit. The message is the cause alone, for the caller to put its action in front of.
[[nodiscard]] Result<Image> check_image(std::span<const std::byte> bytes);

/// The whole of a file of at most `max_image_bytes`. Messages are as for `check_image`.
[[nodiscard]] Result<std::vector<std::byte>> read_image_file(const std::filesystem::path& path);

}  // namespace safecu::detail
