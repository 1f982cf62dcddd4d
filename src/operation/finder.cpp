#include "operation/finder.hpp"

namespace safecu::detail {
namespace {

/// A write to all of `found`, unless a slice that the operation declares has `address` in it.
ResourceAccess access_for(std::span<const ResourceAccess> accesses, Allocation& found,
                          std::uint64_t address) {
  const auto slice = std::ranges::find_if(accesses, [&](const ResourceAccess& access) {
    return access.origin == Origin::declared && range_of(access).contains(address);
  });
  ResourceAccess access = slice != accesses.end() ? *slice : whole_access(found);
  access.offset = ResourceAccess::no_offset;
  access.resource = &found;
  access.in_field = false;
  access.origin = Origin::found;
  return access;
}

}  // namespace

[[gnu::noinline]] bool finds_are_ready(const Layout& layout, const Timeline& timeline,
                                       std::span<const Arg> args) {
  AddressIndex::Reader reader;
  bool ready = true;
  const ParamSpec* spec = layout.specs.data();
  for (const Arg& arg : args) {
    for_each_find(reader, arg, spec++->offset,
                  [&](const Allocation& found, std::uint64_t /*word*/) {
                    ready &= found.ready_on(timeline);
                  });
  }
  return ready;
}

void Finder::search_launch(Operation& operation, std::size_t first, std::size_t end) {
  const auto& launch = std::get<KernelLaunch>(operation.action);
  auto& accesses = operation.accesses;
  AddressIndex::Reader reader;
  const std::size_t first_word = first / word_size * word_size;
  std::ptrdiff_t next = first_access_from(accesses, first_word) - accesses.begin();
  const auto add = [&](std::uint64_t word, std::size_t offset) {
    ResourceAccess* place = accesses.begin() + next;
    ResourceAccess* own = nullptr;  // The keep-alive of an `unsafe::pointer`.
    bool is_known = false;
    for (; place != accesses.end() && place->offset <= offset; ++place) {
      if (place->offset != offset || place->origin == Origin::declared) continue;
      is_known |= place->size != 0;
      own = place;
    }
    next = place - accesses.begin();
    if (is_known) return;
    Allocation* found = reader.find(word);
    if (found == nullptr || !may_use(*found)) return;
    if (own != nullptr) own->in_field = true;
    ResourceAccess access = access_for(
        std::span(accesses).first(launch.has_declared ? accesses.size() : 0), *found, word);
    access.offset = offset & ResourceAccess::no_offset;
    accesses.insert(place, access);
    hold_found(*found);
  };
  const std::size_t last_end = std::min(end, launch.bytes.size()) + word_size - 1;
  for (const ParamSpec& param : launch.layout().specs) {
    const std::size_t from = std::max<std::size_t>(param.offset, first_word);
    const std::size_t to = std::min<std::size_t>(param.offset + param.size, last_end);
    if (from < to) for_each_likely_address(launch.bytes.data() + from, to - from, from, add);
  }
}

void Finder::search_range(Operation& operation, AddressRange range, bool writes) {
  const auto is_given = [&](const ResourceAccess& access) {
    return access.origin == Origin::given && range_of(access).covers(range);
  };
  if (range.size == 0 || std::ranges::any_of(operation.accesses, is_given)) return;
  AddressIndex::Reader reader;
  Allocation* found = reader.find(range.first);
  if (found == nullptr || !may_use(*found)) return;
  operation.accesses.push_back(range_access(found, range.overlap(found->addresses()), writes));
  operation.accesses.end()[-1].origin = Origin::found;
  hold_found(*found);
}

void Finder::declare_raw_work(Operation& operation, std::span<const Arg> args) {
  auto& accesses = operation.accesses;
  for (const Arg& arg : args) {
    if (arg.resource != nullptr) {
      accesses.push_back(ResourceAccess::of(arg, {}, ResourceAccess::no_offset));
      accesses.end()[-1].origin = Origin::declared;
    }
    add_declared(operation, arg, ResourceAccess::no_offset, false);
  }
  for (const ResourceAccess& access : accesses) hold(resource_of(access));
  AddressIndex::Reader reader;
  for (const Arg& arg : args) {
    for_each_find(reader, arg, 0, [&](Allocation& found, std::uint64_t word) {
      if (found.graph() != 0) return;  // A declared access would make its order matter.
      accesses.push_back(access_for(accesses, found, word));
      accesses.end()[-1].origin = Origin::declared;
      hold_found(found);
    });
  }
}

void Finder::release() noexcept {
  // One at a time, as a user's destructor may call this again.
  while (!held_.empty()) {
    Resource* last = held_.end()[-1];
    held_.erase(held_.end() - 1, held_.end());
    last->drop_ref();
  }
}

}  // namespace safecu::detail
