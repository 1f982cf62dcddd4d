// What the test driver keeps in a tensor map, for twins to read.
#pragma once

#include <cstdint>

namespace test_driver {

/// The two innermost dimensions. As in a real map, the address is the first word.
struct MappedMatrix {
  void* address;
  std::uint64_t columns;
  std::uint64_t rows;
  std::uint64_t pitch;
};

}  // namespace test_driver
