#include "image/open_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/fail.hpp"

namespace safecu::detail {
namespace {

Failure system_failure(int error) {
  if (error == ENOENT || error == ENOTDIR) return fail(Errc::not_found, "there is no such file");
  return fail(Errc::io_error, "it cannot be read: ", std::generic_category().message(error));
}

Result<std::size_t> size_of_regular_file(const struct stat& info) {
  if (S_ISDIR(info.st_mode)) return fail(Errc::invalid_image, "it is a folder, not a file");
  if (!S_ISREG(info.st_mode)) {
    return fail(Errc::invalid_image,
                "it is a pipe, socket or device, not a file; save its bytes to a file first");
  }
  return static_cast<std::size_t>(info.st_size);
}

}  // namespace

Result<OpenFile> OpenFile::open(const std::filesystem::path& path) {
  if (path.native().find('\0') != std::string::npos) {
    return fail(Errc::invalid_argument, "the path has a NUL character in it");
  }
  // Merely opening a device or a pipe has effects, so look first, and again at what was opened.
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return system_failure(errno);
  SAFECU_TRY(size_of_regular_file(info));
  OpenFile file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  if (file.descriptor_ < 0 || fstat(file.descriptor_, &info) != 0) return system_failure(errno);
  file.size_ = SAFECU_TRY(size_of_regular_file(info));
  return file;
}

OpenFile::~OpenFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

Result<std::vector<std::byte>> OpenFile::read() const {
  std::vector<std::byte> bytes(size_);
  std::size_t done = 0;
  while (done < size_) {
    const ssize_t count = ::read(descriptor_, bytes.data() + done, size_ - done);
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
