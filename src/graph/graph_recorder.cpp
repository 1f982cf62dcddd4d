#include "graph/graph_recorder.hpp"

#include "graph/edges.hpp"
#include "operation/work.hpp"

namespace safecu::detail {

void GraphRecorder::record(CUgraphNode node, Operation&& operation, GreenState* green) {
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_KERNEL;
  if (node == nullptr || operation.known_launch() == nullptr) {
    only_kernels_ = false;
    if (node == nullptr || api().GraphNodeGetType(node, &type) != CUDA_SUCCESS) {
      std::ranges::move(resources_of(operation), std::back_inserter(kept));
      return;
    }
    const bool as_expected =
        (type == CU_GRAPH_NODE_TYPE_MEMSET) == (operation.as<Memset>() != nullptr);
    if (!as_expected || type == CU_GRAPH_NODE_TYPE_KERNEL) operation.action = std::monostate();
  }
  graph_.add_captured(node, type, {&graph_, body_, green}, std::move(operation));
}

void GraphRecorder::record_launch(CUgraphNode node, const PlainCall& call) {
  if (node != nullptr) [[likely]]
    return graph_.add_captured(node, body_, call);
  Operation operation;
  assign_launch(operation, call.general(), *call.owner);
  Finder finder(call.graph);
  finder.search_launch(operation);
  record(nullptr, std::move(operation), nullptr);
}

std::optional<Bytes> GraphRecorder::reuse(std::size_t size) {
  // A loop would run the earlier use again, and a body may have forked.
  if (open_conditionals != 0) return std::nullopt;
  constexpr int most_looks = 256;
  auto each = temporaries_.lower_bound(size);
  for (int looks = 0; reuses_ && each != temporaries_.end() && looks < most_looks;
       ++each, ++looks) {
    Allocation& buffer = *each->second;
    // What another stream has written may be the graph's input, at every launch.
    if (buffer.has_other_refs(target.holdings->holds(buffer) ? 2 : 1) || buffer.has_uses())
      continue;
    auto entry = temporaries_.extract(each);
    const auto place = temporaries_.lower_bound(entry.key());
    static_cast<void>(buffer.set_name(""));
    return Bytes{temporaries_.insert(place, std::move(entry))->second, buffer.memory().address,
                 size};
  }
  return std::nullopt;
}

void GraphRecorder::allocated(Allocation& buffer) {
  const std::size_t size = buffer.memory().size;
  if (reuses_)
    temporaries_.emplace_hint(temporaries_.lower_bound(size), size,
                              Ref<Allocation>::share(&buffer));
}

Recorder::RawStart GraphRecorder::before_raw(std::span<const CUgraphNode> last_nodes) {
  return {{last_nodes.begin(), last_nodes.end()}, graph_.graph().last_generation};
}

// It walks back from the stream's end, since listing the graph at each call would take quadratic
// time.
Result<std::vector<NodeIndex>> GraphRecorder::raw_nodes_since(CUstream stream,
                                                              const RawStart& start) {
  const CaptureInfo now = SAFECU_TRY(capture_info(stream));
  std::vector<NodeIndex> raw;
  if (now.graph != target.graph) return raw;
  NativeGraph& known = graph_.graph();
  std::unordered_set<CUgraphNode> seen(start.last_nodes.begin(), start.last_nodes.end());
  for (std::vector<CUgraphNode> open(now.last_nodes.begin(), now.last_nodes.end());
       !open.empty();) {
    const CUgraphNode node = open.back();
    open.pop_back();
    if (!seen.insert(node).second) continue;
    const NodeIndex index = SAFECU_TRY(known.find_or_add(node, body_));
    if (known.nodes[index].generation <= start.generation) continue;
    if (graph_.operations()[index].as<std::monostate>() != nullptr) raw.push_back(index);
    std::ranges::copy(SAFECU_TRY(InEdges::of(node)).from, std::back_inserter(open));
  }
  return raw;
}

Result<void> GraphRecorder::record_raw(CUstream stream, const RawStart& start,
                                       const Operation& work) {
  const Result<std::vector<NodeIndex>> nodes = raw_nodes_since(stream, start);
  if (!nodes || nodes->empty()) {
    std::ranges::move(resources_of(work), std::back_inserter(kept));
    return nodes.map([](const auto& /*none*/) {});
  }
  const std::uint32_t call = graph_.graph().nodes[nodes->front()].generation;
  for (const NodeIndex index : *nodes) {
    graph_.graph().nodes[index].raw_call = call;
    graph_.add_accesses(index, work.accesses);
  }
  return {};
}

}  // namespace safecu::detail
