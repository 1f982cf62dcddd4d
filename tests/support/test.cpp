#include "support/test.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace test {
namespace {

std::string describe(const safecu::Status* status) {
  if (status == nullptr) return "success";
  return std::string(to_string(status->code())) + ": " + status->message();
}

}  // namespace

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): only main() sets any.
  return text != nullptr ? std::stoull(text) : otherwise;
}

std::string kernel_path(std::string_view file) {
  return SAFECU_TEST_KERNELS_DIR "/" + std::string(file);
}

std::vector<std::byte> kernel_bytes(std::string_view file) {
  std::ifstream in(kernel_path(file), std::ios::binary | std::ios::ate);
  if (!in) stop("cannot read " + kernel_path(file));
  std::vector<std::byte> bytes(static_cast<std::size_t>(in.tellg()));
  in.seekg(0).read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
  return bytes;
}

std::string test_driver_dir() { return SAFECU_TEST_DRIVER_DIR; }

void stop(const std::string& message, Where where) {
  ADD_FAIL_AT(where.file, where.line, message);
  std::abort();
}

void stop(const safecu::Status& status, Where where) { stop(describe(&status), where); }

std::ostream& operator<<(std::ostream& out, const Verdict& verdict) {
  return out << verdict.actual;
}

Verdict contains(std::string_view text, Phrases phrases) {
  const auto present = [&](std::string_view phrase) {
    return text.find(phrase) != std::string_view::npos;
  };
  return {std::ranges::all_of(phrases, present), std::string(text)};
}

Verdict is_failure(const safecu::Status* status, safecu::Errc code, Phrases phrases) {
  return {status != nullptr && status->code() == code && contains(status->message(), phrases),
          describe(status)};
}

Verdict is_success(const safecu::Status* status) {
  return status == nullptr ? Verdict{true, "success"} : Verdict{false, describe(status)};
}

Verdict violated(std::string_view phrase) {
  const std::vector<std::string> violations = driver().take_violations();
  if (violations.empty()) return {false, "no violation"};
  Verdict verdict{true, ""};
  for (const std::string& violation : violations) {
    verdict.holds = verdict.holds && contains(violation, {phrase});
    verdict.actual += "[" + violation + "]";
  }
  return verdict;
}

}  // namespace test
