// What an ObjectCode holds.
#pragma once

#include <safecu/compile/object_code.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace safecu::detail {

struct ObjectCodeState {
  std::string name;
  CodeType type = CodeType::cubin;
  std::string code;
  std::vector<SymbolMapping> symbol_mapping;
  std::string log;

  /// Appends `lines`, each of which comes after a line end.
  void add_to_log(std::string_view lines) {
    log += lines.substr(log.empty() && !lines.empty() ? 1 : 0);
  }

  /// Drops any NUL from the end of PTX.
  ObjectCode into_object() &&;
};

}  // namespace safecu::detail
