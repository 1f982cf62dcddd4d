#include "debug/modes.hpp"

#include <algorithm>
#include <cstdlib>

namespace safecu::detail {

constinit DebugModes chosen_debug_modes;

Result<void> read_debug_modes() {
  const char* setting = std::getenv("SAFECU_DEBUG");  // NOLINT(concurrency-mt-unsafe)
  DebugModes modes;
  for (std::string_view rest = setting != nullptr ? setting : ""; !rest.empty();) {
    const std::string_view mode = rest.substr(0, rest.find_first_of(", \t\r\n"));
    rest.remove_prefix(std::min(mode.size() + 1, rest.size()));
    if (mode == "races") {
      modes.races = true;
    } else if (mode == "sync") {
      modes.sync = true;
    } else if (mode == "types") {
      modes.types = true;
    } else if (!mode.empty()) {
      return fail(Errc::invalid_argument, "SAFECU_DEBUG names the mode \"", mode,
                  "\"; the modes are races, sync and types, with commas between them");
    }
  }
  chosen_debug_modes = modes;
  return {};
}

}  // namespace safecu::detail
