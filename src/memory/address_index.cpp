#include "memory/address_index.hpp"

namespace safecu::detail {
namespace {

std::uint64_t id_of(const Allocation& allocation) {
  return reinterpret_cast<std::uintptr_t>(&allocation);
}

}  // namespace

constinit AddressBounds handed_out;
constinit const AddressIndex::Entry AddressIndex::nothing{};

void AddressBounds::widen(std::uint64_t from, std::uint64_t to) {
  if (from >= to) return;
  if (from < first.load()) first.store(from);
  if (to > end.load()) end.store(to);
  const std::uint64_t lowest = from >> region_shift;
  const std::uint64_t highest = std::min((to - 1) >> region_shift, lowest + region_count - 1);
  for (std::uint64_t region = lowest; region <= highest; ++region) {
    if (has_region_of(region << region_shift)) continue;
    regions[region % region_count / 64].fetch_or(std::uint64_t{1} << region % 64);
  }
}

DropWatch::DropWatch(Timeline& origin, For use)
    : origin_(Ref<Timeline>::share(&origin)), use_(use) {
  AddressIndex& index = AddressIndex::get();
  const std::lock_guard lock(index.mutex_);
  index.watches_.push_back(this);
}

DropWatch::~DropWatch() {
  AddressIndex& index = AddressIndex::get();
  std::unique_lock lock(index.mutex_);
  std::erase(index.watches_, this);
  // Otherwise captures that overlap in time could hand one on for ever.
  for (Allocation* allocation : kept_) {
    if (!allocation->has_other_refs()) index.erase(*allocation);
  }
  lock.unlock();
  for (Allocation* allocation : kept_) allocation->drop_ref();
}

void DropWatch::note_use() {
  std::unique_lock lock(AddressIndex::get().mutex_);
  const std::vector<Allocation*> kept = kept_;
  lock.unlock();
  for (Allocation* allocation : kept) allocation->note_use(*origin_);
}

/// Returns false if another has that address.
bool AddressIndex::add_owner(Entry& entry) {
  if (spare_nodes_.empty()) return owners_.try_emplace(entry.first, &entry).second;
  Owners::node_type node = std::move(spare_nodes_.back());
  spare_nodes_.pop_back();
  node.key() = entry.first;
  node.mapped() = &entry;
  return owners_.insert(std::move(node)).inserted;
}

void AddressIndex::add(Allocation& allocation) {
  const AddressRange range = allocation.addresses();
  const std::lock_guard lock(mutex_);
  if (allocation.is_indexed_.load(std::memory_order_relaxed)) return;
  if (unused_.empty()) unused_.push_back(&entries_.emplace_back());
  if (2 * entries_.size() > hints_.size()) {
    hints_.assign(2 * hints_.size(), {});
    --hint_shift_;
    for (const auto& [first, owner] : owners_) hint_for(first) = {owner};
  }
  Entry& entry = *unused_.back();
  unused_.pop_back();
  entry = {range.first, 0, &allocation, ++additions_};
  if (allocation.owns_addresses() && add_owner(entry)) {
    entry.owned_size = range.size;
    hint_for(range.first) = {&entry};
  } else {
    others_.insert(range, id_of(allocation), &entry);
  }
  handed_out.widen(range.first, range.end());
  allocation.is_indexed_.store(true, std::memory_order_release);
}

void AddressIndex::erase(Allocation& allocation) {
  const AddressRange range = allocation.addresses();
  const auto owner = owners_.find(range.first);
  const bool is_owner = owner != owners_.end() && owner->second->allocation == &allocation;
  Entry* entry = is_owner ? owner->second : others_.extract(range, id_of(allocation));
  if (is_owner) spare_nodes_.push_back(owners_.extract(owner));
  *entry = {};
  unused_.push_back(entry);
  allocation.is_indexed_.store(false, std::memory_order_relaxed);
  if (is_owner && allocation.memory().kind == MemoryKind::virtual_memory) [[unlikely]]
    promote_oldest_view(range);
}

void AddressIndex::promote_oldest_view(AddressRange range) {
  Entry* oldest = nullptr;
  others_.for_each_overlapping({range.first, 1}, [&](AddressRange /*range*/, Entry* entry) {
    if (entry->allocation->source().range != nullptr &&
        (oldest == nullptr || entry->serial < oldest->serial))
      oldest = entry;
  });
  if (oldest == nullptr) return;
  others_.extract(range, id_of(*oldest->allocation));
  add_owner(*oldest);
  oldest->owned_size = range.size;
  ++additions_;  // So that no hint names a borrower instead.
}

bool AddressIndex::remove(Allocation& allocation) {
  std::unique_lock lock(mutex_);
  if (allocation.try_add_ref()) {  // A reader has revived it, and left a reference for this call.
    lock.unlock();
    allocation.drop_ref();
    allocation.drop_ref();
    return false;
  }
  bool is_kept = false;
  for (DropWatch* watch : watches_) {
    if (!watch->is_shared() || (watch->use_ == DropWatch::For::replay && allocation.is_scratch()))
      continue;
    watch->kept_.push_back(&allocation);
    allocation.add_ref();
    is_kept = true;
  }
  if (!is_kept) erase(allocation);
  return !is_kept;
}

std::size_t AddressIndex::watched_bytes() {
  std::size_t most = 0;  // Several watches may keep the same.
  const std::lock_guard lock(mutex_);
  for (const DropWatch* watch : watches_) {
    std::size_t bytes = 0;
    for (const Allocation* kept : watch->kept_) bytes += kept->memory().size;
    most = std::max(most, bytes);
  }
  return most;
}

Allocation* AddressIndex::search(std::uint64_t address, Hint& hint) {
  if (hint.address == address && hint.additions == additions_ &&
      (hint.entry == &nothing || hint.entry->allocation != nullptr)) {
    return hint.entry->allocation;
  }
  const auto after = owners_.upper_bound(address);
  const Entry* best = after != owners_.begin() ? std::prev(after)->second : &nothing;
  if (address - best->first >= best->owned_size) {
    best = &nothing;
    const auto rank = [](const Entry& entry) {
      return std::tuple(entry.allocation->has_keeper(), ~entry.allocation->memory().size,
                        entry.serial);
    };
    others_.for_each_overlapping({address, 1}, [&](AddressRange /*range*/, const Entry* entry) {
      if (best == &nothing || rank(*entry) > rank(*best)) best = entry;
    });
  }
  hint = {best, address, additions_};
  return best->allocation;
}

// With a count of zero, another thread is on its way to `remove`. That must find a reference of its
// own, or the allocation could be gone before it arrives.
void AddressIndex::Reader::add_ref(Allocation& found) {
  if (found.try_add_ref()) return;
  found.add_ref();
  found.add_ref();
}

std::vector<Ref<Resource>> AddressIndex::Reader::all() {
  if (!lock_) lock_.lock();
  std::vector<Ref<Resource>> all;
  all.reserve(index_.entries_.size());
  for (const Entry& entry : index_.entries_) {
    if (entry.allocation == nullptr) continue;
    add_ref(*entry.allocation);
    all.push_back(Ref<Resource>::adopt(entry.allocation));
  }
  return all;
}

}  // namespace safecu::detail
