// What an ObjectCode holds.
#pragma once

#include <safecu/compile/object_code.hpp>
#include <string>
#include <vector>

namespace safecu::detail {

struct ObjectCodeState {
  std::string name;
  CodeType type = CodeType::cubin;
  std::string code;
  std::vector<SymbolMapping> symbol_mapping;
  std::string log;

  /// Drops any NUL from the end of PTX.
  ObjectCode into_object() &&;
};

}  // namespace safecu::detail
