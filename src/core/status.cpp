#include <array>
#include <atomic>
#include <charconv>
#include <safecu/core/status.hpp>
#include <vector>

#include "core/fail.hpp"

namespace safecu {

struct Status::Details {
  Errc code;
  CUresult driver_code;
  std::string message;
  std::vector<SourceLine> trace{};
  std::atomic<std::size_t> copies{1};
};

Status::Status(Errc code, std::string message, CUresult driver_code)
    : details_(new Details{code, driver_code, std::move(message)}) {}

Status::Details* Status::share(Details* details) noexcept {
  if (details != nullptr) details->copies.fetch_add(1, std::memory_order_relaxed);
  return details;
}

void Status::release(Details* details) noexcept {
  if (details->copies.fetch_sub(1, std::memory_order_acq_rel) == 1) delete details;
}

Status::Details* Status::add_line(Details* details, const char* file, int line) {
  if (details == nullptr) return nullptr;
  SourceLine added{file, line};
  if (details->copies.load(std::memory_order_acquire) == 1) {
    details->trace.push_back(std::move(added));
    return details;
  }
  std::vector<SourceLine> trace = details->trace;
  trace.push_back(std::move(added));
  auto* own = new Details{details->code, details->driver_code, details->message, std::move(trace)};
  release(details);
  return own;
}

const Status::Details& Status::details() const noexcept {
  if (details_ != nullptr) return *details_;
  static const Details moved_from{Errc::expired, CUDA_SUCCESS, "moved from"};
  return moved_from;
}

Errc Status::code() const noexcept { return details().code; }
// NOLINTNEXTLINE(clang-analyzer-core.uninitialized.UndefReturn): it misreads `new Details{...}`.
CUresult Status::driver_code() const noexcept { return details().driver_code; }
const std::string& Status::message() const noexcept { return details().message; }

std::span<const SourceLine> Status::trace() const& noexcept { return details().trace; }

std::string to_string(const Status& status) {
  std::string all = status.message();
  for (const SourceLine& at : status.trace()) all += detail::text("\n  at ", at.file, ":", at.line);
  return all;
}

std::string_view to_string(Errc code) noexcept {
  static constexpr auto names = std::to_array<std::string_view>(
      {"invalid_argument",  "out_of_range",    "not_found",     "ambiguous",
       "argument_mismatch", "expired",         "invalid_state", "out_of_memory",
       "not_supported",     "no_driver",       "no_device",     "no_compiler",
       "invalid_image",     "compile_failed",  "io_error",      "capture_invalidated",
       "update_refused",    "callback_failed", "context_lost",  "driver_error",
       "raw_call_failed"});
  static_assert(names.size() == static_cast<std::size_t>(Errc::raw_call_failed));
  const auto index = static_cast<std::size_t>(code) - 1;
  return index < names.size() ? names[index] : "unknown";
}

namespace detail {

void Piece::append_to(std::string& out) const {
  switch (kind_) {
    case Kind::text:
      out += text_;
      break;
    case Kind::signed_number:
      out += std::to_string(static_cast<std::int64_t>(number_));
      break;
    case Kind::unsigned_number:
      out += std::to_string(number_);
      break;
    case Kind::made:
      out += make_(reinterpret_cast<const void*>(number_));
      break;
    case Kind::address: {
      std::array<char, 16> digits{};
      out.append("0x").append(digits.data(),
                              std::to_chars(digits.begin(), digits.end(), number_, 16).ptr);
      break;
    }
  }
}

std::string join(Pieces pieces) {
  std::string out;
  for (const Piece& piece : pieces) piece.append_to(out);
  return out;
}

}  // namespace detail
}  // namespace safecu
