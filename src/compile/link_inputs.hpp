// Choosing what nvJitLink is given, and refusing the inputs that it gets silently wrong.
#pragma once

#include <safecu/compile/object_code.hpp>
#include <span>

#include "image/image.hpp"

namespace safecu::detail {

/// One image of an input.
struct LinkUnit {
  Image image;
  /// The input's name.
  std::string name;
  /// "input 1 (a.cu, a cubin for sm_80)", for messages.
  std::string label;
  /// The cubin or PTX in it that suits the link, if that can be read.
  std::optional<ImageInfo> code;
};

struct LinkInputs {
  /// The first image of each input, in their order, and then the further images that can be linked.
  std::vector<LinkUnit> units;
  /// A line for each image that is left out.
  std::vector<std::string> notes;
};

/// nvJitLink 13.0 reads only the first image of an input, and leaves out a cubin that is not
/// relocatable. Given two definitions of a symbol in PTX or cubins, it prints a line to stderr and
/// keeps the first. It reports success for all three. So this splits the inputs, and fails with
/// `invalid_argument` for the second and `compile_failed` for the third. A cubin for the wrong GPU
/// is `invalid_argument` too; link_thread.hpp says what that avoids. An input's further images
/// never fail: they are left out, with a note.
[[nodiscard]] Result<LinkInputs> check_link_inputs(std::span<const ObjectCode> inputs,
                                                   std::string_view architecture);

/// The symbols that `units` need and do not define. Empty if there are none, or if a unit cannot be
/// read and so may define any.
std::string unresolved_symbols(std::span<const LinkUnit> units);

}  // namespace safecu::detail
