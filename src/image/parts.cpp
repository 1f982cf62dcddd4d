#include "image/parts.hpp"

#include "image/formats.hpp"

namespace safecu::detail {

std::string ImagePart::label() const { return text("the part at byte ", offset); }

Result<std::vector<ImagePart>> check_image_parts(ByteView bytes) {
  constexpr std::string_view padding("\0 \t\r\n", 5);
  std::vector<ImagePart> parts;
  std::size_t offset = 0;
  do {
    const ByteView rest = bytes.subspan(offset);
    Result<Image> image = check_image(rest);
    if (!image && parts.empty()) return Failure(image.error());
    // A fatbin's header says where the next part starts, even if its entries are damaged.
    const std::size_t size = image ? image->input_size : fatbin_size(rest).value_or(rest.size());
    if (!image) image = fail_in(image.error(), size, " bytes cannot be used");
    parts.push_back({offset, std::move(image)});
    offset = as_text(bytes).find_first_not_of(padding, offset + size);
  } while (offset != std::string_view::npos);
  return parts;
}

}  // namespace safecu::detail
