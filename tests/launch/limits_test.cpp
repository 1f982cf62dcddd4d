// The limits that a kernel puts on its launches: dynamic shared memory, and a fixed block size.
#include "support/fixture.hpp"

using namespace safecu;
using namespace test;

namespace {

constexpr std::size_t default_limit = 49'152;

struct SharedMemory : Rig {
  std::size_t limit() const { return must(sum.attributes().max_dynamic_shared_size_bytes(device)); }
  /// Past safecu's cache.
  std::size_t drivers_limit() const {
    const RawContext context;
    int bytes = 0;
    must(raw().FuncGetAttribute(&bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                must(sum.function(device))));
    return bytes;
  }

  LibraryKernel sum = kernel("dynamic_shared");
  Buffer<unsigned> out = zeros();
};

Library with_block_size(const Device& device, std::string_view size) {
  const std::string ptx =
      ".version 8.0\n.target sm_70\n.address_size 64\n.visible .entry fixed() .reqntid " +
      std::string(size) + " { ret; }\n";
  return must(Library::load_data(device, std::as_bytes(std::span(ptx))));
}

}  // namespace

TEST_SUITE("launch") {
  TEST_CASE_FIXTURE(SharedMemory, "a refused call leaves the limit on shared memory as it was") {
    const LaunchConfig large{.shared_bytes = 100'000};
    CHECK(fails_with(
        sum.launch(stream, {.grid = 100'000, .shared_bytes = 100'000, .cooperative = true}, out),
        Errc::out_of_range));
    Graph graph = must(Graph::create(device));
    CHECK(fails_with(sum.add_to_graph(graph, {GraphNode()}, large, out), Errc::invalid_argument));
    const GraphNode node = must(sum.add_to_graph(graph, {}, one_thread, out));
    auto executable = must(graph.instantiate());
    CHECK(fails_with(sum.set_graph_node_params(executable, node,
                                               {.shared_bytes = 100'000, .cooperative = true}, out),
                     Errc::update_refused));
    if (simulated()) {
      driver().fail_call("cuLaunchKernel", CUDA_ERROR_UNKNOWN);
      CHECK(fails_with(sum.launch(stream, large, out), Errc::driver_error));
    }
    CHECK(limit() == default_limit);
    CHECK(drivers_limit() == default_limit);
  }

  TEST_CASE_FIXTURE(SharedMemory,
                    "a limit set through function() shows, and safecu's sets still count") {
    CHECK(limit() == default_limit);
    {
      const RawContext context;
      must(raw().FuncSetAttribute(must(sum.function(device)),
                                  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 60'000));
    }
    CHECK(limit() == 60'000);
    must(sum.launch(stream, {.shared_bytes = 70'000}, out));
    CHECK(first(out) == 70'000);
    must(sum.set_attribute(FunctionAttribute::max_dynamic_shared_size_bytes, 80'000, device));
    CHECK(limit() == 80'000);
    CHECK(drivers_limit() == 80'000);
  }

  TEST_CASE_FIXTURE(SharedMemory, "occupancy queries change nothing, and answer for a launch") {
    const KernelOccupancy occupancy = sum.occupancy();
    std::size_t most = 0;
    for (const int blocks : {7, 2, 1}) {
      most = must(occupancy.available_dynamic_shared_memory_per_block(blocks, 128));
      CHECK(must(occupancy.max_active_blocks_per_multiprocessor(128, most)) == blocks);
      CHECK(occupancy.max_active_blocks_per_multiprocessor(128, most + 1).value_or(0) < blocks);
    }
    CHECK(most == must(device.properties().max_shared_memory_per_block_optin()));
    const BlockSizeSuggestion best = must(occupancy.max_potential_block_size(most));
    if (device.compute_capability().major >= 9) {
      CHECK(must(occupancy.max_active_clusters({.shared_bytes = most, .cluster = 2})) > 0);
    }
    CHECK(limit() == default_limit);
    CHECK(drivers_limit() == default_limit);
    must(sum.launch(stream, {.block = best.max_block_size, .shared_bytes = most}, out));
    CHECK(first(out) == most);
  }

  TEST_CASE_FIXTURE(SharedMemory, "occupancy queries on other threads never make a launch fail") {
    on_threads(2, [&](int thread) {
      for (std::size_t bytes = 50'000; bytes < 50'300; ++bytes) {
        if (thread == 0) CHECK(succeeds(sum.launch(stream, {.shared_bytes = bytes}, out)));
        if (thread == 1)
          CHECK(succeeds(sum.occupancy().available_dynamic_shared_memory_per_block(1, 32)));
      }
    });
    CHECK(limit() == 50'299);
  }

  TEST_CASE_FIXTURE(Rig, "a fixed block size is suggested, and named when another is refused") {
    GPU_ONLY();
    const Library flat = with_block_size(device, "128");
    const LibraryKernel fixed = must(flat.kernel("fixed"));
    CHECK(must(fixed.occupancy().max_potential_block_size()).max_block_size == 128);
    CHECK(fails_with(fixed.occupancy().max_potential_block_size(0, 64), Errc::out_of_range, "128"));
    must(fixed.launch(stream, {.block = 128}));
    CHECK(fails_with(fixed.launch(stream, {.block = 64}), Errc::invalid_argument, "(128, 1, 1)"));

    const Library cube = with_block_size(device, "4, 8, 2");
    auto capture = must(GraphCapture::begin(stream));
    CHECK(fails_with(must(cube.kernel("fixed")).launch(stream, {.block = 64}),
                     Errc::invalid_argument, "(4, 8, 2)"));
    CHECK(succeeds(capture.end()));
  }
}
