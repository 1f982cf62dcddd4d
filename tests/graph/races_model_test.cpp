// Random graphs, whose races a search of all pairs gives too.
#include <algorithm>
#include <random>
#include <set>

#include "operation/pointers.hpp"

using namespace safecu;
using test::must;
using test::one_thread;

namespace {

/// A node, with all that runs inside it.
struct ModelNode {
  struct Span {
    std::size_t first, end;
    bool writes;
  };

  GraphNode node;
  bool is_kernel = false;
  bool is_child = false;
  std::vector<Span> spans;
  std::vector<std::vector<ModelNode>> bodies;
  std::set<std::size_t> ended;  ///< The earlier nodes that have ended when it starts.
};

using Pairs = std::multiset<std::pair<GraphNode, GraphNode>>;

class RacyGraph {
 public:
  RacyGraph(const test::Pointers& rig, unsigned seed) : rig_(rig), random_(seed) {}

  // NOLINTNEXTLINE(misc-no-recursion)
  std::vector<ModelNode> fill(Graph& graph, int depth, bool is_child) {
    std::vector<ModelNode> nodes(depth == 0 ? 2 + below(25) : below(5));
    const std::size_t density = 1 + below(6);
    for (std::size_t to = 0; to < nodes.size(); ++to) {
      ModelNode& model = nodes[to] = add_node(graph, depth, is_child);
      for (std::size_t from = 0; from < to; ++from) {
        if (below(to - from + 2) * 2 >= density) continue;
        const ModelNode& earlier = nodes[from];
        const bool both_kernels = earlier.is_kernel && model.is_kernel;
        const auto kind =
            both_kernels && below(3) == 0 ? static_cast<EdgeKind>(1 + below(2)) : EdgeKind::full;
        must(graph.add_edge(earlier.node, model.node, kind));
        model.ended.insert(earlier.ended.begin(), earlier.ended.end());
        if (kind != EdgeKind::launch_completion) model.ended.insert(from);
      }
    }
    return nodes;
  }

 private:
  std::size_t below(std::size_t count) { return random_() % count; }

  BufferSlice<unsigned char> touched(ModelNode& model, bool writes, std::size_t size) {
    const std::size_t first = below(bytes_.size() - size + 1);
    model.spans.push_back({first, first + size, writes});
    return must(bytes_.slice(first, size));
  }

  // NOLINTNEXTLINE(misc-no-recursion)
  ModelNode add_node(Graph& graph, int depth, bool is_child) {
    ModelNode model;
    const std::size_t size = 1 + below(below(8) == 0 ? bytes_.size() : 8);
    const std::size_t choice = below(depth < 2 ? 10 : 8);
    if (choice == 0) {
      model.node = must(graph.add_empty({}));
    } else if (choice == 1) {
      model.node = must(graph.add_fill({}, touched(model, true, size), 1));
    } else if (choice == 2) {
      model.node = must(graph.add_copy({}, must(Buffer<unsigned char>::allocate(rig_.stream, size)),
                                       touched(model, false, size)));
    } else if (choice < 8) {
      model.is_kernel = true;
      const auto read = touched(model, false, size);
      const auto written = touched(model, true, 1 + below(4));
      const auto also_read = touched(model, false, 1 + below(4)).as_const();
      model.node = must(touch_.add_to_graph(graph, {}, one_thread, read, uses(written, also_read)));
    } else if (choice == 8 || is_child) {
      Graph child = must(Graph::create(rig_.device));
      model.is_child = true;
      model.bodies.push_back(fill(child, depth + 1, true));
      model.node = must(graph.add_child_graph({}, child));
    } else {
      auto added = graph.add_if_else({}, must(graph.create_condition()));
      if (!added) added = graph.add_if({}, must(graph.create_condition()));  // An older driver.
      model.node = must(added.map([](const ConditionalNode& each) { return each.node; }));
      for (Graph& body : added->bodies) model.bodies.push_back(fill(body, depth + 1, false));
    }
    return model;
  }

  const test::Pointers& rig_;
  std::mt19937 random_;
  LibraryKernel touch_ = must(rig_.structs.kernel("touch"));
  Buffer<unsigned char> bytes_ = rig_.zeros<unsigned char>(16 + below(300));
};

using Leaves = std::vector<std::pair<GraphNode, const ModelNode*>>;

/// Adds the races among `nodes`, and returns all inside them, each with the handle that it goes by.
// NOLINTNEXTLINE(misc-no-recursion)
Leaves add_races(const std::vector<ModelNode>& nodes, const GraphNode* child, Pairs& races) {
  std::vector<Leaves> leaves;
  for (const ModelNode& model : nodes) {
    const GraphNode& handle = child != nullptr ? *child : model.node;
    Leaves& own = leaves.emplace_back(Leaves{{handle, &model}});
    for (const std::vector<ModelNode>& body : model.bodies) {
      std::ranges::copy(add_races(body, model.is_child ? &handle : child, races),
                        std::back_inserter(own));
    }
  }
  const auto clash = [](const ModelNode& left, const ModelNode& right) {
    return std::ranges::any_of(left.spans, [&](const ModelNode::Span& a) {
      return std::ranges::any_of(right.spans, [&](const ModelNode::Span& b) {
        return (a.writes || b.writes) && a.first < b.end && b.first < a.end;
      });
    });
  };
  Leaves all;
  for (std::size_t to = 0; to < nodes.size(); ++to) {
    for (std::size_t from = 0; from < to; ++from) {
      if (nodes[to].ended.contains(from)) continue;
      for (const auto& [first, left] : leaves[from]) {
        for (const auto& [second, right] : leaves[to]) {
          if (clash(*left, *right)) races.emplace(std::minmax(first, second));
        }
      }
    }
    std::ranges::copy(leaves[to], std::back_inserter(all));
  }
  return all;
}

}  // namespace

TEST_SUITE("graph") {
  TEST_CASE_FIXTURE(test::Pointers, "races are those that a search of all pairs finds") {
    std::size_t total = 0;
    std::size_t clean = 0;
    for (unsigned seed = 0; seed < test::setting("SAFECU_RACE_SEEDS", 150); ++seed) {
      INFO("seed ", seed);
      Graph graph = must(Graph::create(device));
      Pairs expected;
      add_races(RacyGraph(*this, seed).fill(graph, 0, false), nullptr, expected);
      Pairs found;
      for (const Race& race : must(graph.races()))
        found.emplace(std::minmax(race.first, race.second));
      REQUIRE(found.size() == std::min<std::size_t>(expected.size(), 1000));
      REQUIRE(std::ranges::includes(expected, found));
      total += found.size();
      clean += found.empty() ? 1 : 0;
    }
    CHECK(total > 500);
    CHECK(clean > 5);
  }
}
