#include "graph/native_graph.hpp"

#include <algorithm>
#include <array>

#include "graph/updatable.hpp"

namespace safecu {
namespace {

struct KindSpec {
  NodeKind kind;
  std::string_view name;
  CUgraphNodeType type;
};

constexpr auto kinds = std::to_array<KindSpec>({
    {NodeKind::kernel, "kernel", CU_GRAPH_NODE_TYPE_KERNEL},
    {NodeKind::copy, "copy", CU_GRAPH_NODE_TYPE_MEMCPY},
    {NodeKind::fill, "fill", CU_GRAPH_NODE_TYPE_MEMSET},
    {NodeKind::host_callback, "host_callback", CU_GRAPH_NODE_TYPE_HOST},
    {NodeKind::child_graph, "child_graph", CU_GRAPH_NODE_TYPE_GRAPH},
    {NodeKind::empty, "empty", CU_GRAPH_NODE_TYPE_EMPTY},
    {NodeKind::event_wait, "event_wait", CU_GRAPH_NODE_TYPE_WAIT_EVENT},
    {NodeKind::event_record, "event_record", CU_GRAPH_NODE_TYPE_EVENT_RECORD},
    {NodeKind::allocate, "allocate", CU_GRAPH_NODE_TYPE_MEM_ALLOC},
    {NodeKind::free, "free", CU_GRAPH_NODE_TYPE_MEM_FREE},
    {NodeKind::conditional, "conditional", CU_GRAPH_NODE_TYPE_CONDITIONAL},
    {NodeKind::value, "value", CU_GRAPH_NODE_TYPE_BATCH_MEM_OP},
});

constinit std::atomic<std::uint64_t> last_graph_id{0};

}  // namespace

std::string_view to_string(NodeKind kind) noexcept {
  const auto* found = std::ranges::find(kinds, kind, &KindSpec::kind);
  return found != kinds.end() ? found->name : "other";
}

namespace detail {

NodeKind kind_of(CUgraphNodeType type) {
  const auto* found = std::ranges::find(kinds, type, &KindSpec::type);
  return found != kinds.end() ? found->kind : NodeKind::other;
}

Result<CUgraphDeviceNode> set_device_updatable(CUgraphNode node) {
  constexpr auto attribute = CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE;
  CUlaunchAttributeValue value{};
  value.deviceUpdatableKernelNode.deviceUpdatable = 1;
  SAFECU_TRY(check(api().GraphKernelNodeSetAttribute(node, attribute, &value)));
  if (value.deviceUpdatableKernelNode.devNode == nullptr) {
    SAFECU_TRY(check(api().GraphKernelNodeGetAttribute(node, attribute, &value)));
  }
  return value.deviceUpdatableKernelNode.devNode;
}

Result<std::size_t> native_node_count(CUgraph graph) {
  std::size_t count = 0;
  SAFECU_TRY(check(api().GraphGetNodes(graph, nullptr, &count), "listing a graph's nodes"));
  return count;
}

Result<std::vector<CUgraphNode>> native_nodes(CUgraph graph) {
  std::size_t count = SAFECU_TRY(native_node_count(graph));
  std::vector<CUgraphNode> nodes(count);
  if (count == 0) return nodes;
  SAFECU_TRY(check(api().GraphGetNodes(graph, nodes.data(), &count), "listing a graph's nodes"));
  return nodes;
}

NativeGraph::NativeGraph(Ref<Context> context, CUgraph graph, bool owned, KeepAlive keep,
                         const Ref<GreenState>& green)
    : Resource(std::move(context)),
      id(++last_graph_id),
      bodies{{graph}},
      owned_(owned),
      keep_(std::move(keep)) {
  bodies.front().green = green.get();
  if (green) greens.push_back(green);
}

void NativeGraph::set_green(NodeIndex index, GreenState* green) {
  nodes[index].green = green;
  if (green != nullptr && std::ranges::count(greens, green, &Ref<GreenState>::get) == 0) {
    greens.push_back(Ref<GreenState>::share(green));
  }
}

CUresult NativeGraph::release() noexcept {
  return owned_ && state_ != State::destroyed ? api().GraphDestroy(handle()) : CUDA_SUCCESS;
}

void NativeGraph::set_state(State state) {
  for (const auto& follower : followers_.all()) {
    follower->allow_updates(state == State::usable);
    if (state != State::destroyed) continue;
    for (NodeIndex index = 0; index < nodes.size(); ++index) follower->node_removed(index);
  }
  state_ = state;
}

Failure NativeGraph::unusable() const {
  if (state() == State::capturing) {
    return fail(Errc::invalid_state, "the graph is being captured into; end that capture first");
  }
  if (state() == State::damaged) {
    return fail(Errc::invalid_state,
                "the graph is unusable: the driver would not take back a change that failed");
  }
  return fail(Errc::capture_invalidated,
              "the driver destroyed the graph when a capture into it failed");
}

Failure NativeGraph::no_such(const NodeId& node) const {
  if (node.graph == id) return fail(Errc::not_found, "the node has been removed from its graph");
  return fail(Errc::invalid_argument,
              node.graph == 0 ? "the node is of no graph" : "the node is of another graph");
}

NodeIndex NativeGraph::reuse_index(Node node) {
  const NodeIndex index = free_indices_.back();
  free_indices_.pop_back();
  nodes[index] = std::move(node);
  return index;
}

void NativeGraph::add_to_indices(NodeIndex index) {
  if (indexed_) by_native_[nodes[index].native] = index;
  if (nodes[index].body != 0) bodies[nodes[index].body].inner.insert(index);
}

void NativeGraph::add_body(CUgraph native, NodeIndex parent, GraphCondition condition,
                           ConditionalKind kind) {
  bodies_by_parent_.emplace(parent, static_cast<BodyIndex>(bodies.size()));
  const Node& node = nodes[parent];
  bodies.push_back({native, parent, bodies[node.body].depth + 1, node.green, condition, kind});
}

std::vector<BodyIndex> NativeGraph::bodies_of(NodeIndex node) const {
  std::vector<BodyIndex> found;
  const auto [first, last] = bodies_by_parent_.equal_range(node);
  for (const auto& [parent, body] : std::ranges::subrange(first, last)) found.push_back(body);
  std::ranges::sort(found);
  return found;
}

NodeIndex NativeGraph::find(CUgraphNode native) {
  if (!std::exchange(indexed_, true)) {
    for (NodeIndex index = 0; index < nodes.size(); ++index) {
      if (nodes[index].generation != 0) by_native_[nodes[index].native] = index;
    }
  }
  const auto found = by_native_.find(native);
  return found != by_native_.end() ? found->second : no_node;
}

Result<NodeIndex> NativeGraph::find_or_add(CUgraphNode native, BodyIndex body) {
  if (const NodeIndex known = find(native); known != no_node) return known;
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  SAFECU_TRY(check(api().GraphNodeGetType(native, &type), "reading a node's kind"));
  return add(native, kind_of(type), type, body);
}

std::vector<NodeIndex> NativeGraph::erase(NodeIndex index) {
  std::vector<NodeIndex> erased{index};
  const auto followers = followers_.all();
  --bodies[nodes[index].body].node_count;  // The other bodies go whole.
  bodies[nodes[index].body].inner.erase(index);
  for (std::size_t next = 0; next < erased.size(); ++next) {
    const NodeIndex gone = erased[next];
    const auto [first, last] = bodies_by_parent_.equal_range(gone);
    for (const auto& [parent, body] : std::ranges::subrange(first, last)) {
      erased.insert(erased.end(), bodies[body].inner.begin(), bodies[body].inner.end());
      bodies[body] = {};
    }
    bodies_by_parent_.erase(first, last);
    if (find(nodes[gone].native) == gone) by_native_.erase(nodes[gone].native);
    nodes[gone] = {};
    free_indices_.push_back(gone);
    for (const auto& follower : followers) follower->node_removed(gone);
  }
  ++structure;
  return erased;
}

bool NativeGraph::has(NodeKind kind) const {
  return std::ranges::any_of(
      nodes.all(), [&](const Node& node) { return node.generation != 0 && node.kind == kind; });
}

bool NativeGraph::has_device_updatable() const {
  return std::ranges::any_of(nodes.all(),
                             [](const Node& node) { return node.device_node != nullptr; });
}

void NativeGraph::attach(GraphFollower& follower) { followers_.add(follower); }

void NativeGraph::detach(GraphFollower& follower) { followers_.remove(follower); }

bool NativeGraph::has_followers() { return !followers_.all().empty(); }

Result<void> NativeGraph::warn_followers() {
  for (const auto& follower : followers_.all()) SAFECU_TRY(follower->before_edit());
  return {};
}

}  // namespace detail
}  // namespace safecu
