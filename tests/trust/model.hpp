// What safecu should do, in plain host code. Its shared pointers mirror who owns what.
#pragma once

#include <atomic>
#include <memory>
#include <safecu/graph/node.hpp>
#include <vector>

#include "kernels/types.hpp"

namespace trust {

/// Its `use_count` tells how many holders there are.
using Token = std::shared_ptr<const int>;

/// One word of memory.
struct Cell {
  unsigned value = 0;
  Token on_device;       ///< Null for pinned memory.
  unsigned writer = 0;   ///< The stream that wrote it last, as a bit.
  unsigned readers = 0;  ///< The streams that have read it since.
};

/// A texture or surface object.
struct TexelObject {
  std::shared_ptr<Cell> storage;
  Token on_device;
  bool is_linear = false;
};

/// A library, for as long as it has an owner.
struct Code {
  int carveout = -1;  ///< Of its kernel.
};

/// A piece of work, on a stream or as a node.
struct Action {
  enum Kind { kernel, fill, copy, callback, event, child, conditional, scratch };

  Kind kind = kernel;
  std::shared_ptr<Cell> target{};
  std::shared_ptr<Cell> source{};
  std::shared_ptr<Code> code{};
  unsigned value = 0;  ///< A kernel's scalar, what is filled in or added up, or a condition.
  unsigned field = 0;
  unsigned grid = 1;
  std::shared_ptr<const std::vector<Action>> inner{};  ///< What the last three kinds run.

  safecu::GraphNode node{};
  bool enabled = true;
  bool known = true;  ///< False once an executable has been updated from another graph.
};

/// Each follows the one before it.
using Actions = std::vector<Action>;

// NOLINTBEGIN(misc-no-recursion): graphs nest two deep here.

/// Calls `visit` on each action that runs, in order.
template <class Visit>
void for_each_step(const Actions& actions, const Visit& visit) {
  for (const Action& action : actions) {
    if (!action.enabled || (action.kind == Action::conditional && action.value == 0)) continue;
    if (action.inner) {
      for_each_step(*action.inner, visit);
    } else {
      visit(action);
    }
  }
}

/// What the kernel step_all makes of its target.
inline unsigned stepped(const Action& action) {
  unsigned state = action.target->value;
  for (const unsigned value : {action.value, action.source->value, action.field, 0U, 0U, 0U, 0U,
                               action.grid, 1U, 1U, 1U}) {
    state = kernels::step(state, value);
  }
  return state;
}

inline std::size_t node_count(const Actions& actions) {
  std::size_t count = actions.size();
  for (const Action& action : actions) count += action.inner ? node_count(*action.inner) : 0;
  return count;
}

inline bool same_shape(const Actions& left, const Actions& right) {
  if (left.size() != right.size()) return false;
  for (std::size_t i = 0; i < left.size(); ++i) {
    if (left[i].kind != right[i].kind) return false;
    if (left[i].inner && !same_shape(*left[i].inner, *right[i].inner)) return false;
  }
  return true;
}

// NOLINTEND(misc-no-recursion)

/// What a graph's executables still know of it once it is gone.
struct Lineage {
  std::vector<safecu::GraphNode> nodes;
  unsigned edits = 0;      ///< Counts changes to the nodes and edges.
  bool capturing = false;  ///< Work is being captured into it.
  bool unique = false;     ///< It has conditional or allocate nodes, so it cannot be copied.
  bool irregular = false;  ///< It may have more edges than a chain, so only some updates work.
  bool conditional = false;
  bool copied = false;  ///< A clone or child node was made from it, and may still exist.
  Token executables = std::make_shared<int>();
};

struct Plan {
  Actions actions;
  std::shared_ptr<Lineage> lineage = std::make_shared<Lineage>();
};

/// An executable.
struct Run {
  Actions actions;
  Actions kept;  ///< From another graph, until the next update.
  std::shared_ptr<Lineage> lineage;
  Token counted;
  unsigned edits = 0;  ///< The lineage's when this was made.
  bool batched = false;
  bool unique = false;
  bool irregular = false;
  Token scratch{};  ///< The word that its disabled fills write.
};

}  // namespace trust
