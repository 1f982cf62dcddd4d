// Memory that a graph's own nodes allocate and free.
#include "memory/backing.hpp"

namespace safecu::detail {
namespace {

class GraphBacking final : public Backing {
 public:
  bool reachable_from(const Allocation& allocation, const Context& other) const override {
    return other.ordinal() == allocation.context()->ordinal();
  }
  // The driver gives them out again after a free node.
  bool owns_addresses() const override { return false; }
};

}  // namespace

Ref<Allocation> Allocation::in_graph(Ref<Context> context, const Memory& memory,
                                     std::uint64_t graph) {
  auto allocation = make_allocation(GraphBacking(), std::move(context), memory);
  allocation->set_graph(graph);
  return allocation;
}

Ref<Allocation> Allocation::after_graph(Timeline& timeline, const Memory& memory,
                                        Ref<Resource> executable) {
  return make_allocation(GraphBacking(), timeline, memory, std::move(executable));
}

}  // namespace safecu::detail
