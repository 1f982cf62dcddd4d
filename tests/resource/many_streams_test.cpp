// Costs that must not grow with the number of streams.
#include <optional>

#include "device/states.hpp"
#include "support/allocations.hpp"
#include "support/fixture.hpp"
#include "support/latch.hpp"

namespace {

using namespace safecu;
using namespace test;

/// Streams that all wait for one latch, each with a keep-alive.
struct BusyStreams {
  BusyStreams(const Rig& rig, int count) : first(rig.new_stream()), latch(first.native_handle()) {
    const Event gate = must(first.record());
    for (int i = 0; i < count; ++i) {
      must(streams.emplace_back(rig.new_stream()).wait(gate));
      must(streams.back().keep_alive(std::make_shared<int>()));
    }
  }

  std::vector<Stream> streams;
  Stream first;
  Latch latch;
};

detail::Timeline& timeline_of(const Stream& stream) {
  return must(detail::state_of(stream))->timeline();
}

/// Queues work that uses `resource`, as an executable's launch does.
void use_on(detail::Resource& resource, const Stream& stream) {
  resource.note_use(timeline_of(stream));
  timeline_of(stream).after_work();
}

int streams_of(detail::Resource& resource) {
  int count = 0;
  resource.for_each_timeline([&](const detail::Timeline& /*timeline*/) { ++count; });
  return count;
}

}  // namespace

TEST_SUITE("resource") {
  TEST_CASE_FIXTURE(Rig,
                    "an allocation makes as many calls beside 1,000 busy streams as beside 30") {
    SIMULATED_ONLY();
    const auto calls_beside = [&](int count) {
      must(collect());
      const BusyStreams busy(*this, count);
      REQUIRE(std::cmp_greater_equal(pending_drops(), count));
      const CallCounter calls;
      must(Buffer<char>::allocate(stream, 256));
      return calls.count();
    };
    const std::uint64_t beside_few = calls_beside(30);
    CHECK(calls_beside(1000) == beside_few);
  }

  TEST_CASE_FIXTURE(Rig, "beside many busy streams, a finished one still gets its turn") {
    SIMULATED_ONLY();  // On a GPU, streams share hardware queues with the ones that are held up.
    const auto other = new_stream();
    BusyStreams busy(*this, 79);
    Watch watch;
    {
      const Latch latch(other.native_handle());
      must(other.keep_alive(watch.token()));
    }
    {
      const RawContext context;  // A sync through safecu would serve the drops.
      must(raw().StreamSynchronize(other.native_handle()));
    }
    REQUIRE(watch.alive());
    SUBCASE("within a call for every eight") {
      for (int call = 0; call < 10; ++call) must(Buffer<char>::allocate(stream, 1));
    }
    SUBCASE("at once in an allocation on it") { must(Buffer<char>::allocate(other, 1)); }
    SUBCASE("at once in its sync") { must(other.sync()); }
    SUBCASE("at once when all have finished") {
      busy.latch.open();
      driver().finish_work();
      must(Buffer<char>::allocate(stream, 1));
      CHECK(pending_drops() == 0);
    }
    CHECK_FALSE(watch.alive());
  }

  TEST_CASE_FIXTURE(Rig, "a resource forgets the idle streams that it was used on") {
    const auto resource = detail::hold_object(std::make_shared<int>());
    std::vector<Stream> streams;
    for (int i = 0; i < 100; ++i) use_on(*resource, streams.emplace_back(new_stream()));
    for (const Stream& each : streams) use_on(*resource, each);
    resource->forget_finished_uses(&timeline_of(streams[50]));
    CHECK(streams_of(*resource) == 100);

    must(device.sync());
    const std::uint64_t calls = simulated() ? driver().calls() : 0;
    const AllocationCounter counter;
    resource->forget_finished_uses(&timeline_of(streams[50]));
    const auto allocations = counter.count();
    CHECK(allocations == 0);
    if (simulated()) CHECK(driver().calls() == calls);
    CHECK(streams_of(*resource) == 1);
    resource->for_each_timeline(
        [&](const detail::Timeline& left) { CHECK(&left == &timeline_of(streams[50])); });
  }

  TEST_CASE_FIXTURE(Rig, "only a resource's own work keeps a stream on its list") {
    const auto resource = detail::hold_object(std::make_shared<int>());
    use_on(*resource, stream);
    resource->forget_finished_uses(nullptr);
    must(stream.sync());
    bool used_again = false;
    SUBCASE("other work follows") { timeline_of(stream).after_work(); }
    SUBCASE("it is used again") {
      use_on(*resource, stream);
      used_again = true;
    }
    resource->forget_finished_uses(nullptr);
    CHECK(streams_of(*resource) == (used_again ? 1 : 0));
  }

  TEST_CASE_FIXTURE(Rig, "destroyed streams do not pile up on a resource with many live ones") {
    const auto resource = detail::hold_object(std::make_shared<int>());
    std::vector<Stream> live;
    for (int i = 0; i < 20; ++i) use_on(*resource, live.emplace_back(new_stream()));
    for (int i = 0; i < 200; ++i) {
      use_on(*resource, new_stream());
      must(collect());
    }
    CHECK(streams_of(*resource) <= 3 * 20);
  }
}
