/// \file
/// Work that touches the same memory with nothing to order it.
#pragma once

#include <concepts>
#include <iosfwd>
#include <memory>
#include <safecu/graph/node.hpp>
#include <string>

namespace safecu {

/// Two operations that nothing orders, and that touch a byte which one of them writes. With atomics
/// that can be meant, so a race is reported and never refused.
struct Race {
  /// The two nodes. One inside a child graph is given as the child graph node, so both can be the
  /// same. For work on streams, they are of no graph.
  GraphNode first{};
  GraphNode second{};  ///< See `first`.
  std::string
      description{};  ///< One line with the kernels, the arguments, the buffer and the bytes.
};

/// Its description.
inline std::string to_string(const Race& race) { return race.description; }

/// Prints its description.
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                             const Race& race) {
  return out << race.description;
}

namespace detail {
SAFECU_API void set_race_hook(std::shared_ptr<void> hook,
                              void (*call)(void*, const GraphNode* pair, const std::string&));
}

/// Has `hook` called for each race that `SAFECU_DEBUG=races` finds, in place of a line on stderr.
/// It runs outside safecu's locks, on the thread whose call found the race. Exceptions from it are
/// dropped, and so are the races of its own calls.
template <std::invocable<const Race&> Hook>
void set_race_hook(Hook hook) {
  const auto call = [](void* stored, const GraphNode* pair, const std::string& description) {
    const Race race =
        pair != nullptr ? Race{pair[0], pair[1], description} : Race{{}, {}, description};
    (*static_cast<Hook*>(stored))(race);
  };
  detail::set_race_hook(std::make_shared<Hook>(std::move(hook)), call);
}

/// Goes back to stderr.
inline void set_race_hook(std::nullptr_t /*none*/) { detail::set_race_hook({}, nullptr); }

}  // namespace safecu
