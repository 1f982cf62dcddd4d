// Turning options into a compiler's command line.
#pragma once

#include <optional>
#include <safecu/compile/architecture.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace safecu::detail {

/// Each `add` appends nothing for an option that is off, unset or empty.
class Flags {
 public:
  void add(std::string_view flag, bool on);
  void add(std::string_view prefix, std::optional<int> value);
  /// The value is written as `yes` or `no`.
  void add(std::string_view prefix, std::optional<bool> value, const char* yes, const char* no);
  void add(std::string_view prefix, const std::vector<std::string>& values);
  void add_value(std::string_view prefix, std::string_view value);

  /// Fails with `invalid_argument` if any has a NUL, where the compiler would stop reading it.
  [[nodiscard]] Result<void> check() const;

  const std::vector<std::string>& all() const { return flags_; }
  /// Valid until the next change.
  std::vector<const char*> pointers() const;

 private:
  std::vector<std::string> flags_;
};

/// Fails with `invalid_argument`, naming `what`, if `value` has a NUL.
[[nodiscard]] Result<void> check_no_nul(std::string_view value, std::string_view what);

/// The name of `architecture`, with the default looked up. Fails if it is malformed.
[[nodiscard]] Result<std::string> architecture_name(const Architecture& architecture);

/// Fails with `invalid_argument` for a name such as "compute_90", which no cubin can be made for.
[[nodiscard]] Result<void> check_real_architecture(std::string_view name);

}  // namespace safecu::detail
