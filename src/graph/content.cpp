#include "graph/content.hpp"

#include <algorithm>

#include "graph/graph_state.hpp"
#include "memory/fill.hpp"
#include "memory/transfer.hpp"
#include "resource/callback.hpp"

namespace safecu::detail {
namespace {

Failure no_bytes() {
  return fail(Errc::invalid_argument, "the buffer is empty, and a node must have work to do");
}

Result<NodeSpec> wide_fill_spec(const Ref<Context>& context, const Bytes& target, const void* value,
                                std::size_t element) {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context->native()));
  FillPlan plan = SAFECU_TRY(with_room(*context, [&] {
    return FillPlan::make(context, FillPlan::For::graph, target, value, element);
  }));
  NodeSpec spec(CU_GRAPH_NODE_TYPE_GRAPH);
  spec.kind = NodeKind::fill;
  CUgraph& child = spec.params.graph.graph;
  SAFECU_TRY(check(api().GraphCreate(&child, 0), "creating a graph"));
  spec.made_child = make_ref<NativeGraph>(context, child, true);
  CUgraphNode last = nullptr;
  for (const MemoryStep& step : plan.steps) {
    CUgraphNodeParams params = step.as_node(*context);
    const CUgraphNode before = last;
    SAFECU_TRY(check(
        api().GraphAddNode(&last, child, &before, nullptr, before != nullptr ? 1 : 0, &params)));
  }
  spec.content.holds = {hold(*target.allocation)};
  for (Ref<Resource>& helper : plan.helpers) spec.content.holds.push_back({std::move(helper)});
  return spec;
}

void add_to_nested(const Content& content, Nested& nested) {
  if (content.call.owner) nested.owners.push_back(content.call.owner);
  if (content.awaited != nullptr) nested.awaited.push_back(content.awaited);
  const std::vector<std::byte>& bytes = content.call.bytes;
  const std::size_t known = nested.words.size();
  nested.words.resize(known + bytes.size() / sizeof(std::uint64_t));
  const auto added = std::as_writable_bytes(std::span(nested.words).subspan(known));
  std::copy_n(bytes.begin(), added.size(), added.begin());
  if (!content.nested) return;
  const Nested& inner = *content.nested;
  nested.owners.insert(nested.owners.end(), inner.owners.begin(), inner.owners.end());
  nested.words.insert(nested.words.end(), inner.words.begin(), inner.words.end());
  nested.awaited.insert(nested.awaited.end(), inner.awaited.begin(), inner.awaited.end());
  nested.depth = std::max(nested.depth, inner.depth + 1);
}

}  // namespace

Result<void> Survey::check_runnable() const {
  if (!hazards.cycle) return {};
  return Failure(Status(Errc::invalid_argument, "the graph has a cycle", CUDA_ERROR_INVALID_VALUE));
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
  const MemoryStep copy{.target = target.address, .count = target.size, .source = source.address};
  NodeSpec spec(copy.as_node(*graph.context()));
  spec.content.holds = {hold(*target.allocation), hold(*source.allocation)};
  return spec;
}

Result<NodeSpec> fill_spec(const NativeGraph& graph, const Bytes& target, const void* value,
                           std::size_t element, const NativeGraph::Node* replaces) {
  SAFECU_TRY(check_reach(*SAFECU_TRY(state_of(target)), *graph.context(), graph.id));
  if (target.size == 0) return no_bytes();
  const std::optional<MemoryStep> memset = single_memset(target, value, element);
  if (replaces != nullptr ? replaces->type == CU_GRAPH_NODE_TYPE_GRAPH : !memset) {
    return wide_fill_spec(graph.context(), target, value, element);
  }
  if (!memset) {
    return fail(Errc::not_supported, "this node repeats 1, 2 or 4 bytes, and the value has ",
                element, " that do not repeat (add the node with such a value)");
  }
  NodeSpec spec(memset->as_node(*graph.context()));
  spec.content.holds = {hold(*target.allocation)};
  return spec;
}

Result<NodeSpec> callback_spec(const NativeGraph& graph, Callback callback) {
  const auto host = SAFECU_TRY(HostCallback::make(graph.context(), std::move(callback)));
  NodeSpec spec(CU_GRAPH_NODE_TYPE_HOST);
  spec.params.host.fn = HostCallback::run;
  spec.params.host.userData = host.get();
  spec.content.holds = {hold(*host)};
  return spec;
}

Result<NodeSpec> event_spec(const NativeGraph& graph, const Event& event, bool record) {
  EventState& state = *SAFECU_TRY(state_of(event));
  if (record && state.context().get() != graph.context().get()) {
    return fail(Errc::invalid_argument, "the event is of another context than the graph");
  }
  NodeSpec spec(record ? CU_GRAPH_NODE_TYPE_EVENT_RECORD : CU_GRAPH_NODE_TYPE_WAIT_EVENT);
  (record ? spec.params.eventRecord.event : spec.params.eventWait.event) = state.native;
  spec.content.holds = {hold(state)};
  (record ? spec.recorded : spec.content.awaited) = &state;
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
  nested->survey = SAFECU_TRY(inner.survey());

  NodeSpec spec(CU_GRAPH_NODE_TYPE_GRAPH);
  spec.params.graph.graph = inner.graph().handle();
  spec.childs_loans = inner.pause_loans();
  std::vector<Hold>& holds = spec.content.holds;
  holds = inner.kept;
  for (const Content& content : inner.contents) {
    for (const Hold& each : content.holds) {
      holds.push_back({each.resource, Hold::no_offset, each.in_field});
    }
    if (content.call.owner) holds.push_back({content.call.owner->code()});
    add_to_nested(content, *nested);
  }
  keep_distinct(holds,
                [](const Hold& each) { return std::pair(each.resource.shared(), each.in_field); });
  keep_distinct(nested->words, std::identity());
  keep_distinct(nested->owners, &Ref<CodeOwner>::shared);
  spec.content.nested = std::move(nested);
  return spec;
}

}  // namespace safecu::detail
