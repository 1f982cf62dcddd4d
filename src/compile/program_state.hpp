// What a Program has checked and will give to NVRTC.
#pragma once

#include <safecu/compile/program.hpp>

#include "compile/compilers.hpp"
#include "compile/flags.hpp"

namespace safecu::detail {

struct ProgramState {
  const Nvrtc* nvrtc = nullptr;
  std::string name;
  std::string source;
  std::vector<ProgramHeader> headers;
  std::string architecture;
  Flags flags;
  /// Lines that follow the log, each after a line end.
  std::string notes;
};

}  // namespace safecu::detail
