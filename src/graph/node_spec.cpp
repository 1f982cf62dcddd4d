#include "graph/node_spec.hpp"

#include <algorithm>

#include "graph/access_graph.hpp"
#include "graph/clone.hpp"
#include "graph/survey.hpp"
#include "operation/fill.hpp"

namespace safecu::detail {
namespace {

Failure no_bytes() {
  return fail(Errc::invalid_argument, "the buffer is empty, and a node must have work to do");
}

Result<NodeSpec> wide_fill_spec(const Ref<Context>& context, const Bytes& target, const void* value,
                                std::size_t element, const GreenState* green) {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context->native()));
  FillPlan plan = SAFECU_TRY(with_room(*context, [&] {
    return FillPlan::make(context, FillPlan::For::graph, target, value, element);
  }));
  NodeSpec spec(CU_GRAPH_NODE_TYPE_GRAPH);
  spec.kind = NodeKind::fill;
  const auto* first = static_cast<const std::byte*>(value);
  spec.operation.action =
      WideFill{target.address, target.size / element,
               std::make_shared<std::vector<std::byte>>(first, first + element)};
  spec.operation.accesses = plan.steps.front().accesses;
  spec.made = std::move(plan.helpers);
  CUgraph& child = spec.params.graph.graph;
  SAFECU_TRY(check(api().GraphCreate(&child, 0), "creating a graph"));
  spec.made.push_back(make_ref<NativeGraph>(context, child, true).as<Resource>());
  CUgraphNode last = nullptr;
  for (const Operation& step : plan.steps) {
    CUgraphNodeParams params = node_params(step, *context);
    run_in(green, params);
    const CUgraphNode before = last;
    SAFECU_TRY(check(
        api().GraphAddNode(&last, child, &before, nullptr, before != nullptr ? 1 : 0, &params)));
  }
  return spec;
}

void add_to_nested(const Operation& operation, Nested& nested) {
  if (const auto* wait = operation.as<EventWait>()) nested.awaited.push_back(wait->event);
  if (const KernelLaunch* launch = operation.known_launch()) {
    nested.owners.push_back(launch->owner);
    const std::size_t known = nested.words.size();
    nested.words.resize(known + launch->bytes.size() / sizeof(std::uint64_t));
    const auto added = std::as_writable_bytes(std::span(nested.words).subspan(known));
    std::copy_n(launch->bytes.begin(), added.size(), added.begin());
  }
  if (const Nested* inner = operation.nested()) {
    nested.owners.insert(nested.owners.end(), inner->owners.begin(), inner->owners.end());
    nested.words.insert(nested.words.end(), inner->words.begin(), inner->words.end());
    nested.awaited.insert(nested.awaited.end(), inner->awaited.begin(), inner->awaited.end());
    nested.depth = std::max(nested.depth, inner->depth + 1);
  }
}

/// Makes `operation`, which is empty, stand for all of `child`.
Result<void> assign_child(Operation& operation, GraphState& child) {
  auto nested = std::make_shared<Nested>(Nested{SAFECU_TRY(survey_graph(child))});
  nested->inside = std::make_shared<AccessGraph>(SAFECU_TRY(AccessGraph::of(child)));
  nested->nodes = std::make_shared<ChildNodes>(SAFECU_TRY(ChildNodes::of(child)));
  for (Resource* kept : nested->nodes->kept) operation.accesses.push_back(whole_access(*kept));
  for (const Ref<GreenState>& green : child.graph().greens) {
    operation.accesses.push_back(whole_access(*green));
  }
  for (NodeIndex index = 0; index < child.operations().size(); ++index) {
    for (ResourceAccess access : child.operations()[index].accesses) {
      access.offset = ResourceAccess::no_offset;
      operation.accesses.push_back(access);
    }
    add_to_nested(child.operations()[index], *nested);
  }
  keep_distinct_accesses(operation);
  keep_distinct(nested->words, std::identity());
  keep_distinct(nested->owners, std::identity());
  keep_distinct(nested->awaited, std::identity());
  operation.action.emplace<ChildGraph>(ChildGraph{std::move(nested)});
  return {};
}

}  // namespace

Result<NodeSpec> copy_spec(const NativeGraph& graph, const Bytes& target, const Bytes& source,
                           std::size_t element) {
  Operation copy = SAFECU_TRY(copy_operation(target, source, element, graph.id));
  if (target.size == 0) return no_bytes();
  return NodeSpec(std::move(copy), graph);
}

Result<NodeSpec> fill_spec(const NativeGraph& graph, const Bytes& target, const void* value,
                           std::size_t element, const GreenState* green,
                           const NativeGraph::Node* replaces) {
  SAFECU_TRY(check_reach(*SAFECU_TRY(state_of(target)), *graph.context(), graph.id));
  if (target.size == 0) return no_bytes();
  const std::optional<Memset> set = single_memset(target, value, element);
  if (replaces != nullptr ? replaces->type == CU_GRAPH_NODE_TYPE_GRAPH : !set) {
    return wide_fill_spec(graph.context(), target, value, element, green);
  }
  if (set) return NodeSpec(fill_operation(target, *set), graph);
  return fail(Errc::not_supported, "this node repeats 1, 2 or 4 bytes, and the value has ", element,
              " that do not repeat (add the node with such a value)");
}

Result<NodeSpec> value_spec(const NativeGraph& graph, const ValueRequest& request) {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(graph.context()->native()));
  return NodeSpec(SAFECU_TRY(value_operation(request, *graph.context(), graph.id)), graph);
}

Result<NodeSpec> callback_spec(const NativeGraph& graph, Callback callback) {
  const auto host = SAFECU_TRY(HostCallback::make(graph.context(), std::move(callback)));
  NodeSpec spec(callback_operation(*host), graph);
  spec.made.push_back(hold(*host));
  return spec;
}

Result<NodeSpec> event_spec(const NativeGraph& graph, const Event& event, bool record) {
  EventState& state = *SAFECU_TRY(state_of(event));
  if (record && state.context().get() != graph.context().get()) {
    return fail(Errc::invalid_argument, "the event is of another context than the graph");
  }
  Operation operation{EventWait{&state}, {}};
  if (record) operation.action = EventRecord{&state};
  operation.accesses.push_back(whole_access(state));
  return NodeSpec(std::move(operation), graph);
}

Result<NodeSpec> child_spec(std::uint64_t parent, const GreenState* green, const Graph& child) {
  Scope scope;
  GraphState& inner = *SAFECU_TRY(during(open_outermost(child, scope), "the child"));
  if (inner.graph().id == parent) {
    return fail(Errc::invalid_argument, "a graph cannot be its own child (nest a clone)");
  }
  SAFECU_TRY(check_same_part("the child", inner.graph().green(), "its node", green));
  SAFECU_TRY(inner.read_all());
  SAFECU_TRY(during(check_clonable(inner.graph()), "the child"));
  NodeSpec spec(CU_GRAPH_NODE_TYPE_GRAPH);
  SAFECU_TRY(assign_child(spec.operation, inner));
  spec.params.graph.graph = inner.graph().handle();
  spec.made.push_back(hold(inner.graph()));
  spec.childs_loans = inner.pause_loans();
  return spec;
}

}  // namespace safecu::detail
