// Pools of pinned and managed memory, pinning in place, and the advice on managed memory.
#include <sys/mman.h>

#include <safecu/memory/virtual_buffer.hpp>

#include "support/fixture.hpp"
#include "support/latch.hpp"

using namespace safecu;
using namespace test;

#define NEEDS_CUDA_13() SKIP_UNLESS(must(driver_version()) >= 13000, "needs a driver for CUDA 13")

namespace {

/// The host fills a buffer and drops it under a copy, and then fills the next one.
template <class HostWords>
void check_staging(const Rig& rig, const MemoryPool& pool, MemoryKind kind) {
  const auto target = rig.zeros(2);
  const MemoryReport before = must(memory_report(rig.device));
  must(must(HostWords::allocate(pool, 1)).fill(rig.stream, 0));
  must(rig.stream.sync());
  must(rig.kernel("step_buffer").launch(rig.stream, one_thread, rig.zeros(), target));
  must(rig.stream.sync());
  {
    const Latch latch(rig.stream.native_handle());
    for (unsigned i = 0; i < 2; ++i) {
      const auto staged = must(HostWords::allocate(pool, 1));
      staged.span()[0] = 10 + i;
      must(rig.kernel("step_buffer")
               .launch(rig.stream, one_thread, must(target.slice(i, 1)), staged));
      const AllocationInfo info = must(allocation_info(staged.data()));
      CHECK((info.kind == kind && info.size == sizeof(unsigned) && info.device_ordinal == 0));
    }
    CHECK_FALSE(must(rig.stream.is_done()));
  }
  CHECK(rig.read(target) == std::vector<unsigned>{10, 11});

  // Without access from the host, it is allocated and freed in stream order.
  const auto in_order = must(Buffer<unsigned>::allocate(rig.stream, 2, pool));
  must(in_order.copy_from(rig.stream, target));
  CHECK(rig.read(in_order) == std::vector<unsigned>{10, 11});
  must(collect());
  const MemoryReport report = must(memory_report(rig.device));
  const auto counted = kind == MemoryKind::pinned ? &MemoryReport::pinned_buffer_bytes
                                                  : &MemoryReport::managed_buffer_bytes;
  CHECK(report.*counted == before.*counted + 8);
  CHECK(report.pool_buffer_bytes == before.pool_buffer_bytes);
}

Verdict passes_with(const std::string& setting, void (*scenario)()) {
  return run_child(scenario, {"SAFECU_TEST_DRIVER_" + setting}).passed();
}

}  // namespace

TEST_SUITE("memory") {
  TEST_CASE_FIXTURE(Rig, "a pinned pool serves the host at once, and its frees do not block") {
    const auto pool = must(MemoryPool::create(device, {.kind = MemoryKind::pinned}));
    check_staging<PinnedBuffer<unsigned>>(*this, pool, MemoryKind::pinned);

    auto large = must(PinnedBuffer<char>::allocate(pool, mib));
    CHECK(must(pool.statistics()).used_bytes >= mib);
    const Latch latch(stream.native_handle());
    drop(large);
    CHECK(pending_drops() == 0);
  }

  TEST_CASE_FIXTURE(Rig, "a pinned pool returns its memory at a trim, and outlives its handle") {
    auto pool = must(MemoryPool::create(device, {.kind = MemoryKind::pinned}));
    must(PinnedBuffer<char>::allocate(pool, mib));
    must(pool.trim());
    CHECK(must(pool.statistics()).reserved_bytes == 0);
    const auto kept = must(PinnedBuffer<double>::allocate(pool, 1000));
    drop(pool);
    must(collect());
    must(kept.fill(stream, 0.1));
    must(kept.wait_idle());
    CHECK(kept.span().back() == 0.1);
    CHECK(fails_with(PinnedBuffer<char>::allocate(pool, 1), Errc::expired));
  }

  TEST_CASE_FIXTURE(Rig, "a pinned pool is placed on a NUMA node, and opened to a peer") {
    const MemoryLocation current{MemoryLocation::Type::host_numa_current};
    const int nearest = std::max(device_attribute(CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID), 0);
    for (const MemoryLocation location :
         {MemoryLocation::host(), MemoryLocation::host_numa(nearest), current}) {
      if (location == current && simulated()) continue;  // It knows node 0 alone.
      const auto pool =
          must(MemoryPool::create(device, {.kind = MemoryKind::pinned, .location = location}));
      const auto word = must(PinnedBuffer<unsigned>::allocate(pool, 1));
      must(word.fill(stream, 3));
      CHECK(first(word) == 3);
      if (device_count() < 2) continue;
      const Rig peer(open_device(1));
      CHECK(fails_with(word.fill(peer.stream, 4), Errc::invalid_argument, "cannot reach"));
      must(pool.enable_access_from(peer.device));
      must(word.fill(peer.stream, 4));
      CHECK(peer.first(word) == 4);
    }
  }

  TEST_CASE_FIXTURE(Rig, "a managed pool gives its buffers a preferred location") {
    NEEDS_CUDA_13();
    check_staging<ManagedBuffer<unsigned>>(
        *this, must(MemoryPool::create(device, {.kind = MemoryKind::managed})),
        MemoryKind::managed);
    const MemoryLocation here = MemoryLocation::of(device);
    const auto pool =
        must(MemoryPool::create(device, {.kind = MemoryKind::managed, .location = here}));
    must(pool.enable_access_from(device));
    const auto managed = must(ManagedBuffer<unsigned>::allocate(pool, 1));
    managed.span()[0] = 5;
    must(managed.prefetch(stream));
    CHECK(first(managed) == 5);
    // A real driver need not take or give advice about a pool's memory.
    if (simulated()) CHECK(must(managed.advice()).preferred_location == here);
  }

  TEST_CASE_FIXTURE(Rig, "options that do not go together make no pool") {
    const auto refused = [&](const MemoryPoolOptions& options, Errc code, const char* phrase) {
      return fails_with(MemoryPool::create(device, options), code, phrase);
    };
    constexpr Errc invalid = Errc::invalid_argument;
    using enum MemoryKind;
    CHECK(refused({.kind = plain}, invalid, "kind"));
    CHECK(refused({.location = MemoryLocation::host()}, invalid, "location"));
    CHECK(refused({.kind = pinned, .location = MemoryLocation::of(device)}, invalid, "device"));
    CHECK(refused({.kind = pinned, .location = MemoryLocation::host_numa(-2)}, Errc::out_of_range,
                  "node -2"));
    CHECK(refused({.kind = managed, .location = {MemoryLocation::Type::device, 99}},
                  Errc::out_of_range, "device 99"));
    CHECK(refused({.kind = managed, .location = {not_an_enumerator<MemoryLocation::Type>()}},
                  invalid, "99"));
    CHECK(refused({.max_size = mib, .kind = managed}, invalid, "max_size"));
    CHECK(refused({.kind = managed, .ipc_enabled = true}, invalid, "ipc_enabled"));
    if (simulated()) {
      CHECK(refused({.kind = pinned, .location = MemoryLocation::host_numa(7)}, invalid, "node 7"));
    }
    const auto on_host = must(MemoryPool::create(device, {.kind = pinned}));
    CHECK(fails_with(ManagedBuffer<char>::allocate(on_host, 1), invalid, "kind is pinned"));
    CHECK(fails_with(PinnedBuffer<char>::allocate(must(MemoryPool::current(device)), 1), invalid,
                     "kind is pool"));
    CHECK(fails_with(PinnedBuffer<int>::allocate(on_host, SIZE_MAX), Errc::out_of_range));
    CHECK(must(PinnedBuffer<int>::allocate(on_host, 0)).empty());
  }

  TEST_CASE_FIXTURE(Rig, "a pool's reuse settings are its own, and not the next pool's") {
    for (const PoolReuse policy :
         {PoolReuse::follow_event_dependencies, PoolReuse::allow_opportunistic,
          PoolReuse::allow_internal_dependencies}) {
      auto pool = must(MemoryPool::create(device));
      CHECK(must(pool.reuse(policy)));
      must(pool.set_reuse(policy, false));
      CHECK_FALSE(must(pool.reuse(policy)));
      CHECK(
          fails_with(pool.set_reuse(not_an_enumerator<PoolReuse>(), true), Errc::invalid_argument));
      drop(pool);
      must(collect());
      CHECK(must(must(MemoryPool::create(device)).reuse(policy)));
    }
  }

  TEST_CASE_FIXTURE(Rig, "a vector is pinned where it is, and lives as long as its work") {
    std::vector<unsigned> values(3000, 4);
    const unsigned* address = values.data();
    const std::size_t before = must(memory_report(device)).pinned_buffer_bytes;
    auto pinned = must(PinnedBuffer<unsigned>::pin(device, std::move(values)));
    CHECK((pinned.span().data() == address && pinned.size() == 3000));
    CHECK(must(allocation_info(address + 5)).kind == MemoryKind::pinned);
    CHECK(must(memory_report(device)).pinned_buffer_bytes == before + 12000);
    const auto target = zeros(3000);
    auto capture = must(GraphCapture::begin(stream));
    must(target.copy_from(stream, pinned));
    drop(pinned);
    must(must(must(capture.end()).instantiate()).launch(stream));
    CHECK(read(target).back() == 4);
    must(collect());
    CHECK(fails_with(allocation_info(address), Errc::not_found));
    CHECK(must(PinnedBuffer<char>::pin(device, {})).empty());
  }

  TEST_CASE_FIXTURE(Rig, "pinning what is pinned fails, and leaves the vector to its owner") {
    std::vector<unsigned> values(3000, 4);
    Watch watch;
    auto pinned = must(unsafe::pin_memory(device, values.data(), values.size(), watch.token()));
    CHECK(fails_with(PinnedBuffer<unsigned>::pin(device, std::move(values)), Errc::invalid_state,
                     "12000 bytes", "pinned already"));
    // NOLINTNEXTLINE(bugprone-use-after-move): that is the point.
    CHECK(values.size() == 3000);
    CHECK(fails_with(unsafe::pin_memory(device, static_cast<int*>(nullptr), 1),
                     Errc::invalid_argument, "null"));
    must(kernel("step_scalar").launch(stream, one_thread, pinned, 1U));
    drop(pinned);
    CHECK(watch.alive());
    must(collect());
    CHECK((!watch.alive() && values[0] == kernels::step(4, 1)));
  }

  TEST_CASE_FIXTURE(Rig, "a read-only mapping is pinned as a read-only slice") {
    SKIP_UNLESS(device_attribute(CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED) != 0,
                "needs read_only_host_register_supported");
    void* page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(page != MAP_FAILED);
    *static_cast<unsigned*>(page) = 9;
    REQUIRE(mprotect(page, 4096, PROT_READ) == 0);
    const KeepAlive mapping(page, [](void* start) { munmap(start, 4096); });
    const auto state = zeros();
    const auto pinned =
        must(unsafe::pin_memory(device, static_cast<const unsigned*>(page), 1024, mapping));
    must(kernel("step_buffer").launch(stream, one_thread, state, pinned));
    CHECK(first(state) == 9);
  }

  TEST_CASE_FIXTURE(Rig, "advice and the last prefetch are read back") {
    const auto managed = must(ManagedBuffer<unsigned>::allocate(device, 1024));
    const MemoryLocation here = MemoryLocation::of(device);
    ManagedAdvice advice = must(managed.advice());
    CHECK((!advice.read_mostly && advice.accessed_by.empty()));
    CHECK(advice.preferred_location == MemoryLocation());
    CHECK(advice.last_prefetch_location == MemoryLocation());

    must(managed.advise(MemoryAdvice::set_read_mostly, MemoryLocation()));
    must(managed.advise(MemoryAdvice::set_preferred_location, MemoryLocation::host()));
    must(managed.advise(MemoryAdvice::set_accessed_by, here));
    must(managed.prefetch(stream, here));
    advice = must(managed.advice());
    CHECK((advice.read_mostly && advice.accessed_by == std::vector{here}));
    CHECK(advice.preferred_location == MemoryLocation::host());
    CHECK(advice.last_prefetch_location == here);

    CHECK(fails_with(managed.advise(MemoryAdvice::set_accessed_by, MemoryLocation::host_numa(0)),
                     Errc::invalid_argument, "whole host"));
    CHECK(fails_with(managed.advise(MemoryAdvice::set_preferred_location, MemoryLocation()),
                     Errc::invalid_argument, "needs a place"));
    CHECK_FALSE(must(must(ManagedBuffer<char>::allocate(device, 0)).advice()).read_mostly);
  }

  TEST_CASE("a driver for CUDA 12.4 queues batches one by one, and names what else it lacks") {
    SIMULATED_ONLY();
    CHECK(passes_with("VERSION=12040", [] {
      const Rig rig;
      const auto managed = must(ManagedBuffer<unsigned>::allocate(rig.device, 1));
      const auto word = rig.zeros();
      must(copy_batch(rig.stream, {{managed, rig.buffer<unsigned>({3})}, {word, rig.zeros()}}));
      must(prefetch_batch(rig.stream, {managed, {managed, MemoryLocation::host()}}));
      CHECK(rig.first(managed) == 3);
      CHECK(fails_with(managed.discard(rig.stream), Errc::not_supported, "13.0", "12.4"));
      CHECK(fails_with(MemoryPool::create(rig.device, {.kind = MemoryKind::managed}),
                       Errc::not_supported, "13.0", "12.4"));
      CHECK(succeeds(MemoryPool::create(rig.device, {.kind = MemoryKind::pinned})));
    }));
  }

  TEST_CASE("a device that lacks a kind of memory, or cannot share it, names the attribute") {
    SIMULATED_ONLY();
    const auto scenario = [] {
      const Device device = open_device();
      const auto lacking = static_cast<DeviceAttribute>(setting("SAFECU_TEST_DRIVER_LACKS", 0));
      const auto use_all = [&]() -> Result<void> {
        SAFECU_TRY(VirtualBuffer<char>::reserve(device, 1, {0, true, true}));
        SAFECU_TRY(MemoryPool::create(device, {.ipc_enabled = true}));
        SAFECU_TRY(Event::create(device, {.ipc_enabled = true}));
        SAFECU_TRY(unsafe::pin_memory(device, "text", 4));
        return {};
      };
      CHECK(fails_with(use_all(), Errc::not_supported, to_string(lacking)));
    };
    for (const int attribute : {91, 99, 102, 103, 110, 113, 119, 125}) {
      CHECK(passes_with("LACKS=" + std::to_string(attribute), scenario));
    }
  }
}
