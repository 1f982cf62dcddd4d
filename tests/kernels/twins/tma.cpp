#include <cuda.h>

#include "test_driver/tensor_map.hpp"
#include "test_driver/twin.hpp"

namespace {

/// Calls `visit(index, element)` for each of a tile, with null for those outside the matrix.
template <class Visit>
void for_each_in_tile(const CUtensorMap& map, int row, int column, Visit visit) {
  test_driver::MappedMatrix matrix{};
  std::memcpy(&matrix, &map, sizeof matrix);
  for (unsigned i = 0; i < 8 * 16; ++i) {
    const std::uint64_t y = std::uint64_t{i / 16} + row;
    const std::uint64_t x = std::uint64_t{i % 16} + column;
    const bool is_inside = y < matrix.rows && x < matrix.columns;
    visit(i, is_inside ? static_cast<float*>(matrix.address) + y * matrix.pitch / 4 + x : nullptr);
  }
}

void load_tile(CUtensorMap map, int row, int column, float* out) {
  for_each_in_tile(map, row, column, [&](unsigned index, const float* element) {
    out[index] = element != nullptr ? *element : 0;
  });
}

void store_tile(CUtensorMap map, int row, int column, float value) {
  for_each_in_tile(map, row, column, [&](unsigned /*index*/, float* element) {
    if (element != nullptr) *element = value;
  });
}

}  // namespace

TWIN_OF_GRID(load_tile);
TWIN_OF_GRID(store_tile);
