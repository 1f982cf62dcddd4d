#include "replay/cached_executable.hpp"

#include "executable/instantiate.hpp"

namespace safecu::detail {
namespace {

/// One thread applies all of a node's patches, so a larger argument block is left to the host.
constexpr std::size_t most_patched_words = LaunchValues::words + 64;

bool takes_patches(const StepItem& item) {
  return item.kind == StepItem::Kind::launch && item.words <= most_patched_words &&
         !item.launch_traits().grid_is_special();
}

/// The first index from `from` at which they differ, or `count`. Most words are the same.
std::size_t first_difference(const std::uint64_t* left, const std::uint64_t* right,
                             std::size_t from, std::size_t count) {
  const auto differs = [&](std::size_t at) { return left[at] ^ right[at]; };
  while (from + 4 <= count &&
         (differs(from) | differs(from + 1) | differs(from + 2) | differs(from + 3)) == 0) {
    from += 4;
  }
  while (from < count && differs(from) == 0) ++from;
  return from;
}

}  // namespace

CachedExecutable::CachedExecutable(Ref<StepGraph> graph, const Step& step)
    : graph_(std::move(graph)),
      nodes_(step.items.size()),
      sent_(step.values().begin(), step.values().end()),
      item_of_word_(sent_.size()) {
  for (Vertex index = 0; index < step.items.size(); ++index) {
    std::fill_n(&item_of_word_[step.items[index].first], step.items[index].words, index);
  }
}

Result<void> CachedExecutable::add_nodes(const Step& step, const std::vector<Arc>* edges,
                                         Updates updates) {
  std::vector<CUgraphNode> after;
  std::size_t edge = 0;
  for (Vertex index = 0; index < nodes_.size(); ++index) {
    after.clear();
    const bool is_in_line = edges == nullptr && index > 0;
    if (is_in_line) after.push_back(nodes_[index - 1].native);
    for (; edges != nullptr && edge < edges->size() && (*edges)[edge].to == index; ++edge) {
      after.push_back(nodes_[(*edges)[edge].from].native);
    }
    const bool may_start_early = is_in_line && step.items[index - 1].kind == StepItem::Kind::launch;
    Node& node = nodes_[index];
    node.native = SAFECU_TRY(add_step_node(*graph_, step, index, after, may_start_early));
    if (updates == Updates::by_host || !takes_patches(step.items[index])) continue;
    const Layout& layout = step.items[index].kernel->known_binding(*graph_->context())->layout;
    node.argument_bytes = static_cast<std::uint32_t>(layout.block_size);
    Result<CUgraphDeviceNode> on_device = set_device_updatable(node.native);
    if (on_device || !declined(on_device.error()))
      node.on_device = SAFECU_TRY(std::move(on_device));
  }
  return {};
}

Result<std::unique_ptr<CachedExecutable>> CachedExecutable::create(const Ref<Context>& context,
                                                                   const Step& step,
                                                                   const std::vector<Arc>* edges,
                                                                   Updates updates) {
  Ref<StepGraph> empty = SAFECU_TRY(StepGraph::create(context));
  std::unique_ptr<CachedExecutable> made(new CachedExecutable(std::move(empty), step));
  StepGraph& graph = *made->graph_;
  bool has_priorities = false;
  for (const StepItem& item : step.items) {
    if (item.kind != StepItem::Kind::launch) continue;
    has_priorities |= item.launch_traits().has_priority;
    const KernelState::Pin code = SAFECU_TRY(item.kernel->pin());
    if (std::ranges::find(graph.code, code.get(), &Ref<Resource>::get) == graph.code.end()) {
      graph.code.push_back(hold(*code));
    }
  }
  if (updates == Updates::by_patch_kernel) {
    made->patcher_ = SAFECU_TRY(Patcher::create(context, step.items.size()));
    graph.is_heavy = true;
  }
  SAFECU_TRY(made->add_nodes(step, edges, updates));
  SAFECU_TRY(graph.instantiate(has_priorities));
  return made;
}

void CachedExecutable::compare(const Step& step, Changes& changes) const {
  changes.items.clear();
  changes.patchable = 0;
  changes.has_new_block = false;
  const std::uint64_t* const values = step.values().data();
  const std::uint64_t* const sent = sent_.data();
  const std::size_t count = sent_.size();
  for (std::size_t word = 0;;) {
    word = first_difference(values, sent, word, count);
    if (word == count) return;
    const Vertex index = item_of_word_[word];
    const StepItem& item = step.items[index];
    word = item.first + item.words;
    changes.items.push_back(index);
    if (!takes_patches(item)) continue;
    ++changes.patchable;
    changes.has_new_block |= values[item.first + 1] != sent[item.first + 1];
  }
}

void CachedExecutable::add_patches(const Step& step, Vertex index) {
  const StepItem& item = step.items[index];
  const CUgraphDeviceNode node = nodes_[index].on_device;
  const std::uint64_t* const values = &step.values()[item.first];
  std::uint64_t* const sent = &sent_[item.first];
  if (values[0] != sent[0]) patcher_->add({node, sent[0] = values[0], 0, Patch::set_grid});
  const std::size_t size = nodes_[index].argument_bytes;
  for (std::size_t word = LaunchValues::words; word < item.words; ++word) {
    if (values[word] == sent[word]) continue;
    const std::size_t offset = (word - LaunchValues::words) * word_size;
    patcher_->add({node, sent[word] = values[word], static_cast<std::uint32_t>(offset),
                   static_cast<std::uint32_t>(std::min(size - offset, word_size))});
  }
}

Result<void> CachedExecutable::update(const Step& step, const Changes& changes, Work& work) {
  graph_->note_use(work.timeline());
  graph_->forget_finished_uses(&work.timeline());
  bool has_patches = false;
  for (const Vertex index : changes.items) {
    const StepItem& item = step.items[index];
    has_patches |= nodes_[index].on_device != nullptr;
    if (nodes_[index].on_device != nullptr) continue;
    needs_upload_ = true;
    const CUresult result = set_step_node(*graph_, nodes_[index].native, step, item);
    if (result != CUDA_SUCCESS) [[unlikely]] {
      sent_[item.first] = UINT64_MAX;  // No step has that, and the driver may have taken a part.
      return driver_failure(result, {"updating operation ", index});
    }
    std::copy_n(&step.values()[item.first], item.words, &sent_[item.first]);
  }
  if (!has_patches) return {};

  if (needs_upload_) {
    SAFECU_TRY(check(api().GraphUpload(graph_->executable, work.native()), "uploading"));
    needs_upload_ = false;
  }
  patcher_->reset(0);
  for (const Vertex index : changes.items) {
    if (nodes_[index].on_device != nullptr) add_patches(step, index);
  }
  std::uint64_t launches = 0;
  Result<void> patched = patcher_->send(work, launches);
  has_lost_patches_ = !patched;
  return patched;
}

Result<void> CachedExecutable::launch(Work& work) {
  return check(api().GraphLaunch(graph_->executable, work.native()), "launching");
}

}  // namespace safecu::detail
