// What the test driver keeps behind a texture or surface object, for twins to read.
#pragma once

#include <cstdint>

namespace test_driver {

/// The first element of the object's storage, or null after a violation. Nothing is sampled: that
/// is left to the GPU's tests.
void* first_texel(std::uint64_t object);

}  // namespace test_driver
