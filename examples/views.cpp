// Appends each step's keys to a cache that is laid out by head, with a copy whose target moves.
#include <iostream>
#include <safecu/safecu.hpp>

namespace cu = safecu;

namespace {

constexpr int heads = 4;
constexpr int positions = 16;
constexpr int width = 32;
constexpr std::size_t step_floats = std::size_t{heads} * width;

cu::Result<bool> run() {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));
  const auto memory = SAFECU_TRY(cu::Buffer<float>::allocate(stream, positions * step_floats));
  const auto fresh = SAFECU_TRY(cu::Buffer<float>::allocate(stream, step_floats));
  auto replay = SAFECU_TRY(cu::Replay::create(device));

  using View = cu::StridedView<float>;
  const auto cache = SAFECU_TRY(View::create(memory, {heads, positions, width}));
  const auto keys = SAFECU_TRY(View::create(fresh, {heads, 1, width}));
  for (int position = 0; position < positions; ++position) {
    SAFECU_TRY(replay.run(stream, [&]() -> cu::Result<void> {
      SAFECU_TRY(fresh.fill(stream, static_cast<float>(position)));
      return SAFECU_TRY(cache.slice(1, position, 1)).copy_from(stream, keys);
    }));
  }

  if (SAFECU_TRY(device.properties().tensor_map_access_supported())) {
    const auto map = SAFECU_TRY(cu::TensorMap::create(
        cache.as_const(), {.box_dim = {1, 8, width}, .swizzle = cu::TensorMapSwizzle::bytes_128}));
    std::cout << "A kernel takes its tensor map as " << sizeof map.native_handle() << " bytes\n";
  }

  const std::vector<float> values = SAFECU_TRY(memory.to_vector(stream));
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] != static_cast<float>(i / width % positions)) return false;
  }
  return true;
}

}  // namespace

int main() {
  const auto right = run();
  if (!right) std::cerr << right.error() << '\n';
  return right.value_or(false) ? 0 : 1;
}
