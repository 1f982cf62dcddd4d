// Finding a kernel or variable by the name that a person would write.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <safecu/core/result.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace safecu::detail {

/// The kernels or the variables of one library, by C name, mangled name and C++ name.
class NameIndex {
 public:
  /// `symbols` are the names as the binary has them, and `noun` is what messages call one. The
  /// first `preferred` of them win over the others, and so does the first of two that are equal.
  explicit NameIndex(std::vector<std::string> symbols, const char* noun = "kernel",
                     std::size_t preferred = SIZE_MAX);
  ~NameIndex();

  /// The position in `symbols` of the one that `name` means. Fails with `ambiguous` and the
  /// candidates, or `not_found` and the nearest names; the message is the cause alone.
  [[nodiscard]] Result<std::size_t> find(std::string_view name) const;

  const std::vector<std::string>& symbols() const;

 private:
  struct Tables;
  std::unique_ptr<Tables> tables_;
};

}  // namespace safecu::detail
