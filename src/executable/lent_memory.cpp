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

}  // namespace

Result<Bytes> LentMemory::lend(StreamState& stream, const Bytes& memory, NativeExecutable& native,
                               const LaunchOrder& order) {
  const Allocation& allocation = *SAFECU_TRY(state_of(memory));
  SAFECU_TRY(may_call_driver());
  const auto& lifetimes = native.source().memory;
  const auto lifetime = lifetimes.find(&allocation);
  if (lifetime == lifetimes.end() || lifetime->second.free != no_node ||
      std::ranges::count(native.left_allocated, allocation.memory().address) == 0) {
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
    // The executable's own nodes may have found it by its address.
    if (buffer->has_other_refs(table.operations().holdings().holds(*buffer) ? 2 : 1)) {
      return fail(Errc::invalid_state, "it would free ", buffer->memory().size,
                  " bytes from memory_after_launch that a slice or another graph still holds");
    }
    buffer->for_each_timeline([&](Timeline& timeline) { users.push_back(&timeline); });
  }
  for (Timeline* user : users) order.wait_before_launch(SAFECU_TRY(end_with_event(*user)));
  buffers_.clear();
  return {};
}

bool LentMemory::contains(const Resource& buffer) const {
  return std::ranges::any_of(buffers_,
                             [&](const auto& each) { return each.second.get() == &buffer; });
}

}  // namespace safecu::detail
