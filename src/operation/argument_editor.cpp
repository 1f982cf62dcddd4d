#include "operation/argument_editor.hpp"

#include <tuple>

#include "operation/nested.hpp"

namespace safecu::detail {
namespace {

/// The inline `set_arg` writes parameters up to this size, and cannot keep `unnamed` true.
constexpr std::size_t largest_small_param = 16;

std::uint64_t word_at(const KernelLaunch& launch, std::size_t offset) {
  std::uint64_t word = 0;
  std::memcpy(&word, launch.bytes.data() + offset, word_size);
  return word;
}

bool has_access_at(const Operation& operation, std::size_t offset) {
  // What is declared at an offset may come before or after what lies there.
  const std::span there(first_access_from(operation.accesses, offset),
                        first_access_from(operation.accesses, offset + 1));
  return std::ranges::any_of(
      there, [](const ResourceAccess& access) { return access.origin != Origin::declared; });
}

bool overwrites(const ArgWrite& write, const ResourceAccess& access, const KernelLaunch& launch) {
  // Another `uses`, or a newer borrower, can change what the same address is found to be.
  if (access.origin == Origin::found &&
      (launch.has_declared || !write.arg.reached.empty() ||
       !static_cast<const Allocation&>(resource_of(access)).owns_addresses())) {
    return true;
  }
  const bool is_its_place = access.offset == write.offset;
  if (access.origin == Origin::declared) {
    // It goes with the argument or field that it was given for, or with that field's value.
    if (is_its_place && access.in_field == write.is_field) return true;
    if (!access.in_field || access.offset < write.offset) return false;
  } else if (is_its_place && write.access) {
    return true;
  }
  const std::size_t first = std::max<std::size_t>(access.offset, write.offset);
  const std::size_t last =
      std::min<std::size_t>(access.offset + word_size, write.offset + write.arg.size);
  const std::byte* now = launch.bytes.data() + first;
  const std::byte* next = static_cast<const std::byte*>(write.arg.data) + (first - write.offset);
  // The usual size is spelled out, so that it takes no call.
  return (last - first == word_size ? std::memcmp(now, next, word_size)
                                    : std::memcmp(now, next, last - first)) != 0;
}

ResourceAccess field_access(Resource& resource, std::size_t offset, AddressRange range) {
  ResourceAccess access = whole_access(resource);
  access.address = range.first;
  access.offset = offset & ResourceAccess::no_offset;
  access.in_field = true;
  return access;
}

/// Takes `word` out of `range`, and with it the side that is away from `kept`.
void exclude(AddressRange& range, std::uint64_t word, std::uint64_t kept) {
  if (!range.contains(word)) return;
  range = word < kept ? AddressRange{word + 1, range.size - (word + 1 - range.first)}
                      : AddressRange{range.first, word - range.first};
}

}  // namespace

void ArgumentEditor::note(const ResourceAccess& access) {
  Resource& resource = resource_of(access);
  if (access.origin != Origin::given) return dropped_.push_back(&resource);
  AddressRange range = resource.addresses();
  // The keep-alive of an `unsafe::pointer` stands for that one address.
  if (range.size == 0 && access.offset != ResourceAccess::no_offset) {
    range = {access.address, access.address != 0 ? 1U : 0U};
  }
  // Graph memory belongs to its graph, which checks each node that is given it.
  if (resource.graph() != 0) range = {};
  replaced_.push_back({range, static_cast<std::uint32_t>(access.offset), &resource});
  sorted_ = false;
}

void ArgumentEditor::note_all(std::span<const ResourceAccess> accesses) {
  for (const ResourceAccess& access : accesses) note(access);
}

void ArgumentEditor::note_fields(std::span<const ResourceAccess> accesses) {
  for (const ResourceAccess& access : accesses) {
    if (access.in_field) note(access);
  }
}

void ArgumentEditor::write(Operation& operation, const ArgWrite& write, Finder& finder) {
  auto& launch = std::get<KernelLaunch>(operation.action);
  auto& accesses = operation.accesses;
  const std::size_t end = write.offset + write.arg.size;
  const std::size_t start = write.offset - std::min<std::size_t>(write.offset, word_size - 1);
  ResourceAccess* const first = first_access_from(accesses, start);
  ResourceAccess* const last = first_access_from(accesses, end);
  if (write.access && last - first == 1 && first->offset == write.offset &&
      first->origin != Origin::declared) {
    note(std::exchange(*first, *write.access));  // In place, which moves no other.
  } else {
    ResourceAccess* kept = first;
    for (const ResourceAccess& access : std::span(first, last)) {
      overwrites(write, access, launch) ? note(access) : static_cast<void>(*kept++ = access);
    }
    accesses.erase(kept, last);
    if (write.access) accesses.insert(first_access_from(accesses, write.offset), *write.access);
  }
  if (write.access) added_.push_back(&resource_of(*write.access));
  std::memcpy(launch.bytes.data() + write.offset, write.arg.data, write.arg.size);
  add_declared(operation, write.arg, write.offset, write.is_field);
  for (const Reached& reached : write.arg.reached) added_.push_back(reached.bytes.allocation.get());
  finder.search_launch(operation, write.offset, end);

  for (std::size_t offset = write.offset / word_size * word_size;
       launch.unnamed.size != 0 && offset < end && offset + word_size <= launch.bytes.size();
       offset += word_size) {
    if (launch.unnamed.contains(word_at(launch, offset)) && !has_access_at(operation, offset)) {
      launch.unnamed = {};
    }
  }
}

const ArgumentEditor::Replaced* ArgumentEditor::find(std::uint64_t address) const {
  const auto first_of = [](const Replaced& each) { return each.range.first; };
  const auto after = std::ranges::upper_bound(replaced_, address, {}, first_of);
  return after != replaced_.begin() && after[-1].range.contains(address) ? &after[-1] : nullptr;
}

/// Gives the word an access if it needs one. If it stays without, it is taken out of `unnamed`.
void ArgumentEditor::check_word(Operation& operation, std::size_t offset, AddressRange& unnamed) {
  const std::uint64_t word = word_at(std::get<KernelLaunch>(operation.action), offset);
  const Replaced* named = find(word);
  if ((named == nullptr && !unnamed.contains(word)) || has_access_at(operation, offset)) return;
  if (named == nullptr) return exclude(unnamed, word, replaced_.back().range.first);
  operation.accesses.insert(first_access_from(operation.accesses, offset),
                            field_access(*named->resource, offset, named->range));
  added_.push_back(named->resource);
}

// Setting each field of a table of pointers must not read the whole table each time. So a search
// leaves behind the widest range that no plain word points into, and later ones begin with that.
void ArgumentEditor::pass_on_to_launch(Operation& operation, KernelLaunch& launch) {
  const bool skips_large =
      span_.size == 0 || (launch.unnamed.contains(span_.first) &&
                          launch.unnamed.contains(span_.first + span_.size - 1));
  AddressRange unnamed{0, skips_large ? 0 : UINT64_MAX};
  std::size_t offset = 0;
  const auto check_words_before = [&](std::size_t end) {
    for (; offset < end && offset + word_size <= launch.bytes.size(); offset += word_size) {
      check_word(operation, offset, unnamed);
    }
  };
  for (const ParamSpec& param : launch.layout().specs) {
    if (!skips_large || param.size <= largest_small_param) continue;
    check_words_before(param.offset);
    offset = std::max(offset, (param.offset + param.size) / word_size * word_size);
  }
  check_words_before(launch.bytes.size());
  if (!skips_large) launch.unnamed = unnamed;

  AddressRange ignored;
  for (const std::uint32_t place :
       unaligned_) {  // A packed struct's field is found in its old place.
    if (place + word_size > launch.bytes.size()) break;
    check_word(operation, place, ignored);
  }
}

void ArgumentEditor::sort_replaced() {
  std::ranges::sort(replaced_, {}, [](const Replaced& each) {
    return std::pair(each.range.first, each.range.size);
  });
  std::uint64_t first = UINT64_MAX;
  std::uint64_t end = 0;
  unaligned_.clear();
  for (const Replaced& each : replaced_) {
    if (each.offset % word_size != 0) unaligned_.push_back(each.offset);
    if (each.range.size == 0) continue;
    first = std::min(first, each.range.first);
    end = std::max(end, each.range.first + each.range.size);
  }
  keep_distinct(unaligned_, std::identity());
  span_ = {first, end - std::min(first, end)};
}

void ArgumentEditor::pass_on(Operation& operation) {
  if (replaced_.empty()) return;
  if (!std::exchange(sorted_, true)) sort_replaced();
  if (auto* launch = operation.as<KernelLaunch>()) return pass_on_to_launch(operation, *launch);
  if (operation.nested() == nullptr) return;
  for (const std::uint64_t word : operation.nested()->words) {
    const Replaced* named = find(word);
    if (named == nullptr) continue;
    operation.accesses.push_back(
        field_access(*named->resource, ResourceAccess::no_offset, named->range));
  }
  keep_distinct_accesses(operation);
}

void keep_distinct_accesses(Operation& operation) {
  const auto key = [](const ResourceAccess& each) {
    return std::tuple<Shared*, std::uint64_t, std::uint64_t, bool, bool, Origin>(
        each.resource, each.address, each.size, each.writes, each.in_field, each.origin);
  };
  auto& accesses = operation.accesses;
  std::ranges::sort(accesses, {}, key);
  accesses.erase(std::ranges::unique(accesses).begin(), accesses.end());
}

}  // namespace safecu::detail
