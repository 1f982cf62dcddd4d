#include <vector_types.h>

#include <array>

#include "support/fixture.hpp"

namespace {

using namespace safecu;
using namespace test;

using Extents = std::array<unsigned, 3>;

static_assert(Dim3(std::size_t{5}, short{2}) == Dim3(5, 2, 1));
static_assert(Dim3(UINT64_MAX).x == INT64_MAX);
static_assert(LaunchConfig::for_elements(256) == LaunchConfig{.grid = 1, .block = 256});
static_assert(LaunchConfig::for_elements(257U).grid == 2);
static_assert(LaunchConfig::for_elements(0, 32) == LaunchConfig{.grid = 1, .block = 32});
static_assert(LaunchConfig::for_elements(std::size_t{1} << 33, 1024).grid == 1 << 23);

struct Shapes : Rig {
  /// What `reporter` saw of its launch.
  Result<kernels::Dims> seen(const LaunchConfig& config, const LibraryKernel& reporter) const {
    SAFECU_TRY(reporter.launch(stream, config, out));
    return first(out);
  }
  Result<kernels::Dims> seen(const LaunchConfig& config) const {
    return seen(config, kernel("report_dims"));
  }

  /// How many bytes of dynamic shared memory a kernel could write and read back.
  Result<unsigned> shared(std::size_t bytes) const {
    SAFECU_TRY(dynamic.launch(stream, {.shared_bytes = bytes}, count));
    return first(count);
  }

  std::size_t shared_limit() const {
    return must(dynamic.attributes().max_dynamic_shared_size_bytes(device));
  }

  Buffer<kernels::Dims> out = zeros<kernels::Dims>();
  Buffer<unsigned> count = zeros();
  LibraryKernel dynamic = kernel("dynamic_shared");
};

std::string limit_of(CUdevice_attribute attribute) {
  return std::to_string(device_attribute(attribute));
}

}  // namespace

TEST_SUITE("launch") {
  TEST_CASE_FIXTURE(Shapes, "the kernel sees the grid, block and shared memory that were given") {
    const std::size_t n = 3;
    const auto dims = must(seen({.grid = {n, 2}, .block = dim3(4, 5, 6), .shared_bytes = 1024}));
    CHECK(std::to_array(dims.grid) == Extents{3, 2, 1});
    CHECK(std::to_array(dims.block) == Extents{4, 5, 6});
    CHECK(std::to_array(dims.cluster) == Extents{1, 1, 1});
    CHECK(dims.shared_bytes == 1024);
  }

  TEST_CASE_FIXTURE(Shapes, "a launch that repeats an earlier one is checked like the first") {
    const LibraryKernel report = kernel("report_dims");
    for (int round = 0; round < 2; ++round) {
      const auto dims = must(seen({.grid = {1, 2, 3}, .block = {4, 5, 6}, .shared_bytes = 7}));
      CHECK(std::to_array(dims.grid) == Extents{1, 2, 3});
      CHECK(std::to_array(dims.block) == Extents{4, 5, 6});
      CHECK(dims.shared_bytes == 7);
    }
    for (const LaunchConfig& bad : std::to_array<LaunchConfig>({{.grid = 0},
                                                                {.grid = (1LL << 32) + 1},
                                                                {.grid = {1, -1}},
                                                                {.grid = {1, 1, 65536}},
                                                                {.block = {1, 1, 65}},
                                                                {.block = {64, 32}},
                                                                {.shared_bytes = 1 << 30},
                                                                {.priority = 100}})) {
      CHECK(fails_with(seen(bad), Errc::out_of_range));
    }
    CHECK(fails_with(report.launch(stream, {}), Errc::argument_mismatch));
    CHECK(fails_with(report.launch(stream, {}, 1), Errc::argument_mismatch));
    CHECK(fails_with(report.launch(stream, {}, out, 1), Errc::argument_mismatch));
  }

  TEST_CASE_FIXTURE(Rig, "for_elements covers every element and no more") {
    for (const int n : {0, 1, 255, 256, 257, 1000}) {
      CAPTURE(n);
      const auto x = buffer(std::vector(1024, 1.0F));
      const auto y = zeros<float>(1024);
      must(kernel("axpy").launch(stream, LaunchConfig::for_elements(n), n, 1.0F, x, y));
      std::vector<float> expected(n, 1.0F);
      expected.resize(1024);
      CHECK(read(y) == expected);
    }
    CHECK_FALSE(kernel("no_parameters").launch(stream, LaunchConfig::for_elements(-5)));
    CHECK_FALSE(kernel("no_parameters").launch(stream, LaunchConfig::for_elements(5, 0)));
  }

  TEST_CASE_FIXTURE(Shapes, "an extent outside its range is refused with the limit") {
    const std::string grid_x = limit_of(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X);
    const std::string grid_y = limit_of(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y);
    const std::string block_z = limit_of(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z);
    const auto refused = [&](const LaunchConfig& config, const auto&... phrases) {
      return fails_with(seen(config), Errc::out_of_range, "report_dims", phrases...);
    };
    CHECK(refused({.grid = 0}, "grid", "at least 1"));
    CHECK(refused({.block = {1, 1, 0}}, "block", "at least 1"));
    CHECK(refused({.grid = -3}, "-3"));
    CHECK(refused({.grid = {1, 65536}}, "65536", grid_y));
    CHECK(refused({.block = {1, 1, 65}}, "65", block_z));
    CHECK(refused({.block = {32, 33}}, "1056", "1024"));
    // Each of these would be 1 if it were cut to 32 bits.
    CHECK(refused({.grid = (1LL << 32) + 1}, "4294967297", grid_x));
    CHECK(refused({.block = (1LL << 32) + 1}, "4294967297"));
    CHECK(refused({.shared_bytes = (1ULL << 32) + 1}, "4294967297"));
    CHECK(refused({.block = {INT64_MAX, INT64_MAX}}));
    CHECK(must(seen({.block = {32, 32}})).block[1] == 32);
  }

  TEST_CASE_FIXTURE(Shapes, "a block over the kernel's launch bounds is refused with them") {
    const auto bounded = kernel("bounded");
    CHECK(fails_with(bounded.launch(stream, {.block = 129}, count), Errc::out_of_range, "bounded",
                     "129", "128"));
    must(bounded.launch(stream, {.grid = 2, .block = {16, 8}}, count));
    CHECK(first(count) == 256);
  }

  TEST_CASE_FIXTURE(Shapes, "a launch raises the limit on shared memory, and none lowers it") {
    CHECK(shared_limit() == 48 * 1024);
    CHECK(must(shared(100 << 10)) == 100 << 10);
    const std::size_t raised = shared_limit();
    CHECK(raised >= 100 << 10);
    CHECK(must(shared(60 << 10)) == 60 << 10);
    CHECK(must(shared(1024)) == 1024);
    CHECK(shared_limit() == raised);
  }

  TEST_CASE_FIXTURE(Shapes,
                    "shared memory over the device's maximum is refused with both numbers") {
    const std::size_t most =
        device_attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    CHECK(fails_with(shared(most + 1), Errc::out_of_range, "dynamic_shared",
                     std::to_string(most + 1), std::to_string(most)));
    CHECK(shared_limit() == 48 * 1024);
    CHECK(must(shared(most)) == most);

    const auto with_static = kernel("static_shared");
    CHECK(fails_with(with_static.launch(stream, {.shared_bytes = most - 4095}, count, 1U),
                     Errc::out_of_range, std::to_string(most - 4096)));
    must(with_static.launch(stream, {.shared_bytes = most - 4096}, count, 77U));
    CHECK(first(count) == 77);
  }

  TEST_CASE_FIXTURE(Shapes, "a limit on shared memory that the user set stands") {
    must(shared(100 << 10));
    must(dynamic.set_attribute(FunctionAttribute::max_dynamic_shared_size_bytes, 2048));
    CHECK(fails_with(shared(3072), Errc::out_of_range, "3072", "2048"));
    CHECK(must(shared(2048)) == 2048);
    CHECK(shared_limit() == 2048);
  }

  TEST_CASE_FIXTURE(Shapes, "a refused launch leaves the limit on shared memory as it was") {
    CHECK_FALSE(dynamic.launch(stream, {.shared_bytes = 100 << 10}, count, 1));
    CHECK_FALSE(dynamic.launch(stream, {.block = 2048, .shared_bytes = 100 << 10}, count));
    CHECK(shared_limit() == 48 * 1024);
  }

  TEST_CASE_FIXTURE(Shapes, "threads that need unlike shared memory never lower each other's") {
    on_threads(4, [&](int index) {
      const auto own = new_stream();
      const auto result = zeros();
      for (unsigned round = 0; round < 4; ++round) {
        const unsigned bytes = (50 + 4 * round + index) << 10;
        CHECK(succeeds(dynamic.launch(own, {.shared_bytes = bytes}, result)));
        CHECK(must(result.to_vector(own))[0] == bytes);
      }
    });
    CHECK(shared_limit() >= 65 << 10);
  }

  TEST_CASE_FIXTURE(Shapes, "with a cluster, the grid counts clusters") {
    SKIP_UNLESS(device.compute_capability().major >= 9, "needs clusters");
    const auto dims = must(seen({.grid = {2, 3}, .cluster = {2, 2}}));
    CHECK(std::to_array(dims.grid) == Extents{4, 6, 1});
    CHECK(std::to_array(dims.cluster) == Extents{2, 2, 1});

    CHECK(fails_with(seen({.grid = 1 << 30, .cluster = 4}), Errc::out_of_range, "1073741824",
                     "536870911"));
    CHECK(fails_with(seen({.grid = (1LL << 62) + 1, .cluster = 4}), Errc::out_of_range));
    CHECK(fails_with(seen({.cluster = {2, 0}}), Errc::out_of_range, "cluster"));
    const auto too_large = seen({.cluster = 64});
    REQUIRE_FALSE(too_large);
    CHECK(contains(too_large.error().message(), {"report_dims", "cluster", "64"}));
    CHECK(succeeds(seen({})));
  }

  TEST_CASE_FIXTURE(Shapes, "a cluster size fixed at compile time must be kept to") {
    SKIP_UNLESS(device.compute_capability().major >= 9, "needs clusters");
    const auto library = load("clusters.fatbin");
    const auto fixed = must(library.kernel("fixed_cluster"));
    const auto in_blocks = must(seen({.grid = 6}, fixed));
    CHECK(std::to_array(in_blocks.grid) == Extents{6, 1, 1});
    CHECK(std::to_array(in_blocks.cluster) == Extents{2, 1, 1});
    CHECK(must(seen({.grid = 2, .cluster = 2}, fixed)).grid[0] == 4);
    CHECK(fails_with(seen({.grid = 3}, fixed), Errc::invalid_argument, "cluster"));
    CHECK(fails_with(seen({.cluster = 4}, fixed), Errc::invalid_argument, "cluster"));
  }

  TEST_CASE("clusters are not supported before compute capability 9.0") {
    SIMULATED_ONLY();
    const Shapes old{Rig(open_device(1))};
    CHECK(fails_with(old.seen({.cluster = 2}), Errc::not_supported, "cluster"));
  }

  TEST_CASE_FIXTURE(Rig, "a cooperative grid meets at its barrier, if it fits on the device") {
    const auto library = load("cooperative.fatbin");
    const auto barrier = must(library.kernel("grid_barrier"));
    const auto counts = zeros(2);
    const int most = must(barrier.occupancy().max_active_blocks_per_multiprocessor(512)) *
                     must(device.properties().multiprocessor_count());
    CHECK(fails_with(
        barrier.launch(stream, {.grid = most + 1, .block = 512, .cooperative = true}, counts),
        Errc::out_of_range, "grid_barrier", std::to_string(most + 1), std::to_string(most)));
    must(barrier.launch(stream, {.grid = 6, .block = 512, .cooperative = true}, counts));
    CHECK(read(counts) == std::vector<unsigned>{6, 36});
  }

  TEST_CASE_FIXTURE(Shapes, "a launch takes a priority and programmatic serialization") {
    CHECK(must(seen({.grid = 2, .priority = -1})).grid[0] == 2);
    CHECK(fails_with(seen({.priority = -1000}), Errc::out_of_range, "priority", "-1000"));
    if (device.compute_capability().major >= 9) {
      CHECK(must(seen({.grid = 3, .programmatic_stream_serialization = true})).grid[0] == 3);
    }
  }

  TEST_CASE_FIXTURE(Rig, "a launch that the driver refuses names the kernel and keeps nothing") {
    SIMULATED_ONLY();
    const auto scalar = kernel("step_scalar");
    const auto state = zeros();
    Watch watch;
    driver().fail_call("cuLaunchKernelEx", CUDA_ERROR_UNKNOWN);
    const auto failed = scalar.launch(stream, {.priority = 0},
                                      unsafe::pointer(state.native_handle(), watch.token()), 1U);
    REQUIRE(fails_with(failed, Errc::driver_error, "launch of step_scalar", "CUDA_ERROR_UNKNOWN"));
    CHECK(failed.error().driver_code() == CUDA_ERROR_UNKNOWN);
    CHECK(first(state) == 0);
    CHECK_FALSE(watch.alive());
  }
}
