// Feeds bytes to the image check. Run it with tools/fuzz.
#include <algorithm>
#include <cstdint>

#include "image/parts.hpp"
#include "require.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace safecu::detail;
  const auto input = std::as_bytes(std::span(data, size));
  const auto image = check_image(input);
  if (!image) {
    require(image.error().code() == safecu::Errc::invalid_image);
    require(!image.error().message().empty());
    return 0;
  }

  const std::span<const std::byte> output = image->bytes;
  if (image->kind == ImageKind::ptx) {
    require(output.back() == std::byte{0});
    require(std::ranges::all_of(output.first(output.size() - 1), [](std::byte byte) {
      const int letter = std::to_integer<int>(byte);
      return letter == '\n' || letter == '\t' || (letter >= ' ' && letter <= '~');
    }));
  } else {
    const std::size_t own = image->input_size;
    require(own <= size && std::ranges::equal(output.first(own), input.first(own)));
    require(image->contents().size() - own <= 1);
  }
  const auto parts = check_image_parts(input);
  require(parts.has_value());
  for (const ImagePart& part : *parts) {
    const auto code = part.image ? code_for(*part.image, 90) : std::nullopt;
    require(!code || code->kind == ImageKind::cubin || code->kind == ImageKind::ptx);
  }

  // What the driver is given passes the check itself, and means the same.
  const auto again = check_image(output);
  require(again && again->kind == image->kind && again->description == image->description);
  require(image->kind != ImageKind::ptx || again->bytes == image->bytes);
  return 0;
}
