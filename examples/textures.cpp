// Enlarges an image with the GPU's linear filter, and reads the result through a struct.
//
//     textures textures_kernels.fatbin
#include "textures.hpp"

#include <algorithm>
#include <cmath>
#include <iostream>
#include <safecu/safecu.hpp>

namespace cu = safecu;

namespace {

constexpr int width = 8;
constexpr int height = 4;
constexpr int large_pixels = 4 * width * height;

/// A slope, which linear filtering keeps as it is between the centers of the outer pixels.
float slope(double x, double y) {
  return static_cast<float>(std::clamp(x, 0.0, width - 1.0) + 2 * std::clamp(y, 0.0, height - 1.0));
}

cu::Result<bool> run(const char* path) {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));
  const auto library = SAFECU_TRY(cu::Library::load_file(device, path));
  const auto enlarge = SAFECU_TRY(library.kernel("enlarge"));
  const auto brighten = SAFECU_TRY(library.kernel("brighten"));
  const cu::LaunchConfig config{.block = {2 * width, 2 * height}};
  std::vector<float> pixels;
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) pixels.push_back(slope(x, y));
  }

  const auto small = SAFECU_TRY(cu::OpaqueArray::create(device, {.shape = {width, height}}));
  const auto large = SAFECU_TRY(cu::OpaqueArray::create(
      device, {.shape = {2 * width, 2 * height}, .is_surface_load_store = true}));
  SAFECU_TRY(small.copy_from(stream, pixels));

  const auto source = SAFECU_TRY(
      cu::TextureObject::from_opaque_array(small, {.filter_mode = cu::FilterModeType::linear}));
  const auto target = SAFECU_TRY(cu::SurfaceObject::from_opaque_array(large));
  SAFECU_TRY(enlarge.launch(stream, config, source, target));

  const auto out = SAFECU_TRY(cu::Buffer<float>::allocate(stream, large_pixels));
  const auto image = SAFECU_TRY(cu::TextureObject::from_opaque_array(large));
  const Layer layer{.image = image.native_handle(), .gain = 2};
  SAFECU_TRY(brighten.launch(stream, config, cu::uses(layer, image), out));

  const std::vector<float> values = SAFECU_TRY(out.to_vector(stream));
  for (int y = 0; y < 2 * height; ++y) {
    for (int x = 0; x < 2 * width; ++x) {
      const float expected = 2 * slope(x / 2.0 - 0.25, y / 2.0 - 0.25);
      if (std::abs(values[y * 2 * width + x] - expected) > 0.05F) return false;
    }
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: textures textures_kernels.fatbin\n";
    return 2;
  }
  const auto right = run(argv[1]);
  if (!right) std::cerr << right.error() << '\n';
  return right.value_or(false) ? 0 : 1;
}
