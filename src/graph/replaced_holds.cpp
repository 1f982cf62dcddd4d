#include "graph/replaced_holds.hpp"

namespace safecu::detail {
namespace {

constexpr std::size_t word_size = sizeof(CUdeviceptr);

std::uint64_t word_at(const std::vector<std::byte>& bytes, std::size_t offset) {
  std::uint64_t word = 0;
  std::memcpy(&word, bytes.data() + offset, word_size);
  return word;
}

}  // namespace

void ReplacedHolds::add(const Content& old, Hold held) {
  AddressRange range = held.resource->addresses();
  // The keep-alive of an `unsafe::pointer` stands for that one address.
  if (range.size == 0 && held.offset != Hold::no_offset) {
    const std::uint64_t address = word_at(old.call.bytes, held.offset);
    range = {address, address != 0 ? 1U : 0U};
  }
  // Graph memory belongs to its graph, which checks each node that is given it.
  if (held.resource->graph() != 0) range = {};
  entries_.push_back({range, held.offset, std::move(held.resource)});
  sorted_ = entries_.size() == 1;
}

void ReplacedHolds::write(Content& content, const ArgWrite& write) {
  const auto replaced = [&](const Hold& held) {
    if (held.offset == Hold::no_offset) return false;
    if (held.offset == write.offset && write.resource != nullptr) return true;
    const std::uint32_t first = std::max(held.offset, write.offset);
    const std::uint32_t last = std::min(held.offset + 8, write.offset + write.size);
    return first < last &&
           std::memcmp(content.call.bytes.data() + first,
                       static_cast<const std::byte*>(write.data) + (first - write.offset),
                       last - first) != 0;
  };
  std::vector<Hold>& holds = content.holds;
  for (std::size_t i = holds.size(); i-- > 0;) {
    if (!replaced(holds[i])) continue;
    std::swap(holds[i], holds.back());
    add(content, std::move(holds.back()));
    holds.pop_back();
  }
  if (write.resource != nullptr) {
    holds.push_back({Ref<Resource>::share(write.resource), write.offset, write.is_field});
  }
  std::memcpy(content.call.bytes.data() + write.offset, write.data, write.size);
}

void ReplacedHolds::add_all(const Content& old) {
  for (const Hold& held : old.holds) add(old, held);
}

void ReplacedHolds::add_fields(const Content& old) {
  for (const Hold& held : old.holds) {
    if (held.in_field) add(old, held);
  }
}

const ReplacedHolds::Entry* ReplacedHolds::find(std::uint64_t address) const {
  const auto first_of = [](const Entry& entry) { return entry.range.first; };
  const auto after = std::ranges::upper_bound(entries_, address, {}, first_of);
  return after != entries_.begin() && after[-1].range.contains(address) ? &after[-1] : nullptr;
}

void ReplacedHolds::pass_on(Content& content) {
  if (entries_.empty()) return;
  if (!std::exchange(sorted_, true)) {
    std::ranges::sort(entries_, {}, [](const Entry& entry) {
      return std::pair(entry.range.first, entry.range.size);
    });
  }
  std::vector<Hold>& holds = content.holds;
  const std::vector<std::byte>& bytes = content.call.bytes;
  const auto check_word = [&](std::uint32_t offset) {
    const Entry* entry = find(word_at(bytes, offset));
    if (entry != nullptr && std::ranges::find(holds, offset, &Hold::offset) == holds.end()) {
      holds.push_back({entry->resource, offset, true});
    }
  };
  for (std::uint32_t offset = 0; offset + word_size <= bytes.size(); offset += word_size) {
    check_word(offset);
  }
  for (const Entry& entry : entries_) {  // A packed struct's field is found in its old place.
    if (entry.offset % word_size != 0 && entry.offset + word_size <= bytes.size()) {
      check_word(entry.offset);
    }
  }
  if (!content.nested) return;
  for (const std::uint64_t word : content.nested->words) {
    if (const Entry* entry = find(word)) holds.push_back({entry->resource, Hold::no_offset, true});
  }
  keep_distinct(holds,
                [](const Hold& each) { return std::pair(each.resource.shared(), each.in_field); });
}

}  // namespace safecu::detail
