#include "image/image.hpp"

#include <array>

#include "core/fail.hpp"
#include "image/archive.hpp"
#include "image/formats.hpp"
#include "image/open_file.hpp"

namespace safecu::detail {
namespace {

using namespace std::string_view_literals;

struct ForeignFormat {
  std::string_view magic;
  std::string_view cause;
};

constexpr std::array foreign_formats = std::to_array<ForeignFormat>({
    {"BC\xc0\xde", "it is LLVM bitcode; compile it to PTX first"},
    {"\xde\xc0\x17\x0b", "it is LLVM bitcode; compile it to PTX first"},
    {"\xb1\x43\x62\x46", "it is the runtime's wrapper of a fatbin; pass the data it points to"},
    {archive_magic, "it is a static library; give it to a Linker, and load the result"},
    {thin_archive_magic, "it is a thin archive; give its members' files to a Linker"},
    {"MZ\x90\0"sv, "it is a Windows program; build the kernels with nvcc -fatbin, -cubin or -ptx"},
    {"\x64\x86", "it is a Windows host object; build it with nvcc -fatbin, -cubin or -ptx"},
    {"\x03\x02\x23\x07", "it is SPIR-V, which CUDA cannot run"},
    {"\x1f\x8b", "it is compressed with gzip; unpack it first"},
    {"\x28\xb5\x2f\xfd", "it is compressed with zstd; unpack it first"},
    {"\xfd\x37\x7a\x58\x5a", "it is compressed with xz; unpack it first"},
    {"BZh", "it is compressed with bzip2; unpack it first"},
    {"PK\x03\x04", "it is a zip archive; unpack it first"},
});

Failure too_large(std::uint64_t size) {
  return fail(Errc::out_of_range, "it is ", size, " bytes, and the limit for an image is ",
              max_image_bytes, " (", max_image_bytes >> 30, " GiB)");
}

/// `size` bytes: those of `bytes`, and zeros past their end.
std::vector<std::byte> padded_copy(ByteView bytes, std::size_t size) {
  std::vector<std::byte> copy(size);
  std::memcpy(copy.data(), bytes.data(), std::min(size, bytes.size()));
  return copy;
}

/// Checks a cubin or fatbin, and copies it with `extra` zeros after it.
Result<Image> read_binary(ByteView bytes, Result<ImageInfo> (*check)(ByteView), std::size_t extra) {
  ImageInfo info = SAFECU_TRY(check(bytes));
  const std::size_t size = info.input_size;
  // Where it lacks its last byte, the next image may start in that byte's place.
  const std::string_view from_last = as_text(bytes).substr(size - 1);
  if (from_last.starts_with(elf_magic) || from_last.starts_with(fatbin_magic)) {
    SAFECU_TRY(check(bytes.first(size - 1)));
    --info.input_size;
  }
  info.input_size = std::min(info.input_size, bytes.size());
  std::vector<std::byte> copy = padded_copy(bytes.first(info.input_size), size + extra);
  return Image{std::move(info), std::move(copy)};
}

Image read_ltoir(ByteView bytes) {
  Image image;
  image.kind = ImageKind::ltoir;
  image.has_ltoir = image.only_ltoir = true;
  image.input_size = bytes.size();
  image.description = "LTO-IR";
  image.bytes.assign(bytes.begin(), bytes.end());
  return image;
}

/// True also for the first bytes of `magic` alone, so that those count as an image cut short.
bool begins_as(ByteView bytes, std::string_view magic) {
  return as_text(bytes).starts_with(magic) || magic.starts_with(as_text(bytes));
}

}  // namespace

Result<Image> check_image(ByteView bytes) {
  if (bytes.empty()) return fail(Errc::invalid_image, "it is empty");
  if (bytes.size() > max_image_bytes) return too_large(bytes.size());

  if (begins_as(bytes, elf_magic)) return read_binary(bytes, check_cubin, 0);
  if (begins_as(bytes, fatbin_magic)) return read_binary(bytes, check_fatbin, 1);
  if (as_text(bytes).starts_with(ltoir_magic)) return read_ltoir(bytes);
  for (const ForeignFormat& format : foreign_formats) {
    if (as_text(bytes).starts_with(format.magic)) return fail(Errc::invalid_image, format.cause);
  }
  PtxText ptx = SAFECU_TRY(check_ptx(bytes));
  ptx.info.input_size = bytes.size();
  return Image{std::move(ptx.info),
               padded_copy(std::as_bytes(std::span(ptx.text)), ptx.text.size() + 1)};
}

Result<void> check_loadable(const ImageInfo& image) {
  if (!image.only_ltoir) return {};
  return bad_image("it is ", image.description,
                   image.kind == ImageKind::ltoir ? " (or OptiX IR)" : " and nothing else",
                   "; link LTO-IR into a cubin first, with Linker");
}

Result<std::optional<ImageInfo>> check_code_for(const Image& image, int architecture) {
  if (image.kind == ImageKind::fatbin) return read_fatbin_entry(image.bytes, architecture);
  if (image.only_ltoir || !image.architectures[0].runs_on(architecture)) return std::nullopt;
  return static_cast<const ImageInfo&>(image);
}

std::optional<ImageInfo> code_for(const Image& image, int architecture) {
  return check_code_for(image, architecture).value_or(std::nullopt);
}

Result<std::vector<std::byte>> read_image_file(const std::filesystem::path& path) {
  const OpenFile file = SAFECU_TRY(OpenFile::open(path));
  if (file.size() > max_image_bytes) return too_large(file.size());
  return file.read();
}

}  // namespace safecu::detail
