// The checks that SAFECU_DEBUG switches on.
#pragma once

#include "core/fail.hpp"

namespace safecu::detail {

struct DebugModes {
  bool races = false;
  bool sync = false;
  bool types = false;

  /// Whether something is to be done around each operation on a stream.
  bool watches_streams() const { return races || sync; }
};

extern constinit DebugModes chosen_debug_modes;

/// They are fixed once the driver is open, as it is wherever a handle exists.
inline const DebugModes& debug_modes() { return chosen_debug_modes; }

/// Sets them from the environment. A mode that is misspelt fails, as it would check nothing.
[[nodiscard]] Result<void> read_debug_modes();

}  // namespace safecu::detail
