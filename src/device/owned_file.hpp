// File descriptors.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "core/fail.hpp"

namespace safecu::detail {

/// An `io_error` for the system call that has just failed.
[[nodiscard, gnu::cold]] inline Failure errno_failure(const char* action) {
  const int error = errno;
  return fail(Errc::io_error, action, ": ", std::generic_category().message(error),
              error == EMFILE ? " (raise the limit with ulimit -n)" : "");
}

class OwnedFile {
 public:
  OwnedFile() = default;
  /// Takes `fd` over, and keeps it from the programs that this process starts.
  explicit OwnedFile(int fd) : fd_(fd) { fcntl(fd_, F_SETFD, FD_CLOEXEC); }
  OwnedFile(OwnedFile&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  OwnedFile& operator=(OwnedFile&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~OwnedFile() {
    if (fd_ >= 0) close(fd_);
  }

  [[nodiscard]] static Result<OwnedFile> duplicate(int fd) {
    const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) return errno_failure("duplicating a file descriptor");
    return OwnedFile(copy);
  }

  int fd() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

}  // namespace safecu::detail
