// Feeds bytes to the readers of host objects, programs and archives. Run it with tools/fuzz.
#include <cstdint>

#include "image/host_file.hpp"
#include "image/image.hpp"
#include "require.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace safecu::detail;
  const auto input = std::as_bytes(std::span(data, size));
  if (!host_kind(input)) return 0;
  const auto found = find_embedded_images(input);
  if (!found) {
    require(found.error().code() == safecu::Errc::invalid_image);
    return 0;
  }

  require(!found->empty());
  std::size_t total = 0;
  for (const EmbeddedImage& each : *found) {
    require(each.offset < size && !each.label().empty());
    if (!each.bytes) continue;
    require(each.bytes->data() == &input[each.offset]);
    require(holds(input, each.offset, each.bytes->size()));
    total += each.bytes->size();
    const auto image = check_image(*each.bytes);
    if (!image) continue;
    require(image->kind == ImageKind::fatbin || image->kind == ImageKind::cubin);
    const auto code = check_code_for(*image, 90);
    require(code || code.error().code() == safecu::Errc::invalid_image);
  }
  // So the work that follows grows no faster than the file.
  require(total <= size);
  return 0;
}
