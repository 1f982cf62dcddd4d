// Occupancy, the snapshot of a kernel, and local memory.
#include <cmath>

#include "support/fixture.hpp"

namespace {

using namespace safecu;
using namespace test;

std::size_t bytes_for(int block_size) { return static_cast<std::size_t>(block_size) * 40; }

std::uint64_t resident_threads(int device) {
  return std::uint64_t{1} * device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device) *
         device_attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, device);
}

void check_suggestion(const Result<BlockSizeSuggestion>& ours, CUfunction function,
                      CUoccupancyB2DSize callback, std::size_t shared_bytes, int limit) {
  BlockSizeSuggestion expected;
  must(raw().OccupancyMaxPotentialBlockSize(&expected.min_grid_size, &expected.max_block_size,
                                            function, callback, shared_bytes, limit));
  CHECK(must(ours).max_block_size == expected.max_block_size);
  CHECK(must(ours).min_grid_size == expected.min_grid_size);
}

}  // namespace

TEST_SUITE("library") {
  TEST_CASE_FIXTURE(Rig, "occupancy by blocks equals the driver's on each device") {
    for (int ordinal = 0; ordinal < device_count(); ++ordinal) {
      for (const std::string name : {"axpy", "static_shared", "bounded"}) {
        INFO(name, " on device ", ordinal);
        const RawContext context(ordinal);
        const CUfunction function = must(kernel(name).function(ordinal));
        const auto occupancy = kernel(name).occupancy();
        for (const std::size_t shared : {0, 10000, 40000}) {
          for (const int block : {32, 100, 128}) {
            int blocks = 0;
            must(raw().OccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, block, shared));
            CHECK(blocks > 0);
            CHECK(must(occupancy.max_active_blocks_per_multiprocessor(block, shared, ordinal)) ==
                  blocks);
          }
          for (const int limit : {0, 96}) {
            check_suggestion(occupancy.max_potential_block_size(shared, limit), function, nullptr,
                             shared, limit);
          }
        }
        const auto capturing = [factor = std::make_unique<int>(40)](int block) {
          return block * *factor;
        };
        check_suggestion(occupancy.max_potential_block_size(std::cref(capturing)), function,
                         bytes_for, 0, 0);
        check_suggestion(occupancy.max_potential_block_size(bytes_for, 200, ordinal), function,
                         bytes_for, 0, 200);

        const auto bytes = must(occupancy.available_dynamic_shared_memory_per_block(8, 128));
        for (const int extra : {0, 1}) {
          int blocks = 0;
          must(raw().OccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, 128,
                                                               bytes + extra));
          CHECK(blocks == 8 - extra);
        }
      }
    }
  }

  TEST_CASE_FIXTURE(Rig, "occupancy by clusters equals the driver's") {
    SKIP_UNLESS(device.compute_capability().major >= 9, "needs clusters");
    const auto reporter = kernel("report_dims");
    const auto occupancy = reporter.occupancy();
    const int largest = must(occupancy.max_potential_cluster_size({.grid = 16, .block = 128}));
    const LaunchConfig config{.grid = 4, .block = 128, .shared_bytes = 4096, .cluster = 4};
    const int active = must(occupancy.max_active_clusters(config, device));
    CHECK(must(occupancy.max_potential_cluster_size({.grid = 16, .block = 128, .cluster = 2})) ==
          largest);

    const RawContext context;
    CUlaunchConfig native{16, 1, 1, 128, 1, 1, 0, nullptr, nullptr, 0};
    int expected = 0;
    must(raw().OccupancyMaxPotentialClusterSize(&expected, must(reporter.function()), &native));
    CHECK(largest == expected);
    CHECK(largest >= 2);

    CUlaunchAttribute cluster{};
    cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    cluster.value.clusterDim = {4, 1, 1};
    native = {16, 1, 1, 128, 1, 1, 4096, nullptr, &cluster, 1};
    must(raw().OccupancyMaxActiveClusters(&expected, must(reporter.function()), &native));
    CHECK(active == expected);
    CHECK(active > 0);
    CHECK(fails_with(occupancy.max_active_clusters({.block = 128}), Errc::invalid_argument,
                     "cluster"));
  }

  TEST_CASE_FIXTURE(Rig, "occupancy answers for the shared memory that a launch would be given") {
    const auto dynamic = kernel("dynamic_shared");
    const auto occupancy = dynamic.occupancy();
    SUBCASE("a number") {
      CHECK(must(occupancy.max_active_blocks_per_multiprocessor(64, 70 << 10)) > 0);
    }
    SUBCASE("a suggestion") {
      CHECK(must(occupancy.max_potential_block_size(70 << 10)).max_block_size > 0);
    }
    SUBCASE("a callable") {
      const auto shared = [](int block) { return (70 << 10) + block; };
      const int block = must(occupancy.max_potential_block_size(shared)).max_block_size;
      CHECK(block == 1024);
    }
    CHECK(must(dynamic.attributes().max_dynamic_shared_size_bytes()) == 48 << 10);
  }

  TEST_CASE_FIXTURE(Rig, "an occupancy query with bad input is refused") {
    const auto occupancy = kernel("axpy").occupancy();
    CHECK(
        fails_with(occupancy.max_active_blocks_per_multiprocessor(0), Errc::out_of_range, "axpy"));
    CHECK(
        fails_with(occupancy.max_active_blocks_per_multiprocessor(-32), Errc::out_of_range, "-32"));
    CHECK(fails_with(occupancy.max_active_blocks_per_multiprocessor(32, 0, 66), Errc::out_of_range,
                     "66"));
    CHECK(fails_with(occupancy.max_potential_block_size(0, -1), Errc::out_of_range));
    CHECK_FALSE(occupancy.available_dynamic_shared_memory_per_block(0, 32));
    CHECK_FALSE(occupancy.available_dynamic_shared_memory_per_block(1000, 1024));
    CHECK(fails_with(occupancy.max_potential_block_size(
                         [](int) -> std::size_t { throw std::runtime_error("no size"); }),
                     Errc::callback_failed, "no size"));
    CHECK(succeeds(occupancy.max_potential_block_size()));
  }

  TEST_CASE_FIXTURE(Rig, "the snapshot of a kernel has both names, and prints") {
    const auto library = load("names.fatbin");
    const KernelInfo info = must(must(library.kernel("add_value")).info());
    CHECK(info.name == "_Z9add_valueifPKfPf");
    CHECK(info.demangled_name.starts_with("add_value(int, float, "));
    CHECK(must(kernel("axpy").info()).demangled_name == "axpy");

    KernelInfo marked = info;
    marked.num_regs = 171;
    marked.shared_size_bytes = 172;
    marked.const_size_bytes = 173;
    marked.local_size_bytes = 174;
    marked.max_threads_per_block = 175;
    marked.binary_version = 176;
    marked.required_cluster_width = 177;
    marked.params = {{178, 179}};
    CHECK(contains(to_string(marked), {info.demangled_name, "171", "172", "173", "174", "175",
                                       "176", "177", "178", "179", "estimate"}));
  }

  TEST_CASE_FIXTURE(Rig, "the local reservation is a frame for each resident slot, in 64 bits") {
    const auto library = load("frames.fatbin");
    for (int ordinal = 0; ordinal < device_count(); ++ordinal) {
      for (const std::size_t frame : {1000, 16000, 100000, 500000}) {
        CAPTURE(frame);
        const auto info =
            must(must(library.kernel("frame_" + std::to_string(frame))).info(ordinal));
        CHECK(info.local_size_bytes >= frame);
        CHECK(info.local_size_bytes < frame + 64);
        CHECK(info.estimated_local_reservation_bytes >= frame * resident_threads(ordinal));
        CHECK(info.estimated_local_reservation_bytes < (frame + 64) * resident_threads(ordinal));
      }
    }
    CHECK(must(kernel("axpy").info()).estimated_local_reservation_bytes == 0);
  }

  TEST_CASE("the local reservation is within 5% of the fall in free memory, and can be returned") {
    GPU_ONLY();
    const Child child = run_child([] {
      for (const std::string name : {"frame_16000", "frame_100000"}) {
        CAPTURE(name);
        {
          const Rig rig;
          const auto library = rig.load("frames.fatbin");
          const auto framed = must(library.kernel(name));
          const auto out = rig.zeros();
          const auto free_bytes = [&] {
            return static_cast<double>(must(rig.device.memory_info()).free_bytes);
          };
          const auto estimate =
              static_cast<double>(must(framed.info()).estimated_local_growth_bytes);
          const auto reported = [&] {
            return static_cast<double>(must(memory_report(rig.device)).estimated_local_bytes);
          };
          const double reported_before = reported();
          const std::size_t stack = must(rig.device.limit(ContextLimit::stack_size));
          const double before = free_bytes();
          if (estimate > 0.9 * before) continue;

          must(framed.launch(rig.stream, one_thread, out, 7U));
          CHECK(rig.first(out) == 7);
          const double fall = before - free_bytes();
          INFO("estimate ", estimate, ", fall ", fall);
          CHECK(std::abs(estimate - fall) <= 0.05 * fall);
          CHECK(std::abs(reported() - reported_before - fall) <= 0.05 * fall);
          CHECK(must(framed.info()).estimated_local_growth_bytes == 0);

          must(rig.device.set_limit(ContextLimit::stack_size, stack));
          CHECK(before - free_bytes() < 0.1 * fall);
        }
        must(collect());  // The next frame starts from a fresh context.
      }
    });
    CHECK(child.passed());
  }

  TEST_CASE("local memory that exceeds free memory is named in full, and later launches work") {
    const Child child = run_child([] {
      const Rig rig;
      const auto library = rig.load("frames.fatbin");
      const auto huge = must(library.kernel("frame_500000"));
      const auto out = rig.zeros();
      const std::uint64_t total = must(huge.info()).estimated_local_reservation_bytes;
      const std::size_t room = total - total / 16;
      const std::size_t free_bytes = must(rig.device.memory_info()).free_bytes;
      const auto surplus =
          must(Buffer<char>::allocate_plain(rig.device, free_bytes > room ? free_bytes - room : 0));

      CHECK(fails_with(huge.launch(rig.stream, one_thread, out, 1U), Errc::out_of_memory,
                       "frame_500000", "local memory", std::to_string(total)));
      must(must(library.kernel("frame_1000")).launch(rig.stream, one_thread, out, 2U));
      CHECK(rig.first(out) == 2);
    });
    CHECK(child.passed());
  }
}
