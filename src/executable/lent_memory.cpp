#include "executable/lent_memory.hpp"

namespace safecu::detail {
namespace {

/// The end of a stream's work so far, with an event there that another stream can wait for.
Result<Fence> end_with_event(Timeline& timeline) {
  Split split;
  SAFECU_TRY(split.add(timeline, "a use of graph memory outside its graph"));
  Fence end{Ref<Timeline>::share(&timeline), timeline.fence()};
  if (timeline.has_reached(end.position) || SAFECU_TRY(timeline.ensure_event())) return end;
  return fail(Errc::invalid_state,
              "the graph memory was used on a stream that has since begun a capture");
}

/// Whether the executable's own nodes hold `buffer`, but only as they have the same address.
bool is_only_found(const NodeTable& table, const Resource& buffer) {
  if (!table.operations().holdings().holds(buffer)) return false;
  const auto names_it = [&](const ResourceAccess& access) {
    return &resource_of(access) == &buffer && access.origin != Origin::found;
  };
  for (NodeIndex index = 0; index < table.size(); ++index) {
    if (std::ranges::any_of(table[index].accesses, names_it)) return false;
  }
  return true;
}

}  // namespace

Result<Bytes> LentMemory::lend(StreamState& stream, const Bytes& memory, NativeExecutable& native,
                               const LaunchOrder& order) {
  const Allocation& allocation = *SAFECU_TRY(state_of(memory));
  SAFECU_TRY(may_call_driver());
  if (stream.context().get() != native.context().get()) {
    return fail(Errc::invalid_argument, "the stream is of another context than the graph");
  }
  const auto& lifetimes = native.source().memory;
  const auto lifetime = lifetimes.find(&allocation);
  if (lifetime == lifetimes.end() || lifetime->second.free != no_node ||
      !std::ranges::binary_search(native.left_allocated, allocation.memory().address)) {
    return fail(Errc::invalid_argument, "it is not memory that this graph leaves allocated");
  }
  if (order.last_launch() == nullptr) {
    return fail(Errc::invalid_state, "the memory does not exist before the first launch");
  }
  if (!buffers_.contains(&allocation)) {
    const Fence launched = SAFECU_TRY(end_with_event(*order.last_launch()));
    Work work(stream);
    SAFECU_TRY(work.begin("a use of graph memory outside its graph"));
    SAFECU_TRY(work.refuse_capture("it cannot wait for the launch"));
    SAFECU_TRY(work.timeline().wait_for(launched));
    buffers_[&allocation] =
        Allocation::after_graph(work.timeline(), allocation.memory(), hold(native));
  }
  return Bytes{buffers_[&allocation], memory.address, memory.size};
}

Result<void> LentMemory::take_back(const NodeTable& table, LaunchOrder& order) {
  SAFECU_TRY(may_call_driver());
  std::vector<Timeline*> users;
  for (const auto& [allocation, buffer] : buffers_) {
    if (buffer->has_other_refs(is_only_found(table, *buffer) ? 2 : 1)) {
      return fail(Errc::invalid_state, "it would free ", buffer->memory().size,
                  " bytes from memory_after_launch that a slice, a graph or a texture still holds "
                  "(a dropped texture does until collect())");
    }
    buffer->for_each_timeline([&](Timeline& timeline) { users.push_back(&timeline); });
  }
  for (Timeline* user : users) order.wait_before_launch(SAFECU_TRY(end_with_event(*user)));
  buffers_.clear();
  return {};
}

}  // namespace safecu::detail
