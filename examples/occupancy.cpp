// How should I launch this kernel?
//
//     occupancy occupancy_kernels.fatbin
#include <iostream>
#include <safecu/safecu.hpp>
#include <vector>

namespace cu = safecu;

namespace {

cu::Result<bool> run(const char* path) {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));
  const auto library = SAFECU_TRY(cu::Library::load_file(device, path));
  const auto square = SAFECU_TRY(library.kernel("square"));
  constexpr int n = 10'000;
  const auto values = SAFECU_TRY(cu::Buffer<int>::allocate(stream, n));
  SAFECU_TRY(values.fill(stream, 7));

  const cu::KernelOccupancy occupancy = square.occupancy();
  const int block = SAFECU_TRY(occupancy.max_potential_block_size()).max_block_size;
  SAFECU_TRY(square.launch(stream, cu::LaunchConfig::for_elements(n, block), n, values));

  const int blocks = SAFECU_TRY(occupancy.max_active_blocks_per_multiprocessor(block));
  const auto room = SAFECU_TRY(occupancy.available_dynamic_shared_memory_per_block(blocks, block));
  std::cout << blocks << " blocks of " << block << " threads fit on a multiprocessor, with up to "
            << room << " bytes of dynamic shared memory each\n";

  const auto bytes_for = [](int threads) { return threads * 40; };
  const auto tiled = SAFECU_TRY(occupancy.max_potential_block_size(bytes_for));
  std::cout << "With 40 shared bytes a thread, " << tiled.min_grid_size << " blocks of "
            << tiled.max_block_size << " fill the device\n";

  if (SAFECU_TRY(device.properties().cluster_launch())) {
    cu::LaunchConfig config{.grid = 16, .block = block};
    config.cluster = SAFECU_TRY(occupancy.max_potential_cluster_size(config));
    std::cout << SAFECU_TRY(occupancy.max_active_clusters(config)) << " clusters of "
              << config.cluster.x << " blocks fit on the device\n";
  }
  return blocks > 0 && SAFECU_TRY(values.to_vector(stream)) == std::vector(n, 49);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: occupancy occupancy_kernels.fatbin\n";
    return 2;
  }
  const auto right = run(argv[1]);
  if (!right) std::cerr << right.error().message() << '\n';
  return right.value_or(false) ? 0 : 1;
}
