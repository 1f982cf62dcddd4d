// Which kernels to print, and in what order.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace info {

struct KernelFacts;

/// A column of the table that holds a number.
struct Resource {
  std::string_view name;
  /// Nothing where the table has "-".
  std::optional<double> (*of)(const KernelFacts&);

  /// Null if there is none of that name.
  static const Resource* named(std::string_view name);

  /// "registers, shared, ...".
  static std::string all_names();
};

struct Bound {
  const Resource* resource = nullptr;
  double value = 0;

  /// From "registers=64".
  static std::optional<Bound> parse(std::string_view text);
};

struct Selection {
  /// Parts of a name, with shell wildcards. Any one must match, if there are any.
  std::vector<std::string> patterns;
  std::vector<Bound> least;
  std::vector<Bound> most;
  /// The largest comes first. Null sorts by name, which also breaks ties.
  const Resource* order = nullptr;
  bool reverse = false;
  std::optional<std::size_t> top;

  bool filters() const { return !patterns.empty() || !least.empty() || !most.empty(); }
  /// Whether a pattern matches the symbol or its C++ name.
  bool wants_name(const std::string& symbol) const;
  bool wants_figures(const KernelFacts& kernel) const;

  /// Sorts them, and keeps the top ones.
  void arrange(std::vector<KernelFacts>& kernels) const;
};

}  // namespace info
