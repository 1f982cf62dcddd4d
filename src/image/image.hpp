// Checking code images before the driver sees them: it takes no size, and reads past the end of a
// cubin or fatbin that was cut short.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <safecu/core/result.hpp>
#include <span>
#include <string>
#include <vector>

#include "image/info.hpp"

namespace safecu::detail {

/// The largest image that is read or loaded.
inline constexpr std::size_t max_image_bytes = std::size_t{2} << 30;

/// An image that is safe to hand to the driver or the linker.
struct Image : ImageInfo {
  /// An aligned copy, with its last zero byte even if the input lacked that. PTX is turned into
  /// ASCII that ends in a NUL. A fatbin gains a NUL too, which ends any PTX in it that lacks its
  /// own.
  std::vector<std::byte> bytes;

  /// `bytes` without the NUL that was added to PTX or a fatbin.
  std::span<const std::byte> contents() const {
    const bool has_nul = kind == ImageKind::ptx || kind == ImageKind::fatbin;
    return std::span(bytes).first(bytes.size() - (has_nul ? 1 : 0));
  }
};

/// Checks the image at the start of `bytes`, which may be LTO-IR. Fails with `invalid_image`,
/// saying what the bytes are instead, or `out_of_range` past the size limit. The message is the
/// cause alone, for the caller to put its action in front of.
[[nodiscard]] Result<Image> check_image(std::span<const std::byte> bytes);

/// Fails with `invalid_image` for an image that only a linker can use.
[[nodiscard]] Result<void> check_loadable(const ImageInfo& image);

/// The cubin or PTX that runs on the architecture with this number: `image` itself, or an entry of
/// a fatbin. Nothing if there is none, or if it cannot be read.
std::optional<ImageInfo> code_for(const Image& image, int architecture);

/// The same, but an entry that turns out to be damaged once it is unpacked is `invalid_image`.
[[nodiscard]] Result<std::optional<ImageInfo>> check_code_for(const Image& image, int architecture);

/// The whole of a file of at most `max_image_bytes`. Messages are as for `check_image`.
[[nodiscard]] Result<std::vector<std::byte>> read_image_file(const std::filesystem::path& path);

}  // namespace safecu::detail
