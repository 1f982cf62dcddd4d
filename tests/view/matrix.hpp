// A fixture with a matrix whose elements count from 1.
#pragma once

#include <algorithm>
#include <numeric>

#include "support/fixture.hpp"

namespace view_test {

using namespace safecu;
using namespace test;

template <class T = float>
std::vector<T> counting(std::size_t count) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), T{1});
  return values;
}

template <class T>
StridedView<T> view_of(const BufferSlice<T>& memory, const Dims& shape, const Dims& strides = {}) {
  return must(StridedView<T>::create(memory, shape, strides));
}

struct Matrix : Rig {
  static constexpr int rows = 24;
  static constexpr int columns = 32;
  static constexpr std::size_t size = std::size_t{rows} * columns;

  static float at(int row, int column) { return static_cast<float>(row * columns + column + 1); }

  Buffer<float> numbers = buffer(counting(size));
  StridedView<float> matrix = view_of(numbers, {rows, columns});
};

}  // namespace view_test
