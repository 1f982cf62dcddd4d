#include "selection.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <tuple>

#include "survey.hpp"
#include "symbol/mangled_name.hpp"

namespace info {
namespace {

template <auto Field>
std::optional<double> field_of(const KernelFacts& kernel) {
  return static_cast<double>(kernel.info.*Field);
}

std::optional<double> best_block_of(const KernelFacts& kernel) {
  return kernel.best ? std::optional<double>(kernel.best->block_size) : std::nullopt;
}

std::optional<double> occupancy_of(const KernelFacts& kernel) {
  return kernel.best ? std::optional<double>(kernel.best->percent()) : std::nullopt;
}

constexpr std::array resources = std::to_array<Resource>({
    {"registers", field_of<&safecu::KernelInfo::num_regs>},
    {"shared", field_of<&safecu::KernelInfo::shared_size_bytes>},
    {"constant", field_of<&safecu::KernelInfo::const_size_bytes>},
    {"local", field_of<&safecu::KernelInfo::local_size_bytes>},
    {"reserved", field_of<&safecu::KernelInfo::estimated_local_reservation_bytes>},
    {"block", best_block_of},
    {"occupancy", occupancy_of},
});

/// The plain search comes first, as C++ names have wildcards' characters in them. Blanks do not
/// count, as demanglers differ in them.
bool has_part(std::string name, std::string pattern) {
  std::erase(name, ' ');
  std::erase(pattern, ' ');
  return name.find(pattern) != std::string::npos ||
         fnmatch(("*" + pattern + "*").c_str(), name.c_str(), 0) == 0;
}

}  // namespace

const Resource* Resource::named(std::string_view name) {
  const auto* found = std::ranges::find(resources, name, &Resource::name);
  return found != resources.end() ? found : nullptr;
}

std::string Resource::all_names() {
  std::string names;
  for (const Resource& each : resources) names.append(names.empty() ? "" : ", ").append(each.name);
  return names;
}

std::optional<Bound> Bound::parse(std::string_view text) {
  const std::size_t equals = text.find('=');
  Bound bound{Resource::named(text.substr(0, equals))};
  if (equals == std::string_view::npos || bound.resource == nullptr) return std::nullopt;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data() + equals + 1, last, bound.value);
  if (error != std::errc() || end != last || !std::isfinite(bound.value)) return std::nullopt;
  return bound;
}

bool Selection::wants_name(const std::string& symbol) const {
  if (patterns.empty()) return true;
  const std::string demangled = safecu::detail::demangle(symbol);
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return has_part(demangled, pattern) || has_part(symbol, pattern);
  });
}

bool Selection::wants_figures(const KernelFacts& kernel) const {
  const auto holds = [&](const std::vector<Bound>& bounds, auto compare) {
    return std::ranges::all_of(bounds, [&](const Bound& bound) {
      const std::optional<double> value = bound.resource->of(kernel);
      return value && compare(*value, bound.value);
    });
  };
  return holds(least, std::greater_equal()) && holds(most, std::less_equal());
}

void Selection::arrange(std::vector<KernelFacts>& kernels) const {
  std::ranges::sort(kernels, [&](const KernelFacts& left, const KernelFacts& right) {
    if (order != nullptr && order->of(left) != order->of(right)) {
      return order->of(left) > order->of(right);
    }
    return std::tie(left.info.demangled_name, left.place.offset, left.info.name) <
           std::tie(right.info.demangled_name, right.place.offset, right.info.name);
  });
  if (reverse) std::ranges::reverse(kernels);
  if (top && *top < kernels.size()) kernels.resize(*top);
}

}  // namespace info
