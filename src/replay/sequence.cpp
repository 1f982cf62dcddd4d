#include "replay/sequence.hpp"

#include "graph/native_graph.hpp"

namespace safecu::detail {

Sequence::Sequence(const Step& step, const std::vector<Arc>* edges)
    : items_(step.items),
      priority_(step.priority),
      green_(Ref<GreenState>::share(step.green)),
      edges_(edges != nullptr ? std::optional(*edges) : std::nullopt),
      accesses_(step.accesses),
      bytes_(bytes_for(step)) {
  std::vector<KernelState*> kernels(items_.size());
  std::ranges::transform(items_, kernels.begin(), &StepItem::kernel);
  keep_distinct(kernels, std::identity());
  for (KernelState* kernel : kernels) {
    if (kernel != nullptr) kernels_.push_back(Ref<KernelState>::share(kernel));
  }
  changes_.items.reserve(items_.size());
}

std::size_t Sequence::bytes_for(const Step& step) {
  constexpr std::size_t node_bytes = 8 << 10;
  constexpr std::size_t copies_of_values = 4;  // Ours, the graph's, the executable's, the GPU's.
  return step.items.size() * node_bytes + copies_of_values * step.values().size_bytes();
}

bool Sequence::takes(const Step& step, const std::vector<Arc>& edges) {
  if (!edges_ || !have_same_bytes(*edges_, edges)) return false;
  accesses_ = step.accesses;
  return true;
}

bool Sequence::has_expired_kernel() const {
  return std::ranges::any_of(kernels_,
                             [](const Ref<KernelState>& kernel) { return kernel->is_expired(); });
}

// Costs are to the step's completion, in host updates. The patch kernel delays the graph, and
// nodes that take patches run a little longer.
bool Sequence::should_switch(bool has_room) {
  const std::size_t by_patch = 48 + items_.size() / 10;
  const std::size_t by_host = changes_.patchable;
  const bool patches = current_ == patched_.get();
  if (changes_.has_new_block) {
    regret_ = 0;
    return patches;
  }
  const std::size_t now = patches ? by_patch : by_host;
  const std::size_t otherwise = patches ? by_host : by_patch;
  regret_ = now > otherwise ? regret_ + now - otherwise : 0;
  // A switch may have to send every node, and an instantiation costs several times that.
  if (patched_) return regret_ > items_.size();
  return may_patch_ && has_room && regret_ > 4 * items_.size();
}

Result<void> Sequence::launch(const Step& step, Work& work, std::size_t spare_bytes,
                              std::atomic<std::uint64_t>& instantiations) {
  using Updates = CachedExecutable::Updates;
  const auto create = [&](Updates updates) {
    auto made = CachedExecutable::create(Ref<Context>::share(&work.context()), step,
                                         edges_ ? &*edges_ : nullptr, updates);
    if (made) ++instantiations;
    return made;
  };
  if (!plain_) plain_ = SAFECU_TRY(create(Updates::by_host));
  if (patched_ && patched_->has_failed()) {
    patched_.reset();
    current_ = nullptr;
    may_patch_ = false;
  }
  if (current_ == nullptr) current_ = plain_.get();

  current_->compare(step, changes_);
  if (should_switch(bytes_ <= spare_bytes)) {
    regret_ = 0;
    if (!patched_) {
      auto made = create(Updates::by_patch_kernel);
      may_patch_ = made.has_value();
      if (made) patched_ = std::move(*made);
    }
    current_ = patched_ && current_ == plain_.get() ? patched_.get() : plain_.get();
    current_->compare(step, changes_);
    if (changes_.has_new_block && current_ != plain_.get()) {
      current_ = plain_.get();
      current_->compare(step, changes_);
    }
  }
  ++failures_in_a_row_;
  SAFECU_TRY(current_->update(step, changes_, work));
  SAFECU_TRY(current_->launch(work));
  failures_in_a_row_ = 0;
  return {};
}

}  // namespace safecu::detail
