// Batching: a second instance that takes patches, and the choice between the two.
#pragma once

#include "executable/instance.hpp"

namespace safecu::detail {

/// A host update of a device-updatable node costs eight times the usual, and a graph of such nodes
/// runs longer. So batching keeps a plain and a patchable instance, launches the one that suits the
/// step, and notes what the other has missed.
class Batcher {
 public:
  Batcher(const ExecutableParts& parts, Instance& plain, CUgraphExec handle,
          std::vector<CUgraphNode> nodes);

  Instance& patchable() { return patchable_; }

  /// The instance for the next launch.
  [[nodiscard]] Result<Instance*> choose();
  bool has_missed(const Instance& instance) const {
    return !(&instance == &plain_ ? plain_missed_ : patchable_missed_).nodes.empty();
  }
  bool plain_has_missed(NodeIndex index) const { return plain_missed_.bits[index] != 0; }

  /// Notes the staged changes as missed by the other instance, and stages what this one has missed.
  void aim_at(const Instance& instance);
  /// Notes changes that the plain instance alone has been sent.
  void sent_to_plain(NodeIndex index, std::uint8_t what) { patchable_missed_.add(index, what); }

  /// Sends a step to the patchable instance if that has missed nothing, and each change is one
  /// argument of up to 8 bytes. Returns false if the caller must take the general path.
  [[nodiscard]] Result<bool> try_small_patches(Patcher& patcher, Work& work);

 private:
  /// The changes that went to the other instance only.
  struct Missed {
    explicit Missed(std::size_t count) : bits(count) { nodes.reserve(count); }
    [[gnu::noinline]] void add(NodeIndex index, std::uint8_t what) {
      if (bits[index] == 0) nodes.push_back(index);
      bits[index] |= what | Stage::listed;
    }

    std::vector<std::uint8_t> bits;  // Those of `Slot::staged`, for each node.
    std::vector<NodeIndex> nodes;    // Those that have any.
  };

  bool patching_pays();
  bool host_would_meet_patch() const;

  NodeTable& table_;
  const LaunchOrder& order_;
  Instance& plain_;
  Instance patchable_;
  Missed plain_missed_;
  Missed patchable_missed_;
  std::size_t regret_ = 0;  // What the plain instance would have saved lately, in host updates.
};

}  // namespace safecu::detail
