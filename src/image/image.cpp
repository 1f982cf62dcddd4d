#include "image/image.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "core/fail.hpp"
#include "image/formats.hpp"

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
    {"!<arch>\n", "it is a static library; build the kernels with nvcc -fatbin, -cubin or -ptx"},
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

Failure system_failure(int error) {
  if (error == ENOENT || error == ENOTDIR) return fail(Errc::not_found, "there is no such file");
  return fail(Errc::io_error, "it cannot be read: ", std::generic_category().message(error));
}

Result<std::size_t> size_of_regular_file(const struct stat& info) {
  if (S_ISDIR(info.st_mode)) return fail(Errc::invalid_image, "it is a folder, not a file");
  if (!S_ISREG(info.st_mode)) {
    return fail(Errc::invalid_image,
                "it is a pipe, socket or device, not a file; read it yourself and pass the bytes");
  }
  const auto size = static_cast<std::size_t>(info.st_size);
  if (size > max_image_bytes) return too_large(size);
  return size;
}

struct OpenFile {
  int descriptor;
  ~OpenFile() {
    if (descriptor >= 0) close(descriptor);
  }
};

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

std::optional<ImageInfo> code_for(const Image& image, int architecture) {
  if (image.kind == ImageKind::fatbin) return read_fatbin_entry(image.bytes, architecture);
  if (image.only_ltoir || !image.architectures[0].runs_on(architecture)) return std::nullopt;
  return static_cast<const ImageInfo&>(image);
}

Result<std::vector<std::byte>> read_image_file(const std::filesystem::path& path) {
  if (path.native().find('\0') != std::string::npos) {
    return fail(Errc::invalid_argument, "the path has a NUL character in it");
  }
  // Merely opening a device or a pipe has effects, so look first, and again at what was opened.
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return system_failure(errno);
  SAFECU_TRY(size_of_regular_file(info));
  const OpenFile file{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)};
  if (file.descriptor < 0 || fstat(file.descriptor, &info) != 0) return system_failure(errno);
  const std::size_t size = SAFECU_TRY(size_of_regular_file(info));

  std::vector<std::byte> bytes(size);
  std::size_t done = 0;
  while (done < size) {
    const ssize_t count = ::read(file.descriptor, bytes.data() + done, size - done);
    if (count == 0) break;
    if (count > 0) {
      done += static_cast<std::size_t>(count);
    } else if (errno != EINTR) {
      return system_failure(errno);
    }
  }
  bytes.resize(done);
  return bytes;
}

}  // namespace safecu::detail
