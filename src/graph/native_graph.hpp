// A CUgraph with its nodes and edges, shared by a Graph and its executables.
#pragma once

#include <safecu/graph/node_info.hpp>
#include <unordered_map>
#include <unordered_set>

#include "core/inline_vector.hpp"
#include "resource/green_state.hpp"

namespace safecu::detail {

class GraphFollower;

using NodeIndex = std::uint32_t;
using BodyIndex = std::uint32_t;
inline constexpr NodeIndex no_node = UINT32_MAX;

NodeKind kind_of(CUgraphNodeType type);

// These need a scope.
/// Makes a kernel node device-updatable, for good.
[[nodiscard]] Result<CUgraphDeviceNode> set_device_updatable(CUgraphNode node);
[[nodiscard]] Result<std::vector<CUgraphNode>> native_nodes(CUgraph graph);
[[nodiscard]] Result<std::size_t> native_node_count(CUgraph graph);

/// The driver updates an executable's node through the graph's node, so the native graph lives as
/// long as any executable made from it. What the nodes name is held elsewhere.
class NativeGraph final : public Resource {
 public:
  struct Edge {
    NodeIndex from;
    std::uint32_t generation;  ///< That node's. The edge is gone if it has another by now.
    CUgraphEdgeData data;
  };

  struct Node {
    Node() = default;
    Node(CUgraphNode handle, std::uint32_t number, BodyIndex in, NodeKind what, CUgraphNodeType as,
         GreenState* part)
        : native(handle), generation(number), body(in), kind(what), type(as), green(part) {}

    CUgraphNode native = nullptr;
    std::uint32_t generation = 0;  ///< 0 while the index is free.
    BodyIndex body = 0;
    NodeKind kind = NodeKind::other;
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;  ///< A fill can be a child graph.
    GreenState* green = nullptr;              ///< Where it runs, which no update can change.
    CUgraphDeviceNode device_node = nullptr;  ///< Set if the user made it device-updatable.
    InlineVector<Edge, 1> edges;              ///< Those that lead here. See `edges_into`.
    std::uint32_t raw_call = 0;  ///< The same for the nodes of one `enqueue`, and otherwise 0.
    bool knows_edges = false;    ///< Otherwise the driver has yet to be asked.
  };

  /// The outermost graph, which is body 0, or the body of a conditional node.
  struct Body {
    CUgraph native = nullptr;  ///< Null once its node has been removed.
    NodeIndex parent = no_node;
    int depth = 0;
    GreenState* green = nullptr;  ///< That of its nodes, unless a capture has forked into another.
    GraphCondition condition{};
    ConditionalKind kind = ConditionalKind::if_else;
    RecycledVector<NodeIndex> captured{};   ///< Those that have got an index in its last capture.
    std::size_t node_count = 0;             ///< Those that have an index.
    std::unordered_set<NodeIndex> inner{};  ///< Which those are, except in body 0.
  };

  /// The nodes that bound the life of some graph memory.
  struct Lifetime {
    Ref<Resource> allocation;
    NodeIndex allocate = no_node;
    NodeIndex free = no_node;
  };

  enum class State {
    usable,
    capturing,
    damaged,    ///< A change could not be taken back.
    destroyed,  ///< The driver destroyed it, or one of its bodies, with a failed capture.
  };

  NativeGraph(Ref<Context> context, CUgraph graph, bool owned, KeepAlive keep = {},
              const Ref<GreenState>& green = {});

  CUgraph handle() const { return bodies.front().native; }
  bool owned() const { return owned_; }
  /// That of the streams that may launch it.
  GreenState* green() const { return bodies.front().green; }
  /// Takes note that a node runs there.
  void set_green(NodeIndex index, GreenState* green);
  /// It changes with each edit that safecu makes.
  std::uint64_t version() const { return structure + settings; }

  State state() const { return state_; }
  void set_state(State state);
  /// Fails unless the driver may be called and the graph may be used.
  [[nodiscard]] Result<void> check_usable() const {
    SAFECU_TRY(may_call_driver());
    if (state() == State::usable) return {};
    return unusable();
  }

  /// Null if it is not one of these.
  const Node* node_of(const NodeId& node) const {
    const bool is_here = node.graph == id && node.index < nodes.size() &&
                         nodes[node.index].generation == node.generation;
    return is_here ? &nodes[node.index] : nullptr;
  }
  [[nodiscard]] Result<NodeIndex> index_of(const NodeId& node) const {
    if (node_of(node) != nullptr) return node.index;
    return no_such(node);
  }
  GraphNode handle_of(NodeIndex index) const {
    return Access::make<GraphNode>(NodeId{id, index, nodes[index].generation});
  }

  [[gnu::always_inline]] NodeIndex add(CUgraphNode native, NodeKind kind, CUgraphNodeType type,
                                       BodyIndex body) {
    if (++last_generation == 0) ++last_generation;
    auto index = static_cast<NodeIndex>(nodes.size());
    Body& in = bodies[body];
    if (free_indices_.empty()) [[likely]] {
      nodes.emplace_back(native, last_generation, body, kind, type, in.green);
    } else {
      index = reuse_index({native, last_generation, body, kind, type, in.green});
    }
    ++in.node_count;
    if (state() == State::capturing) in.captured.push_back(index);
    if (indexed_ || body != 0) [[unlikely]]
      add_to_indices(index);
    ++structure;
    return index;
  }
  void add_body(CUgraph native, NodeIndex parent, GraphCondition condition, ConditionalKind kind);
  /// In their order. There are none if other code made the node.
  std::vector<BodyIndex> bodies_of(NodeIndex node) const;
  /// The index of a node that may have been added by others. It needs a scope.
  [[nodiscard]] Result<NodeIndex> find_or_add(CUgraphNode native, BodyIndex body);
  /// `no_node` if there is none.
  NodeIndex find(CUgraphNode native);
  /// Forgets a node and all in its bodies, and returns their indices.
  std::vector<NodeIndex> erase(NodeIndex index);
  bool has(NodeKind kind) const;
  bool has_device_updatable() const;

  void attach(GraphFollower& follower);
  void detach(GraphFollower& follower);
  bool has_followers();
  /// Comes before an edit that may remove nodes.
  [[nodiscard]] Result<void> warn_followers();

  const std::uint64_t id;
  /// Other code has a handle, so the driver must be asked for what safecu would know otherwise.
  bool exposed = false;
  ChunkList<Node> nodes;
  std::vector<Body> bodies;
  std::vector<Ref<GreenState>> greens;  ///< All that it and its nodes run in.
  /// By allocation: the driver gives an address out again after its free node.
  std::unordered_map<const Resource*, Lifetime> memory;
  std::uint32_t last_generation = 0;  ///< That of the newest node.
  std::uint64_t structure = 0;        ///< Counts changes to the nodes and edges.
  std::uint64_t settings = 0;         ///< Counts changes to the values of nodes.
  /// The code of the nodes once their `Graph` is gone: the driver may still look at it.
  std::vector<Ref<Resource>> code;
  /// The driver's graphs are not thread-safe, and two executables may send their changes at once.
  std::mutex mutex;

 private:
  CUresult release() noexcept override;
  NodeIndex reuse_index(Node node);
  void add_to_indices(NodeIndex index);
  [[gnu::cold]] Failure unusable() const;
  [[gnu::cold]] Failure no_such(const NodeId& node) const;

  const bool owned_;
  const UserObject keep_;
  std::atomic<State> state_{State::usable};
  std::vector<NodeIndex> free_indices_;
  bool indexed_ = false;  // by_native_ is built on first need, which plain building never has.
  std::unordered_map<CUgraphNode, NodeIndex> by_native_;
  std::unordered_multimap<NodeIndex, BodyIndex> bodies_by_parent_;
  Registry<GraphFollower> followers_;
};

}  // namespace safecu::detail
