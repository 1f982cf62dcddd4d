// Where temporaries lie in scratch memory. It makes no driver call.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/range_set.hpp"

namespace safecu::detail {

/// The free parts of some blocks of memory. Parts of different blocks never merge.
class FreeRanges {
 public:
  struct Part {
    AddressRange range;
    void* block = nullptr;
  };

  void add(const Part& part);
  /// From the start of the smallest part that is large enough.
  std::optional<Part> take_best(std::size_t size);
  /// Nothing unless all of it is free.
  std::optional<Part> take(AddressRange range);
  void remove_block(const void* block);

 private:
  Part cut(std::vector<Part>::iterator part, AddressRange range);

  std::vector<Part> parts_;  // By address.
};

/// One temporary of a step. They are listed in the order of their allocation.
struct Lifetime {
  static constexpr std::uint32_t escapes = UINT32_MAX;

  std::size_t size = 0;
  /// How many had been allocated when its memory became free, or `escapes` if it outlived the step.
  std::uint32_t end = escapes;

  friend bool operator==(const Lifetime&, const Lifetime&) = default;
};

/// Offsets at which no two temporaries that live at once overlap. Those that escape take no room.
struct Placement {
  /// It tries harder only if the first way takes more than `enough` bytes.
  static Placement of(std::span<const Lifetime> lifetimes, std::size_t enough);

  std::vector<Lifetime> lifetimes;
  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;
};

}  // namespace safecu::detail
