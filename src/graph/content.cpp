#include "graph/content.hpp"

#include <algorithm>

#include "graph/graph_state.hpp"
#include "memory/transfer.hpp"
#include "resource/callback.hpp"

namespace safecu::detail {
namespace {

Failure no_bytes() {
  return fail(Errc::invalid_argument, "the buffer is empty, and a node must have work to do");
}

}  // namespace

Result<void> FixedAttributes::check_update(const FixedAttributes& next) const {
  const auto [before, after] = std::ranges::mismatch(nodes, next.nodes);
  if (before != nodes.end() || after != next.nodes.end()) {
    const std::size_t position = std::min(before != nodes.end() ? before->position : SIZE_MAX,
                                          after != next.nodes.end() ? after->position : SIZE_MAX);
    return fail(Errc::update_refused, "the cluster size or priority of node ", position,
                " differs, and an executable cannot change those");
  }
  if (edges != next.edges) {
    return fail(Errc::update_refused,
                "the topology differs, or was built in another order, which a graph with clusters "
                "or priorities cannot take");
  }
  return {};
}

bool FixedAttributes::has_priorities() const {
  return std::ranges::any_of(nodes, [](const Node& node) { return node.priority != 0; });
}

void add_code(const std::vector<Content>& contents, std::vector<Ref<Resource>>& code) {
  const auto add = [&](const Ref<CodeOwner>& owner) {
    if (code.empty() || code.back().get() != owner->code().get()) code.push_back(owner->code());
  };
  for (const Content& content : contents) {
    if (content.call.owner) add(content.call.owner);
    if (content.nested) std::ranges::for_each(content.nested->owners, add);
  }
  keep_distinct(code, &Ref<Resource>::shared);
}

void Content::add_memory_uses(NodeIndex node, std::vector<MemoryUse>& uses) const {
  for (const Hold& each : holds) {
    if (each.resource->graph() != 0) uses.push_back({each.resource.get(), node});
  }
}

Result<NodeSpec> copy_spec(const NativeGraph& graph, const Bytes& target, const Bytes& source,
                           std::size_t element) {
  SAFECU_TRY(check_copy(target, source, element, graph.id));
  if (target.size == 0) return no_bytes();
  NodeSpec spec(CU_GRAPH_NODE_TYPE_MEMCPY);
  spec.params.memcpy.copyCtx = graph.context()->native();
  CUDA_MEMCPY3D& copy = spec.params.memcpy.copyParams;
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  copy.srcDevice = source.address;
  copy.dstDevice = target.address;
  copy.WidthInBytes = target.size;
  copy.Height = copy.Depth = 1;
  spec.content.holds = {hold(*target.allocation), hold(*source.allocation)};
  return spec;
}

Result<NodeSpec> fill_spec(const NativeGraph& graph, const Bytes& target, const void* value,
                           std::size_t element) {
  SAFECU_TRY(check_reach(*SAFECU_TRY(state_of(target)), *graph.context(), graph.id));
  if (target.size == 0) return no_bytes();
  const Pattern pattern(target, value, element);
  if (pattern.period != pattern.unit_size) {
    return fail(Errc::not_supported, "a fill node repeats 1, 2 or 4 bytes, and this value has ",
                element, " that do not repeat (capture the fill instead)");
  }
  NodeSpec spec(CU_GRAPH_NODE_TYPE_MEMSET);
  auto& fill = spec.params.memset;
  fill.dst = target.address;
  fill.value = pattern.unit(0);
  fill.elementSize = static_cast<unsigned>(pattern.unit_size);
  fill.width = target.size / pattern.unit_size;
  fill.height = 1;
  fill.ctx = graph.context()->native();
  spec.content.holds = {hold(*target.allocation)};
  return spec;
}

Result<NodeSpec> callback_spec(const NativeGraph& graph, Callback callback) {
  const auto host = SAFECU_TRY(HostCallback::make(graph.context(), std::move(callback)));
  NodeSpec spec(CU_GRAPH_NODE_TYPE_HOST);
  spec.params.host = {HostCallback::run, host.get()};
  spec.content.holds = {hold(*host)};
  return spec;
}

Result<NodeSpec> event_spec(const NativeGraph& graph, const Event& event, bool record) {
  EventState& state = *SAFECU_TRY(state_of(event));
  if (record && state.context().get() != graph.context().get()) {
    return fail(Errc::invalid_argument, "the event is of another context than the graph");
  }
  if (record) state.recorded = true;  // So that no capture waits for it.
  NodeSpec spec(record ? CU_GRAPH_NODE_TYPE_EVENT_RECORD : CU_GRAPH_NODE_TYPE_WAIT_EVENT);
  (record ? spec.params.eventRecord.event : spec.params.eventWait.event) = state.native;
  spec.content.holds = {hold(state)};
  return spec;
}

Result<NodeSpec> child_spec(const NativeGraph& graph, const Graph& child) {
  Scope scope;
  GraphState& inner = *SAFECU_TRY(during(open_outermost(child, scope), "the child"));
  if (inner.graph().id == graph.id) {
    return fail(Errc::invalid_argument, "a graph cannot be its own child (nest a clone)");
  }
  SAFECU_TRY(inner.read_all());
  SAFECU_TRY(during(inner.check_clonable(), "the child"));
  auto nested = std::make_shared<Nested>();
  nested->fixed = SAFECU_TRY(inner.fixed_attributes());

  NodeSpec spec(CU_GRAPH_NODE_TYPE_GRAPH);
  spec.params.graph.graph = inner.graph().handle();
  std::vector<Hold>& holds = spec.content.holds;
  holds = inner.kept;
  for (const Content& content : inner.contents) {
    content.for_each_resource([&](Resource& resource) { holds.push_back(hold(resource)); });
    if (content.call.owner) nested->owners.push_back(content.call.owner);
    if (!content.nested) continue;
    const auto& owners = content.nested->owners;
    nested->owners.insert(nested->owners.end(), owners.begin(), owners.end());
  }
  keep_distinct(holds, [](const Hold& each) { return each.resource.shared(); });
  keep_distinct(nested->owners, &Ref<CodeOwner>::shared);
  spec.content.nested = std::move(nested);
  return spec;
}

}  // namespace safecu::detail
