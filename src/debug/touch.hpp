// One side of a race, in words.
#pragma once

#include <string>

#include "core/range_set.hpp"

namespace safecu::detail {

/// The most races that one check reports.
inline constexpr std::size_t most_races = 1000;

struct Touch {
  AddressRange range;
  bool writes = false;
  const void* allocation = nullptr;  ///< It is only compared.
  AddressRange all;                  ///< That allocation's.
  std::string name;                  ///< Its name in quotes, after a blank, if it has one.
  std::string who;                   ///< "node 3 (kernel axpy)".
  std::string how;                   ///< " through argument 2", or nothing.
};

std::string describe_race(const Touch& first, const Touch& second);

}  // namespace safecu::detail
