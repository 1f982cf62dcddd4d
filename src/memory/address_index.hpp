// Finding the allocation that an address points into.
#pragma once

#include <deque>
#include <map>
#include <safecu/detail/address_bounds.hpp>

#include "memory/allocation.hpp"
#include "resource/spin.hpp"

namespace safecu::detail {

/// While it lasts, an indexed allocation that loses its last reference stays alive and in the
/// index. A capture has one, as other code's nodes are read only at its end.
class DropWatch {
 public:
  /// A replay's leaves out scratch memory, which it uses again in the order of its operations.
  enum class For { capture, replay };

  /// It begins once `origin` is open to others, or `widen` is called.
  explicit DropWatch(Timeline& origin, For use = For::capture);
  DropWatch(const DropWatch&) = delete;
  DropWatch& operator=(const DropWatch&) = delete;
  /// It drops what it has kept, so no lock may be held.
  ~DropWatch();

  /// Other code may reach the capture through another stream.
  void widen() { is_wide_.store(true); }
  /// Has what it has kept outlive the work on its stream.
  void note_use();
  /// Whether other code may have added nodes and edges.
  bool is_shared() const { return is_wide_.load() || origin_->is_open_to_others(); }

 private:
  friend class AddressIndex;

  const Ref<Timeline> origin_;
  const For use_;
  std::atomic<bool> is_wide_{false};
  std::vector<Allocation*> kept_;  // Each with a reference. The index's lock guards it.
};

/// The allocations whose addresses have been handed out. Others are in no argument's bytes, and pay
/// nothing for it.
///
/// Where allocations overlap, an address has only one: otherwise a node that is given the same
/// memory, borrowed anew at each step, would hold all that were ever made. The owner comes first,
/// then one with a keep-alive, then the shortest, then the newest. Of the views of a
/// `VirtualRange`, the oldest is the owner.
class AddressIndex {
 public:
  static AddressIndex& get() { return immortal<AddressIndex>(); }

  void add(Allocation& allocation);
  /// For one whose count has reached zero. Returns false if it lives on instead.
  bool remove(Allocation& allocation);

  /// The size of the dropped allocations that a `DropWatch` keeps.
  std::size_t watched_bytes();

  /// Takes the lock at its first lookup. Nothing may be dropped while it lasts.
  class Reader {
   public:
    /// Null if there is none. The result stays valid while this does.
    [[gnu::always_inline]] Allocation* find(std::uint64_t address) {
      if (!lock_) lock_.lock();
      Hint& hint = index_.hint_for(address);
      if (address - hint.entry->first < hint.entry->owned_size) [[likely]]
        return hint.entry->allocation;
      return index_.search(address, hint);
    }
    /// Gives the caller a reference to what `find` gave.
    static void add_ref(Allocation& found);
    /// The same for all that are in the index.
    std::vector<Ref<Resource>> all();

   private:
    AddressIndex& index_ = get();
    std::unique_lock<SpinLock> lock_{index_.mutex_, std::defer_lock};
  };

 private:
  friend DropWatch;

  /// It is never freed, so a hint may point to one that has been emptied or used again.
  struct Entry {
    std::uint64_t first = 0;
    std::uint64_t owned_size = 0;  // 0 unless the allocation owns its addresses.
    Allocation* allocation = nullptr;
    std::uint64_t serial = 0;  // The value of `additions_` after it was added.
  };
  /// The last answer for some addresses. An owner's entry proves itself by its range. Any other
  /// holds for that one address, until an allocation is added.
  struct Hint {
    const Entry* entry = &nothing;
    std::uint64_t address = 0;
    std::uint64_t additions = 0;
  };

  static const Entry nothing;

  Hint& hint_for(std::uint64_t address) {
    constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    return hints_[(address / allocation_alignment * golden_ratio) >> hint_shift_];
  }
  Allocation* search(std::uint64_t address, Hint& hint);
  bool add_owner(Entry& entry);
  void erase(Allocation& allocation);
  void promote_oldest_view(AddressRange range);

  SpinLock mutex_;  // A temporary takes it three times, and it is never held for long.
  int hint_shift_ = 64 - 10;
  std::vector<Hint> hints_{1 << 10};  // At least twice as many as there are entries.
  std::uint64_t additions_ = 0;
  std::deque<Entry> entries_;
  std::vector<Entry*> unused_;
  using Owners = std::map<std::uint64_t, Entry*>;
  Owners owners_;  // By first address. None overlap.
  std::vector<Owners::node_type> spare_nodes_;
  RangeSet<Entry*> others_;
  std::vector<DropWatch*> watches_;
};

}  // namespace safecu::detail
