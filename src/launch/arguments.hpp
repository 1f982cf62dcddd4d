// Checking arguments against a kernel's parameters.
#pragma once

#include <span>
#include <string_view>

#include "launch/kernel_state.hpp"

namespace safecu::detail {

/// Fills in the specs and types of a layout whose `params` have been read.
void describe_parameters(std::string_view symbol, Layout& layout);

/// Why parameter `index` does not take `arg`.
[[nodiscard, gnu::cold]] Failure mismatch(const Layout& layout, std::size_t index, const Arg& arg);
[[nodiscard, gnu::cold]] Failure wrong_count(const Layout& layout, std::size_t count);

inline Resource* resource_of(const Arg& arg) { return static_cast<Resource*>(arg.resource); }

/// Fails unless a kernel in `context` and `graph` can reach what argument `index` points to.
[[nodiscard]] inline Result<void> check_reach(const Arg& arg, std::size_t index,
                                              const Context& context, std::uint64_t graph) {
  if (arg.resource == nullptr) return {};
  return during(check_reach(*resource_of(arg), context, graph), "argument ", index);
}

/// Checks the count, sizes and types.
[[nodiscard]] inline Result<void> check_signature(const Layout& layout, std::span<const Arg> args) {
  if (args.size() != layout.specs.size()) [[unlikely]]
    return wrong_count(layout, args.size());
  for (std::size_t i = 0; i < args.size(); ++i) {
    if (!layout.specs[i].takes(args[i])) [[unlikely]]
      return mismatch(layout, i, args[i]);
  }
  return {};
}

}  // namespace safecu::detail
