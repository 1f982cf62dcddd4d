// What becomes of a dropped pool.
#include <set>

#include "support/fixture.hpp"

namespace {

using namespace safecu;
using namespace test;

using Bytes = Buffer<char>;

/// Asks the driver, since a pool that gives out its native handle is not reused.
CUmemoryPool pool_behind(const Bytes& memory) {
  CUmemoryPool pool = nullptr;
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE;
  void* answer = static_cast<void*>(&pool);
  must(raw().PointerGetAttributes(1, &attribute, &answer, memory.native_handle()));
  REQUIRE(pool != nullptr);
  return pool;
}

}  // namespace

TEST_SUITE("memory") {
  TEST_CASE_FIXTURE(Rig, "a dropped pool is reused, and is as good as new") {
    // No other test has a pool of this size.
    const std::size_t max_size = 160 * mib;
    std::set<CUmemoryPool> natives;
    for (const std::size_t threshold : {1024 * mib, std::size_t{0}, 64 * mib}) {
      {
        const auto pool = must(
            MemoryPool::create(device, {.max_size = max_size, .release_threshold = threshold}));
        const MemoryPoolStatistics figures = must(pool.statistics());
        CHECK(figures.used_bytes == 0);
        CHECK(figures.reserved_bytes == 0);
        CHECK(figures.peak_used_bytes == 0);
        CHECK(figures.peak_reserved_bytes == 0);
        CHECK(must(pool.release_threshold()) == threshold);
        natives.insert(pool_behind(must(Bytes::allocate(stream, 8 * mib, pool))));
      }
      must(stream.sync());
    }
    CHECK(natives.size() == 1);

    const auto larger = must(MemoryPool::create(device, {.max_size = 2 * max_size}));
    CHECK_FALSE(natives.contains(pool_behind(must(Bytes::allocate(stream, 1, larger)))));
  }

  TEST_CASE_FIXTURE(Rig, "a dropped pool returns its memory, and is not reused once exposed") {
    const MemoryPoolOptions options{.max_size = 192 * mib, .release_threshold = 1024 * mib};
    auto pool = must(MemoryPool::create(device, options));
    const CUmemoryPool exposed = pool.native_handle();
    must(Bytes::allocate(stream, 8 * mib, pool));
    must(stream.sync());
    const auto reserved = [&] {
      cuuint64_t bytes = 0;
      must(raw().MemPoolGetAttribute(exposed, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes));
      return bytes;
    };
    CHECK(reserved() >= 8 * mib);
    drop(pool);
    must(collect());
    CHECK(reserved() == 0);
    CHECK(must(MemoryPool::create(device, options)).native_handle() != exposed);
  }

  TEST_CASE_FIXTURE(Rig, "a pool that was opened to a peer is not reused") {
    NEEDS_TWO_DEVICES();
    const MemoryPoolOptions options{.max_size = 224 * mib};
    std::set<CUmemoryPool> natives;
    for (int round = 0; round < 2; ++round) {
      {
        const auto pool = must(MemoryPool::create(device, options));
        must(pool.enable_access_from(open_device(1)));
        natives.insert(pool_behind(must(Bytes::allocate(stream, 1, pool))));
      }
      must(stream.sync());
    }
    CHECK(natives.size() == 2);
  }

  TEST_CASE_FIXTURE(Rig, "pools that cannot be reused do not pile up") {
    const auto use_and_drop = [&](int count) {
      for (int round = 0; round < count; ++round) {
        CHECK(must(MemoryPool::create(device, {.max_size = 288 * mib})).native_handle() != nullptr);
        must(collect());
      }
    };
    use_and_drop(40);
    if (!simulated()) return;
    const CallCounter destroyed("cuMemPoolDestroy");
    use_and_drop(10);
    CHECK(destroyed.count() == 10);
  }

  TEST_CASE("a dropped pool is reused after its context has gone") {
    const Child child = run_child([] {
      std::set<CUmemoryPool> natives;
      for (char round = 1; round <= 2; ++round) {
        {
          const Rig rig;
          const auto memory =
              must(Bytes::allocate(rig.stream, 3, must(MemoryPool::create(rig.device))));
          natives.insert(pool_behind(memory));
          must(memory.fill(rig.stream, round));
          CHECK(rig.read(memory) == std::vector(3, round));
        }
        must(collect());
        unsigned flags = 0;
        int active = 1;
        must(raw().DevicePrimaryCtxGetState(0, &flags, &active));
        CHECK(active == 0);
      }
      CHECK(natives.size() == 1);
    });
    CHECK(child.passed());
  }
}
