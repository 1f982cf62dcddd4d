// Finding a kernel by the name that a person would write.
#pragma once

#include <cstddef>
#include <memory>
#include <safecu/core/result.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace safecu::detail {

/// The kernels of one library, by C name, mangled name and C++ name.
class NameIndex {
 public:
  /// `symbols` are the names as the binary has them.
  explicit NameIndex(std::vector<std::string> symbols);
  ~NameIndex();

  /// The position in `symbols` of the one kernel that `name` means. Fails with `ambiguous` and the
  /// candidates, or `not_found` and the nearest names; the message is the cause alone.
  [[nodiscard]] Result<std::size_t> find(std::string_view name) const;

 private:
  struct Tables;
  std::unique_ptr<Tables> tables_;
};

}  // namespace safecu::detail
