// Checking arguments against a kernel's parameters.
#pragma once

#include <safecu/detail/address_bounds.hpp>
#include <span>

#include "launch/kernel_state.hpp"

namespace safecu::detail {

/// Fills in the specs and types of a layout whose `params` have been read. `proven` are the types
/// that the kernel's name shows.
void describe_parameters(std::vector<ArgType> proven, bool strict, Layout& layout);

/// For an argument that `ParamSpec::takes` has refused. Only a span can still pass.
[[nodiscard, gnu::cold]] Result<void> check_untaken(const Layout& layout, std::size_t index,
                                                    const Arg& arg);
[[nodiscard, gnu::cold]] Failure wrong_count(const Layout& layout, std::size_t count);

inline Resource* resource_of(const Arg& arg) { return static_cast<Resource*>(arg.resource); }

/// ` (buffer "weights")`, or nothing unless it is a buffer with a name.
std::string name_of(const Arg& arg);

/// The state of an array, a texture object or a surface object, or `expired`.
[[nodiscard]] Result<Resource*> opaque_state_of(const Reached& handle);
/// Fails unless work in `context` can use such a handle.
[[nodiscard]] Result<void> check_opaque_reach(const Reached& handle, const Context& context);

/// Fails unless a kernel in `context` and `graph` can reach what argument `index` points to, and
/// what its `uses` names.
[[nodiscard]] Result<void> check_reach(const Arg& arg, std::size_t index, const Context& context,
                                       std::uint64_t graph);

/// Whether `arg`, at `offset` in the argument block, may point into a buffer without being one.
[[gnu::always_inline]] inline bool may_hide(const Arg& arg, std::size_t offset) {
  constexpr std::size_t quick_to_read = 16;
  return (arg.extent == 0 &&
          (arg.size > quick_to_read || has_likely_address(arg.data, arg.size, offset)));
}

/// Checks the size and type of one argument.
[[nodiscard]] inline Result<void> check_argument(const Layout& layout, std::size_t index,
                                                 const Arg& arg) {
  if (layout.specs[index].takes(arg)) [[likely]]
    return {};
  return check_untaken(layout, index, arg);
}

/// The same for all, and their count.
[[nodiscard]] inline Result<void> check_signature(const Layout& layout, std::span<const Arg> args) {
  if (args.size() != layout.specs.size()) [[unlikely]]
    return wrong_count(layout, args.size());
  for (std::size_t i = 0; i < args.size(); ++i) SAFECU_TRY(check_argument(layout, i, args[i]));
  return {};
}

}  // namespace safecu::detail
