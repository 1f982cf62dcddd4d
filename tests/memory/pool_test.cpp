// Pools, running out of memory, and the queries about memory.
#include <array>
#include <optional>
#include <thread>

#include "support/fixture.hpp"
#include "support/latch.hpp"

namespace {

using namespace safecu;
using namespace test;

using Bytes = Buffer<char>;

std::uint64_t accounted(const MemoryReport& report) {
  return report.pools.reserved_bytes + report.plain_buffer_bytes + report.graph_bytes +
         report.estimated_local_bytes + report.estimated_heap_bytes;
}

void check_allocation(const BufferSlice<char>& memory, MemoryKind kind, int device = 0) {
  CAPTURE(to_string(kind));
  for (const std::size_t offset : {std::size_t{0}, memory.size() / 2, memory.size() - 1}) {
    const AllocationInfo info = must(allocation_info(memory.native_handle() + offset));
    CHECK(info.base == memory.native_handle());
    CHECK(info.size == memory.size());
    CHECK(info.offset == offset);
    CHECK(info.kind == kind);
    CHECK(info.device_ordinal == device);
  }
}

}  // namespace

TEST_SUITE("memory") {
  TEST_CASE_FIXTURE(Rig, "a pool counts what is used and reserved, now and at the peak") {
    const auto pool = must(MemoryPool::create(device));
    CHECK(must(pool.statistics()).used_bytes == 0);
    const auto small = must(Bytes::allocate(stream, 2 * mib, pool));
    auto large = must(Bytes::allocate(stream, 8 * mib, pool));
    must(stream.sync());
    CHECK(must(pool.statistics()).used_bytes == 10 * mib);

    drop(large);
    must(stream.sync());
    const auto after = must(pool.statistics());
    CHECK(after.used_bytes == 2 * mib);
    CHECK(after.peak_used_bytes == 10 * mib);
    CHECK(after.reserved_bytes >= after.used_bytes);
    CHECK(after.peak_reserved_bytes >= 10 * mib);
    must(pool.reset_peaks());
    CHECK(must(pool.statistics()).peak_used_bytes <= 2 * mib);
  }

  TEST_CASE_FIXTURE(Rig, "a pool stops counting a buffer that is freed outside stream order") {
    const auto pool = must(MemoryPool::create(device));
    auto before = must(Bytes::allocate(stream, 4, pool));
    must(stream.sync());
    auto capture = must(GraphCapture::begin(stream));
    auto during = must(Bytes::allocate(stream, 16, pool));
    CHECK(must(pool.statistics()).used_bytes == 20);
    drop(before);
    drop(during);
    must(capture.end());
    must(collect());
    must(stream.sync());
    CHECK(must(pool.statistics()).used_bytes == 0);
  }

  TEST_CASE_FIXTURE(Rig, "a pool keeps memory up to its release threshold, until it is trimmed") {
    const auto pool = must(MemoryPool::create(device, {.release_threshold = 1024 * mib}));
    const auto reserved_after_use = [&] {
      must(Bytes::allocate(stream, 96 * mib, pool));
      must(stream.sync());
      return must(pool.statistics()).reserved_bytes;
    };
    CHECK(must(pool.release_threshold()) == 1024 * mib);
    const std::size_t kept = reserved_after_use();
    CHECK(kept >= 96 * mib);
    must(pool.trim(kept));
    CHECK(must(pool.statistics()).reserved_bytes == kept);
    must(pool.trim());
    CHECK(must(pool.statistics()).reserved_bytes == 0);

    must(pool.set_release_threshold(0));
    CHECK(must(pool.release_threshold()) == 0);
    CHECK(reserved_after_use() == 0);
  }

  TEST_CASE_FIXTURE(Rig, "a buffer comes from the current pool unless it names one") {
    CUmemoryPool native = nullptr;
    must(raw().DeviceGetMemPool(&native, 0));
    const auto current = must(MemoryPool::current(device));
    CHECK(current.native_handle() == native);
    const std::size_t before = must(current.statistics()).used_bytes;
    const auto unnamed = must(Bytes::allocate(stream, mib));
    const auto named = must(Bytes::allocate(stream, 4 * mib, must(MemoryPool::create(device))));
    must(stream.sync());
    CHECK(must(current.statistics()).used_bytes == before + mib);
  }

  TEST_CASE_FIXTURE(Rig, "a buffer keeps its pool alive") {
    const std::int64_t pools = simulated() ? driver().live(Object::pool) : 0;
    const auto memory = must(Buffer<int>::allocate(stream, 3, must(MemoryPool::create(device))));
    must(collect());
    if (simulated()) CHECK(driver().live(Object::pool) == pools + 1);
    must(memory.fill(stream, 4));
    CHECK(read(memory) == std::vector(3, 4));
  }

  TEST_CASE_FIXTURE(Rig, "a dropped pool outlives the frees of its buffers, and no drop waits") {
    std::optional pool = must(MemoryPool::create(device));
    std::optional memory = must(Buffer<int>::allocate(stream, 3, *pool));
    const auto unrelated = new_stream();
    must(collect());
    const Latch still_busy(unrelated.native_handle());
    Latch latch(stream.native_handle());
    memory.reset();
    pool.reset();
    CHECK(pending_drops() == 1);
    latch.open();
    // With queries alone, after which the driver still counts the free as outstanding.
    while (!must(stream.is_done())) std::this_thread::yield();
    for (int tries = 0; tries < 1000 && pending_drops() != 0; ++tries) must(Event::create(device));
    CHECK(pending_drops() == 0);
  }

  TEST_CASE_FIXTURE(Rig, "a pool outlives many streams that are never synchronized") {
    const auto pool = must(MemoryPool::create(device));
    for (int round = 0; round < 20; ++round) {
      must(Buffer<int>::allocate(new_stream(), 1, pool));
      while (pending_drops() != 0) must(Event::create(device));
    }
    CHECK(must(pool.statistics()).used_bytes == 0);
  }

  TEST_CASE_FIXTURE(Rig, "pools can be dropped while host callbacks run") {
    int calls = 0;
    for (int round = 0; round < 200; ++round) {
      const auto pool = must(MemoryPool::create(device));
      must(Buffer<int>::allocate(stream, 1, pool));
      must(stream.launch_host_callback([&calls] { ++calls; }));
    }
    must(stream.sync());
    CHECK(calls == 200);
  }

  TEST_CASE_FIXTURE(Rig, "a pool of another device is refused") {
    NEEDS_TWO_DEVICES();
    CHECK(fails_with(Bytes::allocate(stream, 1, must(MemoryPool::create(open_device(1)))),
                     Errc::invalid_argument, "device 0", "device 1"));
  }

  TEST_CASE_FIXTURE(Rig, "a moved-from pool answers with a status") {
    auto pool = must(MemoryPool::create(device));
    drop(pool);
    CHECK(pool.native_handle() == nullptr);
    CHECK(fails_with(Bytes::allocate(stream, 1, pool), Errc::expired, "moved"));
    CHECK(fails_with(pool.statistics(), Errc::expired));
    CHECK(fails_with(pool.release_threshold(), Errc::expired));
    for (const auto& result : {pool.reset_peaks(), pool.set_release_threshold(1), pool.trim(),
                               pool.enable_access_from(device)}) {
      CHECK(fails_with(result, Errc::expired));
    }
  }

  TEST_CASE_FIXTURE(Rig, "running out of memory gives the numbers, and the device keeps working") {
    const std::size_t size = 2 * must(device.memory_info()).total_bytes;
    const auto pooled = Bytes::allocate(stream, size);
    REQUIRE(fails_with(pooled, Errc::out_of_memory, std::to_string(size), "free"));
    CHECK(pooled.error().driver_code() == CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(
        fails_with(Bytes::allocate_plain(device, size), Errc::out_of_memory, std::to_string(size)));
    warm_up();
    CHECK(first(buffer<int>({5})) == 5);
  }

  TEST_CASE_FIXTURE(Rig, "a full pool waits for its dropped buffers and tries again") {
    const auto pool = must(MemoryPool::create(device, {.max_size = 128 * mib}));
    const auto other = new_stream();
    const auto spin = kernel("spin");
    auto held = must(Buffer<unsigned>::allocate(stream, 24 * mib, pool));
    CHECK(fails_with(Bytes::allocate(stream, 96 * mib, pool), Errc::out_of_memory, "100663296"));

    must(spin.launch(other, one_thread, 30U, held));
    drop(held);
    CHECK(succeeds(Bytes::allocate(new_stream(), 96 * mib, pool)));
  }

  TEST_CASE_FIXTURE(Rig, "an allocation of any kind that runs out serves the queue first") {
    SIMULATED_ONLY();
    const auto check = [&](const char* call, const auto& allocate) {
      CAPTURE(std::string(call));
      // Only a call that may wait can free this, since its work has not run.
      auto dropped = must(Buffer<unsigned>::allocate_plain(device, 1));
      must(kernel("step_scalar").launch(new_stream(), one_thread, dropped, 1U));
      drop(dropped);
      const CallCounter frees("cuMemFree");
      driver().fail_call(call, CUDA_ERROR_OUT_OF_MEMORY);
      const auto result = allocate();
      CHECK(succeeds(result));
      CHECK(driver().stop_failing() == call);
      CHECK(frees.count() >= 1);
    };
    const auto pool = must(MemoryPool::create(device));
    check("cuMemAllocFromPoolAsync", [&] { return Bytes::allocate(stream, 8, pool); });
    check("cuMemHostAlloc", [&] { return PinnedBuffer<char>::allocate(device, 8); });
    check("cuMemAlloc", [&] { return Bytes::allocate_plain(device, 8); });
    check("cuMemAllocManaged", [&] { return ManagedBuffer<char>::allocate(device, 8); });
  }

  TEST_CASE_FIXTURE(Rig, "a pool buffer on one stream is freed in order, with no wait") {
    SIMULATED_ONLY();
    const auto scalar = kernel("step_scalar");
    const CallCounter waits("cuStreamWaitEvent");
    const CallCounter frees("cuMemFreeAsync");
    const CallCounter events("cuEventRecord");
    const CallCounter switches("cuCtxPushCurrent");
    for (int round = 0; round < 10; ++round) must(Buffer<unsigned>::allocate(stream, 1));
    CHECK(events.count() == 0);
    CHECK(switches.count() == 0);

    for (int round = 0; round < 10; ++round) {
      must(scalar.launch(stream, one_thread, must(Buffer<unsigned>::allocate(stream, 1)), 1U));
    }
    CHECK(frees.count() == 20);
    CHECK(events.count() <= 10);
    CHECK(waits.count() == 0);
    CHECK(pending_drops() == 0);
  }

  TEST_CASE("any address gives its allocation, for each kind and device") {
    for (int ordinal = 0; ordinal < device_count(); ++ordinal) {
      const Rig rig(open_device(ordinal));
      const Device& device = rig.device;
      check_allocation(rig.zeros<char>(5000), MemoryKind::pool, ordinal);
      check_allocation(must(Bytes::allocate_plain(device, 1001)), MemoryKind::plain, ordinal);
      check_allocation(must(PinnedBuffer<char>::allocate(device, 3000)), MemoryKind::pinned,
                       ordinal);
      check_allocation(must(ManagedBuffer<char>::allocate(device, 7000)), MemoryKind::managed,
                       ordinal);
      CHECK(current_context() == nullptr);
    }
    CHECK(to_string(MemoryKind::pinned) == "pinned");
  }

  TEST_CASE_FIXTURE(Rig, "a library's global and another context's memory are allocations too") {
    const auto library = load("variables.fatbin");
    const auto counter = must(library.global("counter"));
    const AllocationInfo global = must(allocation_info(counter.native_handle() + 1));
    CHECK(global.base + global.offset == counter.native_handle() + 1);
    CHECK(global.size >= global.offset + 3);
    CHECK(global.kind == MemoryKind::plain);

    const RawContext foreign(0, RawContext::created);
    CUdeviceptr address = 0;
    must(raw().MemAlloc(&address, 300));
    on_threads(1, [&](int) {
      const auto info = allocation_info(reinterpret_cast<const void*>(address + 299));
      CHECK(succeeds(info));
      CHECK((info && info->base == address && info->size == 300));
    });
    must(raw().MemFree(address));
  }

  TEST_CASE_FIXTURE(Rig, "freed and ordinary host memory are not found") {
    std::vector<CUdeviceptr> freed;
    {
      const auto pooled = zeros(100);
      const auto plain = must(Bytes::allocate_plain(device, 100));
      const auto pinned = must(PinnedBuffer<char>::allocate(device, 100));
      const auto managed = must(ManagedBuffer<char>::allocate(device, 100));
      freed = {pooled.native_handle(), plain.native_handle(), pinned.native_handle(),
               managed.native_handle()};
    }
    must(stream.sync());
    for (const CUdeviceptr address : freed) {
      CHECK(fails_with(allocation_info(address), Errc::not_found, "0x"));
    }
    CHECK(fails_with(allocation_info(freed.data()), Errc::not_found));
    CHECK(fails_with(allocation_info(&freed), Errc::not_found));
    CHECK(fails_with(allocation_info(nullptr), Errc::not_found));
  }

  TEST_CASE_FIXTURE(Rig, "the memory report follows buffers and pools, and adds up") {
    warm_up();
    const MemoryReport before = must(memory_report(device));
    CHECK(before.total_bytes == must(device.memory_info()).total_bytes);
    CHECK(before.estimated_heap_bytes == must(device.limit(ContextLimit::malloc_heap_size)));
    CHECK(before.estimated_local_bytes ==
          must(device.limit(ContextLimit::stack_size)) *
              device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
              device_attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR));
    {
      const auto current = must(MemoryPool::current(device));  // It must not count twice.
      const auto pooled = must(Bytes::allocate(stream, 4 * mib));
      const auto own = must(Bytes::allocate(stream, 8 * mib, must(MemoryPool::create(device))));
      const auto plain = must(Bytes::allocate_plain(device, 16 * mib));
      const auto slice = must(plain.slice(0, 1));
      const auto pinned = must(PinnedBuffer<char>::allocate(device, 100));
      const auto far = must(
          Bytes::allocate_plain(open_device(device_count() - 1), device_count() > 1 ? mib : 0));
      must(stream.sync());

      const MemoryReport report = must(memory_report(device));
      CHECK(report.buffer_count == before.buffer_count + 3);
      CHECK(report.pool_buffer_bytes == before.pool_buffer_bytes + 12 * mib);
      CHECK(report.plain_buffer_bytes == before.plain_buffer_bytes + 16 * mib);
      CHECK(report.pools.used_bytes == before.pools.used_bytes + 12 * mib);
      CHECK(report.pools.reserved_bytes >= report.pools.used_bytes);
      CHECK(report.pools.peak_used_bytes >= report.pools.used_bytes);
      CHECK(report.used_bytes >= report.pools.reserved_bytes + 16 * mib);
      CHECK(accounted(report) + report.other_bytes ==
            std::max<std::uint64_t>(report.used_bytes, accounted(report)));
      CHECK(contains(to_string(report), {"estimate", "pool", "graph", "local", "heap", "other"}));
    }
    must(collect());
    const MemoryReport after = must(memory_report(device));
    CHECK(after.buffer_count == before.buffer_count);
    CHECK(after.pool_buffer_bytes == before.pool_buffer_bytes);
    CHECK(after.plain_buffer_bytes == before.plain_buffer_bytes);
  }

  TEST_CASE_FIXTURE(Rig, "the memory report counts the buffers of threads that have ended") {
    const MemoryReport before = must(memory_report(device));
    std::array<std::optional<Bytes>, 3> kept;
    for (auto& each : kept) {
      std::thread([&] {
        static thread_local std::optional<Bytes> dropped_last;
        dropped_last = must(Bytes::allocate(stream, 1));
        each = must(Bytes::allocate(stream, 100));
      }).join();
    }
    kept[0].reset();
    const MemoryReport report = must(memory_report(device));
    CHECK(report.buffer_count == before.buffer_count + 2);
    CHECK(report.pool_buffer_bytes == before.pool_buffer_bytes + 200);
  }

  TEST_CASE_FIXTURE(Rig, "the memory report counts a dropped buffer until it is freed") {
    auto memory = must(Buffer<unsigned>::allocate_plain(device, 1024));
    const auto scalar = kernel("step_scalar");
    warm_up();
    const std::size_t with_it = must(memory_report(device)).plain_buffer_bytes;
    Latch latch(stream.native_handle());
    must(scalar.launch(stream, one_thread, memory, 1U));
    drop(memory);
    CHECK(must(memory_report(device)).plain_buffer_bytes == with_it);
    latch.open();
    must(stream.sync());
    CHECK(must(memory_report(device)).plain_buffer_bytes == with_it - 4096);
  }

  TEST_CASE_FIXTURE(Rig, "the memory report shows graph memory until it is trimmed") {
    {
      auto capture = must(GraphCapture::begin(stream));
      const auto scratch = must(capture.allocate_graph_memory<char>(stream, 4 * mib));
      must(scratch.fill(stream, 1));
      must(capture.free_graph_memory(stream, scratch));
      auto graph = must(capture.end());
      auto executable = must(graph.instantiate());
      must(executable.launch(stream));
      must(stream.sync());
      CHECK(must(memory_report(device)).graph_bytes >= 4 * mib);
    }
    must(collect());
    must(trim_graph_memory(device));
    CHECK(must(memory_report(device)).graph_bytes == 0);
  }

  TEST_CASE_FIXTURE(Rig, "threads may allocate from one pool while another reports") {
    const auto pool = must(MemoryPool::create(device));
    on_threads(4, [&](int index) {
      const auto own = new_stream();
      for (int round = 0; round < 50; ++round) {
        if (index == 0) {
          CHECK(succeeds(memory_report(device)));
          must(MemoryPool::create(device));
          continue;
        }
        const auto memory = must(Buffer<int>::allocate(stream, 16, pool));
        must(memory.fill(own, index * round));
        CHECK(must(memory.to_vector(own)) == std::vector(16, index * round));
      }
    });
    must(collect());
    must(device.sync());
    CHECK(must(pool.statistics()).used_bytes == 0);
  }
}
