#include "replay/direct.hpp"

#include <unordered_set>

#include "graph/edges.hpp"
#include "launch/local_memory.hpp"
#include "resource/room.hpp"

namespace safecu::detail {
namespace {

Result<void> send_launch(const Step& step, const StepItem& item, const StreamState& stream) {
  const Context& context = *stream.context();
  const LaunchConfig config = item.launch_traits().config();
  LaunchAttributes attributes(config);
  CUlaunchConfig native =
      attributes.native(config, *item.kernel->known_binding(context), stream.native());
  const CUresult result =
      with_launch(step, item, context, native, [&](CUfunction function, void** args) {
        return api().LaunchKernelEx(&native, function, args, nullptr);
      });
  if (result == CUDA_SUCCESS) [[likely]]
    return {};
  const std::string note =
      is_fatal(result) ? ""
                       : local_memory_note(frame_bytes(*item.kernel, context).value_or(0), context);
  return driver_failure(result,
                        {"launch of ", item.kernel->label(), note.empty() ? "" : ": ", note});
}

Result<void> send_items(const Step& step, std::size_t first, std::size_t end, StreamState& stream) {
  for (const StepItem& item : std::span(step.items).subspan(first, end - first)) {
    SAFECU_TRY(with_room(*stream.context(), [&] {
      if (item.kind == StepItem::Kind::launch) return send_launch(step, item, stream);
      return check(queue_operation(step.operation(item), stream.native()),
                   "a copy, fill or callback");
    }));
  }
  return {};
}

/// Puts our own items from `first` to `end` among the captured nodes, in the order of the step.
Result<void> add_among_raw(const Step& step, std::size_t first, std::size_t end,
                           const StepGraph& graph) {
  CUgraphNode ours = nullptr;
  std::unordered_set<CUgraphNode> raw;  // Those since that.
  std::vector<CUgraphNode> after;
  for (std::size_t index = first; index < end; ++index) {
    if (!step.items[index].is_raw) {
      if (after.empty()) after.push_back(ours);
      ours = SAFECU_TRY(add_step_node(graph, step, index, after, false));
      raw.clear();
      after.clear();
      continue;
    }
    const CUgraphNode node = step.captured[index];
    const auto is_since = [&](CUgraphNode from) { return raw.contains(from); };
    if (ours != nullptr && std::ranges::none_of(SAFECU_TRY(InEdges::of(node)).from, is_since)) {
      SAFECU_TRY(check(api().GraphAddDependencies(graph.graph, &ours, &node, nullptr, 1)));
    }
    raw.insert(node);
    after.push_back(node);
  }
  return {};
}

}  // namespace

Result<void> send_directly(const Step& step, StepGraph* captured, StreamState& stream) {
  const std::size_t count = step.items.size();
  if (captured == nullptr) return send_items(step, 0, count, stream);
  std::size_t first = 0;
  std::size_t end = count;
  while (!step.items[first].is_raw) ++first;
  while (!step.items[end - 1].is_raw) --end;
  SAFECU_TRY(send_items(step, 0, first, stream));
  const auto launch_captured = [&]() -> Result<void> {
    SAFECU_TRY(add_among_raw(step, first, end, *captured));
    return with_room(*stream.context(), [&]() -> Result<void> {
      if (captured->executable == nullptr) SAFECU_TRY(captured->instantiate(true));
      return check(api().GraphLaunch(captured->executable, stream.native()));
    });
  };
  SAFECU_TRY(during(launch_captured(), "launching the raw work as it was captured"));
  return send_items(step, end, step.items.size(), stream);
}

Result<void> send_uploads(const Step& step, CUdeviceptr staging, CUstream stream) {
  constexpr std::size_t piece = 64 << 10;  // Up to this size, the driver waits for nothing.
  for (std::size_t sent = 0; sent < step.uploads.size(); sent += piece) {
    SAFECU_TRY(
        check(api().MemcpyAsync(staging + sent, reinterpret_cast<CUdeviceptr>(&step.uploads[sent]),
                                std::min(piece, step.uploads.size() - sent), stream),
              "copy from the host"));
  }
  return {};
}

}  // namespace safecu::detail
