#include "replay/step.hpp"

#include "operation/finder.hpp"

namespace safecu::detail {
namespace {

Allocation* allocation_at(const Operation& operation, CUdeviceptr address) {
  const auto* access = std::ranges::find_if(operation.accesses, [&](const ResourceAccess& each) {
    return range_of(each).contains(address);
  });
  return static_cast<Allocation*>(&resource_of(*access));  // Only memory has a range.
}

/// An update cannot move an operand to another kind of memory or another device.
std::uint64_t place_of(const Allocation& memory) {
  return digest({static_cast<std::uint64_t>(memory.memory().kind), memory.context()->id()});
}

}  // namespace

std::uint64_t digest(std::initializer_list<std::uint64_t> numbers) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(numbers.begin()), numbers.size() * sizeof(std::uint64_t)});
}

LaunchTraits LaunchTraits::of(const LaunchConfig& config, const Dim3& required_cluster) {
  const bool names_cluster = config.cluster != no_cluster;
  const Dim3 cluster = names_cluster ? config.cluster : required_cluster;
  const auto narrow = [](std::int64_t extent) { return static_cast<std::uint8_t>(extent); };
  return {.cluster = {narrow(cluster.x), narrow(cluster.y), narrow(cluster.z)},
          .priority = static_cast<std::int8_t>(config.priority.value_or(0)),
          .has_priority = config.priority.has_value(),
          .cooperative = config.cooperative,
          .programmatic = config.programmatic_stream_serialization,
          .scheduling = static_cast<std::uint8_t>(
              static_cast<unsigned>(config.cluster_scheduling_policy_preference) & 3),
          .names_cluster = names_cluster};
}

LaunchConfig LaunchTraits::config() const {
  return {.cluster = names_cluster != 0 ? Dim3(cluster[0], cluster[1], cluster[2]) : no_cluster,
          .cooperative = cooperative,
          .priority = has_priority ? std::optional<int>(priority) : std::nullopt,
          .programmatic_stream_serialization = programmatic,
          .cluster_scheduling_policy_preference = static_cast<ClusterSchedulingPolicy>(scheduling)};
}

void Step::grow(std::size_t words) {
  values_.resize(2 * (used_ + words));
  room_ = values_.size();
}

std::byte* Step::add_launch(KernelState& kernel, const Layout& layout, const LaunchTraits& traits,
                            const LaunchValues& shape, bool is_raw) {
  const std::size_t words = LaunchValues::words_for(layout);
  std::uint64_t* values = room_for(words);
  std::fill_n(values, words, 0);
  std::memcpy(values, &shape, sizeof shape);
  add_item(StepItem::Kind::launch, &kernel, std::bit_cast<std::uint64_t>(traits), words, is_raw);
  return reinterpret_cast<std::byte*>(values + LaunchValues::words);
}

void Step::add(const Operation& operation) {
  if (const auto* copy = operation.as<Memcpy>()) {
    Allocation& target = *allocation_at(operation, copy->target);
    Allocation& source = *allocation_at(operation, copy->source);
    add(StepItem::Kind::copy, digest({place_of(target), place_of(source)}),
        CopyValues{*copy, {target.identity(), source.identity()}});
  } else if (const auto* set = operation.as<Memset>()) {
    Allocation& target = *allocation_at(operation, set->target);
    const std::size_t fixed_width = set->rows > 1 ? set->width : 0;
    add(StepItem::Kind::fill,
        digest({place_of(target), set->unit_size, set->rows, set->pitch, fixed_width}),
        FillValues{set->target, set->width, set->unit_size, set->value, set->rows, set->pitch,
                   target.identity()});
  } else {
    add(StepItem::Kind::callback, 0, std::get<HostCall>(operation.action));
  }
}

Operation Step::operation(const StepItem& item) const {
  if (item.kind == StepItem::Kind::copy) return {read<CopyValues>(item).copy};
  if (item.kind == StepItem::Kind::callback) return {read<HostCall>(item)};
  const auto set = read<FillValues>(item);
  return {Memset{set.target, set.width, set.unit_size, static_cast<unsigned>(set.value), set.rows,
                 set.pitch}};
}

[[gnu::noinline]] void Step::add_accesses(const Layout& layout, std::span<const Arg> args) {
  const auto is_declared = [&](std::uint64_t word) {
    const auto has_it = [&](const Reached& reached) {
      return AddressRange{reached.bytes.address, reached.bytes.size}.contains(word);
    };
    return std::ranges::any_of(
        args, [&](const Arg& arg) { return std::ranges::any_of(arg.reached, has_it); });
  };
  AddressIndex::Reader reader;
  const ParamSpec* param = layout.specs.data();
  for (const Arg& arg : args) {
    const ParamSpec& spec = *param++;
    for (const Reached& reached : arg.reached) {
      add_access({reached.bytes.address, reached.bytes.size}, reached.writes);
    }
    if (arg.is_address()) {
      const ResourceAccess given = ResourceAccess::of(arg, spec, 0);
      if (given.size == 0 && given.address != 0) note(range_of(given), StepAccess::Kind::unknown);
      add_access(range_of(given), given.writes);
      continue;
    }
    for_each_find(reader, arg, spec.offset, [&](const Allocation& found, std::uint64_t word) {
      if (!is_declared(word)) add_access(found.addresses(), true);
    });
  }
}

void Step::add_accesses(const Operation& operation) {
  if (operation.as<HostCall>() != nullptr) return note({}, StepAccess::Kind::unknown);
  for (const ResourceAccess& access : operation.accesses) {
    add_access(range_of(access), access.writes);
  }
}

void Step::clear() {
  items.clear();
  accesses.clear();
  captured.clear();
  uploads.clear();
  used_ = 0;
}

}  // namespace safecu::detail
