// What every test file needs. See also raw.hpp, latch.hpp, child.hpp and allocations.hpp.
//
// Put a file's cases in TEST_SUITE("<its layer>"). After each case, safecu::collect() is called,
// and on the test driver the case fails if it left a violation or a driver object behind. So call
// Device::set_current(), which keeps its context, on a thread that ends within the case.
#pragma once

#include <doctest/doctest.h>

#include <cstddef>
#include <ostream>
#include <safecu/core/result.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "test_driver/controls.hpp"

/// Ends the test case, which is reported as skipped.
#define SKIP(reason) return ::test::mark_skipped(reason)

#define SKIP_UNLESS(condition, reason) \
  if (!(condition)) SKIP(reason)

#define GPU_ONLY() SKIP_UNLESS(!::test::simulated(), "needs a GPU")
#define SIMULATED_ONLY() SKIP_UNLESS(::test::simulated(), "needs the test driver")

namespace test {

using test_driver::Object;

void mark_skipped(std::string_view reason);

/// Spares this case the check for leaked driver objects, for tests of deliberate leaks.
void allow_leaks();

/// Whether this process runs on the test driver.
bool simulated();

/// The test driver's controls. Fails the test on the real driver.
test_driver::Controls& driver();

/// The number in an environment variable.
std::uint64_t setting(const char* name, std::uint64_t otherwise);

/// The path of a built kernel file, such as "basic.fatbin". kernels/meson.build lists them.
std::string kernel_path(std::string_view file);

/// The contents of that file.
std::vector<std::byte> kernel_bytes(std::string_view file);

/// The folder that holds the test driver's libcuda.so.1.
std::string test_driver_dir();

/// The caller's place in the source, as a default argument.
struct Where {
  explicit Where(const char* in = __builtin_FILE(), int at = __builtin_LINE())
      : file(in), line(at) {}
  const char* file;
  int line;
};

/// Fails the test case and leaves it.
[[noreturn]] void stop(const std::string& message, Where where = Where());
[[noreturn]] void stop(const safecu::Status& status, Where where);

/// The value of `result`. Without one, the test case fails with the message and ends; on a thread
/// of the test's own, that ends the process.
template <class T>
T must(safecu::Result<T> result, Where where = Where()) {
  if (!result) stop(result.error(), where);
  return safecu::detail::take(std::move(result));
}

/// What a cast of a wrong number gives.
template <class Enum>
Enum not_an_enumerator() {
  return static_cast<Enum>(99);
}

/// A condition for CHECK that says what happened instead.
struct Verdict {
  bool holds;
  std::string actual;
  explicit operator bool() const { return holds; }
};

std::ostream& operator<<(std::ostream& out, const Verdict& verdict);

using Phrases = std::initializer_list<std::string_view>;

/// Whether `text` has all of `phrases` in it.
Verdict contains(std::string_view text, Phrases phrases);

Verdict is_failure(const safecu::Status* status, safecu::Errc code, Phrases phrases);

/// `CHECK(fails_with(result, Errc::out_of_range, "index 4", "axpy"))`: the code, and any phrases
/// that the message must have.
template <class T, class... Text>
Verdict fails_with(const safecu::Result<T>& result, safecu::Errc code, const Text&... phrases) {
  return is_failure(result ? nullptr : &result.error(), code, {phrases...});
}

Verdict is_success(const safecu::Status* status);

/// `CHECK(succeeds(result))` goes on after a failure, so it suits other threads.
template <class T>
Verdict succeeds(const safecu::Result<T>& result) {
  return is_success(result ? nullptr : &result.error());
}

/// Takes the test driver's violations; holds if there are some, and each has `phrase` in it.
Verdict violated(std::string_view phrase);

/// Counts driver calls from now on: all of them, or those of one entry point such as "cuMemAlloc".
class CallCounter {
 public:
  explicit CallCounter(std::string_view name = "") : name_(name), start_(driver().calls(name)) {}
  std::uint64_t count() const { return driver().calls(name_) - start_; }

 private:
  std::string_view name_;
  std::uint64_t start_;
};

}  // namespace test

template <>
struct doctest::StringMaker<safecu::Errc> {
  static String convert(safecu::Errc code) { return std::string(to_string(code)).c_str(); }
};
