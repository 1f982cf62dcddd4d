/// \file
/// What a failed call returns.
#pragma once

#include <cuda.h>

#include <concepts>
#include <iosfwd>
#include <safecu/core/macros.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace safecu {

/// The kind of a failure. Later releases may add kinds.
enum class Errc {
  invalid_argument = 1,  ///< A value that the call cannot take.
  out_of_range,          ///< An index, size or count beyond its limit.
  not_found,             ///< No such kernel, symbol, file, node, allocation or context.
  ambiguous,             ///< A name that fits several kernels.
  argument_mismatch,     ///< Kernel arguments that do not fit the kernel's parameters.
  expired,               ///< The library behind a view is gone, or the owner was moved from.
  invalid_state,         ///< A call that cannot be made now, or on this thread.
  out_of_memory,         ///< Device or pinned memory ran out.
  not_supported,         ///< The driver, the device or safecu lacks the feature.
  no_driver,             ///< No usable CUDA driver.
  no_device,             ///< A driver, but no GPU.
  no_compiler,           ///< No usable NVRTC or nvJitLink.
  invalid_image,         ///< Not a cubin, PTX or fatbin that this device can run.
  compile_failed,        ///< Compiling or linking failed; the message holds the log.
  io_error,              ///< A file could not be read or written.
  capture_invalidated,   ///< The driver gave up on a stream capture.
  update_refused,        ///< An executable graph cannot take this change.
  callback_failed,       ///< A user's callable threw.
  context_lost,          ///< A kernel faulted, and every later call on its context fails.
  driver_error,          ///< Any other failure of the driver; see `Status::driver_code()`.
  raw_call_failed,       ///< A call of another library, such as cuBLAS, failed; see `check`.
};

/// The enumerator's name, such as "not_found".
SAFECU_API std::string_view to_string(Errc code) noexcept;

/// A line of the user's code.
struct SourceLine {
  std::string file;  ///< As the compiler was given it.
  int line = 0;      ///< Counted from 1.
};

class Status;

namespace detail {
/// `status` with one more line in its trace. Its copies stay as they are.
inline Status passing(Status status, const char* file, int line);
}  // namespace detail

/// A failure: its kind, the driver's code and a message for people. Copies are cheap.
class SAFECU_API Status {
 public:
  /// Makes a failure, for user code that returns `Result` too.
  Status(Errc code, std::string message, CUresult driver_code = CUDA_SUCCESS);

  /// Shares the details.
  Status(const Status& other) noexcept : details_(share(other.details_)) {}
  /// Leaves the source saying `expired`.
  Status(Status&& other) noexcept : details_(std::exchange(other.details_, nullptr)) {}
  /// Copies or moves.
  Status& operator=(Status other) noexcept {
    std::swap(details_, other.details_);
    return *this;
  }
  ~Status() {
    if (details_ != nullptr) release(details_);
  }

  /// The kind of failure, for programs to act on.
  Errc code() const noexcept;

  /// What the driver returned, or `CUDA_SUCCESS` where safecu itself refused.
  CUresult driver_code() const noexcept;

  /// The action, the object and the numbers. The wording may change between releases.
  const std::string& message() const noexcept;

  /// Each `SAFECU_TRY` and `unwrap` that it has passed in the user's code, the innermost first.
  std::span<const SourceLine> trace() const& noexcept SAFECU_LIFETIMEBOUND;
  /// The trace of a temporary could dangle.
  void trace() const&& = delete;

 private:
  friend Status detail::passing(Status status, const char* file, int line);

  // One pointer that never has its address taken, so that a Result<int> can live in registers.
  struct Details;
  static Details* share(Details* details) noexcept;
  static void release(Details* details) noexcept;
  [[gnu::cold]] static Details* add_line(Details* details, const char* file, int line);
  const Details& details() const noexcept;

  Details* details_;
};

/// The message, and then one line such as "  at model.cpp:42" for each line of the trace.
SAFECU_API std::string to_string(const Status& status);

/// Prints `to_string(status)`. It is a template, so that a program's own operator comes first.
template <class Traits, std::same_as<Status> S>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                             const S& status) {
  return out << to_string(status);
}

inline Status detail::passing(Status status, const char* file, int line) {
  status.details_ = Status::add_line(status.details_, file, line);
  return status;
}

}  // namespace safecu
