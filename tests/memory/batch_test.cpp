// Batches of copies, prefetches and discards.
#include "support/fixture.hpp"

using namespace safecu;
using namespace test;

TEST_SUITE("memory") {
  TEST_CASE_FIXTURE(Rig, "a batch copies on any stream, in a capture and in a replay") {
    const auto words = zeros(3);
    const auto doubles = zeros<double>();
    const auto pinned = must(PinnedBuffer<unsigned>::allocate(device, 1));
    unsigned value = 0;
    // Its sources are dropped before it runs.
    const auto queue = [&](const Stream& on) {
      const auto word = must(Buffer<unsigned>::allocate(on, 1));
      const auto wide = must(Buffer<double>::allocate(on, 1));
      must(word.fill(on, ++value));
      must(must(wide.as<unsigned>()).fill(on, 0));
      must(copy_batch(on,
                      {{must(words.slice(0, 1)), word},
                       {must(words.slice(2, 1)), word.as_const()},
                       {must(words.slice(1, 0)), must(word.slice(0, 0))},
                       {pinned, word},
                       {doubles, wide}},
                      {.prefer_overlap_with_compute = true}));
    };
    const auto arrived = [&] {
      must(pinned.wait_idle());
      return pinned.span()[0] == value && read(words) == std::vector<unsigned>{value, 0, value};
    };

    const std::uint64_t before = simulated() ? driver().calls("cuMemcpyBatchAsync") : 0;
    queue(stream);
    if (simulated() && must(driver_version()) >= 13000) {
      CHECK(driver().calls("cuMemcpyBatchAsync") == before + 1);
    }
    CHECK(arrived());
    queue(must(unsafe::borrow_stream(device, CU_STREAM_LEGACY)));
    CHECK(arrived());

    auto capture = must(GraphCapture::begin(stream));
    queue(stream);
    must(must(must(capture.end()).instantiate()).launch(stream));
    CHECK(arrived());

    Replay replay = must(Replay::create(device));
    for (int step = 0; step < 4; ++step) must(replay.run(stream, [&] { queue(stream); }));
    CHECK(arrived());
    CHECK(must(replay.statistics()).replayed_steps > 0);
    CHECK(succeeds(copy_batch(stream, {})));
  }

  TEST_CASE_FIXTURE(Rig, "a batch with one bad copy queues none") {
    const auto ones = buffer<unsigned>({1, 1, 1, 1});
    const auto target = zeros(4);
    auto dead = zeros(4);
    drop(dead);
    const auto part = [](const auto& whole, std::size_t at) { return must(whole.slice(at, 2)); };
    CHECK(fails_with(copy_batch(stream, {{target, ones}, {zeros(3), ones}}), Errc::out_of_range,
                     "copy 1", "3", "4"));
    CHECK(fails_with(copy_batch(stream, {{target, ones}, {dead, ones}}), Errc::expired, "copy 1"));
    CHECK(fails_with(
        copy_batch(stream, {{target, ones}, {zeros(), zeros()}, {zeros(2), part(target, 2)}}),
        Errc::invalid_argument, "copies 0 and 2"));
    CHECK(fails_with(
        copy_batch(stream, {{part(target, 1), part(ones, 0)}, {part(target, 0), part(ones, 0)}}),
        Errc::invalid_argument, "copies 0 and 1"));
    CHECK(fails_with(copy_batch(stream, {{target, ones}},
                                {.source_location_hint = {MemoryLocation::Type::device, 99}}),
                     Errc::out_of_range, "device 99"));
    CHECK(read(target) == std::vector<unsigned>(4));
  }

  TEST_CASE_FIXTURE(Rig, "a batch of prefetches takes each range to its own place") {
    const auto to_device = must(ManagedBuffer<unsigned>::allocate(device, 1024));
    const auto to_host = must(ManagedBuffer<unsigned>::allocate(device, mib));
    must(to_device.fill(stream, 6));
    must(prefetch_batch(stream, {to_device.as_const(),
                                 must(to_device.slice(0, 0)),
                                 {to_host, MemoryLocation::host()},
                                 must(ManagedBuffer<char>::allocate(device, 4 * mib))}));
    CHECK(first(to_device) == 6);
    CHECK(must(to_device.advice()).last_prefetch_location == MemoryLocation::of(device));
    CHECK(must(to_host.advice()).last_prefetch_location == MemoryLocation::host());

    CHECK(fails_with(prefetch_batch(stream, {to_host, zeros()}), Errc::invalid_argument, "range 1",
                     "not managed"));
    auto capture = must(GraphCapture::begin(stream));
    CHECK(fails_with(prefetch_batch(stream, {to_host}), Errc::invalid_state, "capturing"));
    CHECK(succeeds(capture.end()));
  }

  TEST_CASE_FIXTURE(Rig, "discarded memory can be written again") {
    SKIP_UNLESS(must(driver_version()) >= 13000, "needs a driver for CUDA 13");
    const auto managed = must(ManagedBuffer<unsigned>::allocate(device, mib));
    must(managed.fill(stream, 1));
    must(managed.discard(stream));
    if (simulated()) CHECK(first(managed) != 1);
    must(managed.fill(stream, 2));
    CHECK(first(managed) == 2);
    must(discard_prefetch_batch(stream, {managed}));
    must(managed.fill(stream, 3));
    CHECK(first(managed) == 3);
    CHECK(must(managed.advice()).last_prefetch_location == MemoryLocation::of(device));

    CHECK(fails_with(discard_batch(stream, {managed.as_const()}), Errc::invalid_argument,
                     "read-only"));
    CHECK(fails_with(managed.discard(must(unsafe::borrow_stream(device, CU_STREAM_LEGACY))),
                     Errc::not_supported, "legacy"));
    CHECK(first(managed) == 3);
  }
}
