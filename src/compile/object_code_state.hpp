// What an ObjectCode holds.
#pragma once

#include <safecu/compile/object_code.hpp>
#include <string>
#include <vector>

namespace safecu::detail {

struct ObjectCodeState {
  std::string name;
  CodeType type = CodeType::cubin;
  /// A string, for the NUL after its end, which nvJitLink expects of PTX.
  std::string code;
  std::vector<SymbolMapping> symbol_mapping;
  std::string log;
  /// For a fatbin: whether it holds LTO-IR, and whether it holds nothing else.
  bool has_ltoir = false;
  bool only_ltoir = false;

  /// Drops any NUL from the end of PTX.
  ObjectCode into_object() &&;

  static const ObjectCodeState& of(const ObjectCode& object) { return *object.state_; }
};

}  // namespace safecu::detail
