// Choosing what nvJitLink is given, and refusing the inputs that it gets silently wrong.
#pragma once

#include <safecu/compile/object_code.hpp>
#include <span>

#include "compile/link_unit.hpp"

namespace safecu::detail {

struct LinkRequest {
  std::vector<ObjectCode> inputs;
  std::string architecture;
  /// Symbols to take from archives even if no input refers to them.
  std::vector<std::string> required;
};

/// What to do with the images that follow the first in an input of several in a row.
enum class FurtherImages { link, leave_out };

struct LinkInputs {
  /// The first image of each input and the code of host objects, then the further images that can
  /// be linked, then the members of archives.
  std::vector<LinkUnit> units;
  bool has_further_images = false;
  /// A line for each image that is left out, unless it is a member that nothing needs.
  std::vector<std::string> notes;
};

/// nvJitLink 13.0 reads only the first image of an input, and leaves out a cubin that is not
/// relocatable. Given two definitions of a symbol in PTX or cubins, it prints a line to stderr and
/// keeps the first. It reports success for all three. So this splits the inputs, and fails with
/// `invalid_argument` for the second and `compile_failed` for the third. A cubin for the wrong GPU
/// is `invalid_argument` too; link_thread.hpp says what that avoids. An input's further images
/// never fail: they are left out, with a note.
///
/// nvJitLink is given the fatbins of a host object or an archive, and never the file.
[[nodiscard]] Result<LinkInputs> check_link_inputs(const LinkRequest& request,
                                                   FurtherImages further);

/// The symbols that `units` need and do not define, once each. Empty if a unit cannot be read, and
/// so may define any.
std::vector<ImageSymbol> unresolved_symbols(std::span<const LinkUnit> units);

}  // namespace safecu::detail
