#include "executable/footprint.hpp"

#include <algorithm>

#include "resource/room.hpp"

namespace safecu::detail {
namespace {

/// The driver reserves graph memory in steps of this size.
constexpr std::size_t granule = 32 << 20;

}  // namespace

// The driver gives allocations whose lives do not overlap the same addresses, and maps them all.
Result<GraphFootprint> GraphFootprint::of(const NativeGraph& graph) {
  std::vector<AddressRange> ranges;
  for (const NativeGraph::Node& node : graph.nodes.all()) {
    if (node.kind != NodeKind::allocate) continue;
    CUDA_MEM_ALLOC_NODE_PARAMS params{};
    SAFECU_TRY(check(api().GraphMemAllocNodeGetParams(node.native, &params)));
    if (params.poolProps.location.id != graph.context()->ordinal()) continue;
    ranges.push_back({params.dptr, params.bytesize});
  }
  std::ranges::sort(ranges, {}, &AddressRange::first);
  GraphFootprint footprint;
  std::uint64_t covered = 0;
  for (const auto& [first, size] : ranges) {
    const std::uint64_t start = std::max(first, covered);
    covered = std::max(covered, first + size);
    footprint.bytes_ += covered - std::min(start, covered);
  }
  footprint.bytes_ = (footprint.bytes_ + granule - 1) / granule * granule;
  return footprint;
}

Result<void> GraphFootprint::make_room(StreamState& stream, Resource& executable) {
  const Context& context = *stream.context();
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context.native()));
  if (SAFECU_TRY(reserved_for_graphs(context.ordinal())) >= reserved_when_mapped_) return {};
  // The margin is for the gaps between the allocations.
  if (SAFECU_TRY(free_bytes()) >= bytes_ + bytes_ / 8 + granule) return {};
  Split split;
  SAFECU_TRY(split.add(stream.timeline(), "the launch or upload of an executable"));
  if (SAFECU_TRY(is_capturing(stream.native()))) return {};  // The launch is refused for that.
  detail::make_room(context);
  if (SAFECU_TRY(free_bytes()) >= bytes_) return {};
  // Graphs that run before this one share their memory with it, but only a trim shows how much.
  SAFECU_TRY(check(api().StreamSynchronize(stream.native())));
  SAFECU_TRY(executable.wait_idle());
  detail::make_room(context);
  if (SAFECU_TRY(free_bytes()) >= bytes_) return {};
  return with_free_memory(
      fail(Errc::out_of_memory, "its allocate nodes need ", bytes_, " bytes").value(), context);
}

void GraphFootprint::note_mapped(const Context& context, bool stays_allocated) {
  reserved_when_mapped_ =
      stays_allocated ? 0
                      : std::max(bytes_, reserved_for_graphs(context.ordinal()).value_or(SIZE_MAX));
}

}  // namespace safecu::detail
