// The calls that the random test of graphs makes, and what they work on.
#pragma once

#include <optional>
#include <random>
#include <span>

#include "support/fixture.hpp"

namespace trust {

struct CallKernels {
  explicit CallKernels(const test::Rig& rig);

  safecu::Kernel<> scalar;
  safecu::Kernel<> bounded;
  safecu::Kernel<> own_cluster;
  safecu::Kernel<> indirect;
  safecu::Kernel<> holder;
  safecu::Kernel<> store_tile;
  std::vector<safecu::GreenContext> parts;  ///< Empty where the driver has none.
};

/// A few handles of each kind. A graph may be a body, and a slice may be graph memory.
struct Playground {
  struct GraphSlot {
    safecu::Graph graph;
    std::vector<safecu::GraphNode> nodes;
  };
  struct ExecutableSlot {
    safecu::ExecutableGraph executable;
    std::vector<safecu::GraphNode> nodes;
    std::size_t source;
  };

  Playground(const test::Rig& on, const CallKernels& code, std::uint64_t seed);

  unsigned below(std::size_t end) { return static_cast<unsigned>(random() % end); }
  template <class Items>
  auto& any(Items& items) {
    return items[below(items.size())];
  }

  const test::Rig& rig;
  const CallKernels& kernels;
  std::mt19937_64 random;
  std::vector<safecu::Stream> streams;
  std::vector<safecu::Event> events;
  std::vector<safecu::BufferSlice<unsigned>> slices;
  std::vector<GraphSlot> graphs;
  std::vector<ExecutableSlot> executables;
  std::optional<safecu::GraphCapture> capture;
};

struct GraphCall {
  const char* name;
  double weight;
  safecu::Result<void> (*make)(Playground&);
};

std::span<const GraphCall> graph_calls();

}  // namespace trust
