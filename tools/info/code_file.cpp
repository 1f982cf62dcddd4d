#include "code_file.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <system_error>

#include "image/open_file.hpp"
#include "image/parts.hpp"

namespace info {
namespace {

using safecu::Result;
using safecu::detail::ByteView;

/// For a cubin, PTX or a fatbin, or several in a row.
Result<std::vector<EmbeddedImage>> plain_images(ByteView bytes) {
  const auto parts = SAFECU_TRY(safecu::detail::check_image_parts(bytes));
  std::vector<EmbeddedImage> images;
  images.reserve(parts.size());
  for (const auto& part : parts) {
    images.push_back(
        {.member = {}, .offset = part.offset, .bytes = part.image.map([&](auto& image) {
           return bytes.subspan(part.offset, image.input_size);
         })});
  }
  return images;
}

}  // namespace

void CodeFile::Unmap::operator()(void* address) const { munmap(address, size); }

Result<CodeFile> CodeFile::open(const std::filesystem::path& path) {
  using namespace safecu::detail;
  const OpenFile opened = SAFECU_TRY(OpenFile::open(path));
  if (opened.size() == 0) return bad_image("it is empty");
  void* address = mmap(nullptr, opened.size(), PROT_READ, MAP_PRIVATE, opened.descriptor(), 0);
  if (address == MAP_FAILED) {
    return fail(safecu::Errc::io_error,
                "it cannot be mapped: ", std::generic_category().message(errno));
  }
  CodeFile file;
  file.mapping_ = {address, Unmap{opened.size()}};
  const ByteView bytes(static_cast<const std::byte*>(address), opened.size());
  file.images_ = SAFECU_TRY(host_kind(bytes) ? find_embedded_images(bytes) : plain_images(bytes));
  return file;
}

}  // namespace info
