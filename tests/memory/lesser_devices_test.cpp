// Devices that lack an attribute which some calls depend on.
#include "support/fixture.hpp"

using namespace safecu;
using namespace test;

namespace {

Verdict passes_without(DeviceAttribute attribute, void (*scenario)()) {
  const std::string number = std::to_string(static_cast<int>(attribute));
  return run_child(scenario, {"SAFECU_TEST_DRIVER_LACKS=" + number}).passed();
}

void without_pools() {
  const Rig rig;
  const auto word = rig.buffer<unsigned>({7});
  CHECK(rig.first(word) == 7);
  CHECK(must(allocation_info(word.native_handle())).kind == MemoryKind::plain);
  const MemoryReport report = must(memory_report(rig.device));
  CHECK(report.plain_buffer_bytes == sizeof(unsigned));
  CHECK(report.pools.reserved_bytes == 0);
  must(trim_graph_memory(rig.device));

  const Rig peer(open_device(1));
  must(peer.device.enable_peer_access(rig.device));
  must(peer.kernel("step_scalar").launch(peer.stream, one_thread, word, 1U));
  CHECK(peer.first(word) == kernels::step(7, 1));

  // A loop of temporaries takes the same block again instead of freeing it, which would block.
  const CallCounter allocations("cuMemAlloc");
  for (int i = 0; i < 50; ++i) {
    must(must(Buffer<double>::allocate(rig.stream, 1000)).fill(rig.stream, 0.1));
    must(must(rig.stream.record()).sync());
  }
  CHECK(allocations.count() <= 2);

  const char* lacking = "memory_pools_supported";
  CHECK(fails_with(MemoryPool::create(rig.device), Errc::not_supported, lacking));
  CHECK(fails_with(MemoryPool::current(rig.device), Errc::not_supported, lacking));
  Graph graph = must(Graph::create(rig.device));
  CHECK(fails_with(graph.add_allocate<char>({}, 1), Errc::not_supported, lacking));
  auto capture = must(GraphCapture::begin(rig.stream));
  CHECK(
      fails_with(capture.allocate_graph_memory<char>(rig.stream, 1), Errc::not_supported, lacking));
  CHECK(succeeds(Buffer<char>::allocate(rig.stream, 1)));
  CHECK(must(must(capture.end()).nodes()).empty());
}

void without_concurrent_access() {
  const Rig rig;
  const auto managed = must(ManagedBuffer<unsigned>::allocate(rig.device, 1));
  const auto unrelated = must(PinnedBuffer<unsigned>::allocate(rig.device, 1));
  unrelated.span()[0] = 0;
  must(rig.kernel("step_scalar").launch(rig.stream, one_thread, unrelated, 5U));
  must(managed.wait_idle());
  CHECK(unrelated.span()[0] == 5);

  const char* lacking = "concurrent_managed_access";
  CHECK(fails_with(managed.prefetch(rig.stream), Errc::not_supported, lacking));
  CHECK(fails_with(managed.prefetch_to_host(rig.stream), Errc::not_supported, lacking));
  CHECK(fails_with(managed.advise(MemoryAdvice::set_accessed_by, rig.device), Errc::not_supported,
                   lacking));
  CHECK(succeeds(managed.advise(MemoryAdvice::set_read_mostly)));
  auto capture = must(GraphCapture::begin(rig.stream));
  CHECK(fails_with(managed.wait_idle(), Errc::invalid_state, lacking));
  CHECK(succeeds(capture.end()));
}

}  // namespace

TEST_SUITE("memory") {
  TEST_CASE("without memory pools, buffers, the report and peer access work") {
    SIMULATED_ONLY();
    CHECK(passes_without(DeviceAttribute::memory_pools_supported, without_pools));
  }

  TEST_CASE("without concurrent managed access, wait_idle waits for all the device's work") {
    SIMULATED_ONLY();
    CHECK(passes_without(DeviceAttribute::concurrent_managed_access, without_concurrent_access));
  }

  TEST_CASE("a kind of memory that the device lacks is refused by the attribute's name") {
    SIMULATED_ONLY();
    CHECK(passes_without(DeviceAttribute::managed_memory, [] {
      CHECK(fails_with(ManagedBuffer<char>::allocate(open_device(), 1), Errc::not_supported,
                       "managed_memory"));
    }));
    CHECK(passes_without(DeviceAttribute::can_map_host_memory, [] {
      CHECK(fails_with(PinnedBuffer<char>::allocate(open_device(), 1), Errc::not_supported,
                       "can_map_host_memory"));
    }));
  }
}
