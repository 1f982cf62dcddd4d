// Calls that must not wait for a stream that has nothing to do with them. A latch holds that stream
// until the call has returned, so a call that waits for it fails the case.
#include <future>
#include <set>

#include "support/fixture.hpp"
#include "support/latch.hpp"

using namespace safecu;
using namespace test;

namespace {

/// A thread that is stuck in a launch, because its stream is held and the queue is full.
class FullQueue {
 public:
  FullQueue(const Rig& rig, const Stream& stream, CUstream native)
      : latch_(native), producer_([this, &stream, kernel = rig.kernel("no_parameters")] {
          for (; launches_ < 2500; ++launches_) CHECK(succeeds(kernel.launch(stream, one_thread)));
        }) {
    for (int seen = 0; seen < 500 || seen != launches_;) {
      seen = launches_;
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
  }
  FullQueue(const FullQueue&) = delete;
  FullQueue& operator=(const FullQueue&) = delete;
  ~FullQueue() { latch_.open(); }

  bool still_stuck() const { return launches_ < 2500; }

 private:
  std::atomic<int> launches_{0};
  Latch latch_;
  std::jthread producer_;
};

/// Forbids releases on idle streams for a block.
struct OnlyOnRequest {
  OnlyOnRequest() { set_release_when_idle(false); }
  OnlyOnRequest(const OnlyOnRequest&) = delete;
  OnlyOnRequest& operator=(const OnlyOnRequest&) = delete;
  ~OnlyOnRequest() { set_release_when_idle(true); }
};

Buffer<char> watched_plain_memory(const Device& device, KeepAlive token) {
  const RawContext context;
  CUdeviceptr address = 0;
  must(raw().MemAlloc(&address, 64));
  return must(unsafe::adopt_memory(device, reinterpret_cast<char*>(address), 64, std::move(token)));
}

}  // namespace

TEST_SUITE("resource") {
  TEST_CASE_FIXTURE(Rig, "a sync leaves releases that block while a dropped stream has raw work") {
    Stream other = new_stream();
    Watch watch;
    auto plain = watched_plain_memory(device, watch.token());
    warm_up();
    Latch latch(other.native_handle());
    drop(other);
    drop(plain);
    must(stream.sync());
    CHECK(watch.alive());
    latch.open();
    must(collect());
    CHECK_FALSE(watch.alive());
  }

  TEST_CASE_FIXTURE(Rig, "a sync leaves releases that block while another stream has work") {
    const Stream other = new_stream();
    const auto word = zeros();
    auto pinned = must(PinnedBuffer<char>::allocate(device, 64));
    auto plain = must(Buffer<char>::allocate_plain(device, 64));
    auto managed = must(ManagedBuffer<char>::allocate(device, 64));
    auto library = load("names.fatbin");
    warm_up();
    Latch latch(other.native_handle());
    SUBCASE("safecu's work") { must(kernel("no_parameters").launch(other, one_thread)); }
    SUBCASE("raw work") {}
    drop(pinned);
    drop(plain);
    drop(managed);
    drop(library);
    must(stream.sync());
    CHECK(first(word) == 0);
    const auto more = must(Buffer<char>::allocate_plain(device, 64));
    CHECK(pending_drops() == 4);

    latch.open();
    must(other.sync());
    CHECK(pending_drops() == 0);
  }

  TEST_CASE_FIXTURE(Rig, "on an idle device, a new resource releases those of its own kind only") {
    auto plain = must(Buffer<char>::allocate_plain(device, 64));
    auto managed = must(ManagedBuffer<char>::allocate(device, 64));
    must(plain.fill(stream, 1));
    must(must(stream.record()).sync());
    drop(plain);
    drop(managed);
    const auto pooled = must(Buffer<char>::allocate(stream, 64));
    const auto pinned = must(PinnedBuffer<char>::allocate(device, 64));
    must(must(stream.record()).sync());
    CHECK(pending_drops() == 2);
    plain = must(Buffer<char>::allocate_plain(device, 64));
    CHECK(pending_drops() == 1);
    managed = must(ManagedBuffer<char>::allocate(device, 64));
    CHECK(pending_drops() == 0);
  }

  TEST_CASE_FIXTURE(Rig, "one setting leaves releases that block to collect and Device::sync") {
    const OnlyOnRequest setting;
    must(Buffer<char>::allocate_plain(device, 64));
    must(stream.sync());
    const auto library = load("names.fatbin");
    must(Buffer<char>::allocate_plain(device, 64));
    CHECK(pending_drops() == 2);
    must(device.sync());
    CHECK(pending_drops() == 0);
  }

  TEST_CASE_FIXTURE(Rig, "dropped pinned memory stays bounded on a device that is never idle") {
    const Stream other = new_stream();
    constexpr std::size_t least = 65536;
    const auto target = zeros<char>(2 * least);
    const Latch latch(other.native_handle());
    std::set<const void*> blocks;
    for (std::size_t size = least; size < 2 * least; size += 257) {
      const auto staging = must(PinnedBuffer<char>::allocate(device, size));
      CHECK(staging.size() == size);
      blocks.insert(staging.span().data());
      staging.span().back() = static_cast<char>(size);
      const auto part = must(target.slice(0, size));
      must(part.copy_from(stream, staging));
      must(must(stream.record()).sync());
      CHECK(first(must(part.slice(size - 1, 1))) == static_cast<char>(size));
    }
    CHECK(blocks.size() <= 5);  // The first, and the four sizes up to twice that.
  }

  TEST_CASE_FIXTURE(Rig, "pinned memory is not reused while work still reads it") {
    const auto target = zeros();
    auto early = must(PinnedBuffer<unsigned>::allocate(device, 1));
    early.span()[0] = 7;
    Latch latch(stream.native_handle());
    must(target.copy_from(stream, early));
    drop(early);
    const auto late = must(PinnedBuffer<unsigned>::allocate(device, 1));
    late.span()[0] = 8;
    latch.open();
    CHECK(first(target) == 7);
  }

  TEST_CASE_FIXTURE(Rig, "no drop and no allocation creates a stream") {
    SIMULATED_ONLY();
    Stream origin = new_stream();
    auto orphan = must(Buffer<char>::allocate(origin, 64));
    must(origin.sync());
    drop(origin);
    const CallCounter created("cuStreamCreateWithPriority");
    drop(orphan);
    CHECK(pending_drops() == 0);
    const auto capture = must(GraphCapture::begin(stream));
    must(Buffer<char>::allocate(stream, 64));
    CHECK(created.count() == 0);
  }

  TEST_CASE_FIXTURE(Rig, "drops and allocations go on beside a thread that has filled a queue") {
    const Stream crowded = new_stream();
    const Stream third = new_stream();
    const CUstream native = crowded.native_handle();
    auto own = must(Buffer<unsigned>::allocate(crowded, 1));
    auto shared = must(Buffer<unsigned>::allocate(crowded, 1));
    auto early = must(Buffer<unsigned>::allocate(crowded, 1));
    auto pinned = must(PinnedBuffer<unsigned>::allocate(device, 1));
    Event event = must(Event::create(device));
    Stream unused = new_stream();
    const Stream unmarked = new_stream();
    ExecutableGraph executable = must(must(Graph::create(device)).instantiate());
    warm_up();
    must(executable.launch(unmarked));
    must(kernel("no_parameters").launch(crowded, one_thread));
    for (const Stream* on : {&third, &crowded}) {
      must(shared.fill(*on, 1));
      must(early.fill(*on, 1));
    }
    drop(early);
    {
      const FullQueue full(*this, crowded, native);
      drop(own);
      drop(shared);
      drop(pinned);
      drop(event);
      drop(unused);
      drop(executable);
      must(third.sync());
      must(unmarked.sync());
      must(Buffer<char>::allocate(stream, 64));
      must(PinnedBuffer<unsigned>::allocate(device, 1));  // It takes the dropped one's place.
      must(stream.sync());
      CHECK(full.still_stuck());
    }
    must(crowded.sync());
    CHECK(pending_drops() == 0);
  }

  TEST_CASE_FIXTURE(Rig, "collect waits for what another thread is releasing") {
    const Stream other = new_stream();
    auto plain = must(Buffer<char>::allocate_plain(device, 64));
    const CUdeviceptr address = plain.native_handle();
    Latch latch(other.native_handle());
    drop(plain);
    const std::jthread releasing([] { CHECK(succeeds(collect())); });
    while (pending_drops() != 0) std::this_thread::yield();
    std::atomic<bool> opened{false};
    const std::jthread opening([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      opened = true;
      latch.open();
    });
    must(collect());
    CHECK(opened);
    CHECK(fails_with(allocation_info(address), Errc::not_found));
  }

  TEST_CASE_FIXTURE(Rig, "collect does not wait for a user's destructor on another thread") {
    std::promise<void> entered;
    std::promise<void> collected;
    const auto destructor = [&](void* /*none*/) {
      entered.set_value();
      const auto waited = collected.get_future().wait_for(std::chrono::seconds(20));
      CHECK(waited == std::future_status::ready);
    };
    watched_plain_memory(device, std::shared_ptr<void>(nullptr, destructor));
    const std::jthread releasing([] { CHECK(succeeds(collect())); });
    entered.get_future().wait();
    must(collect());
    collected.set_value();
  }

  TEST_CASE_FIXTURE(Rig, "a long chain of keep-alives is released without recursing along it") {
    Watch watch;
    Graph last = must(Graph::create(device));
    must(last.keep_alive(watch.token()));
    for (int i = 0; i < 30'000; ++i) {
      Graph next = must(Graph::create(device));
      must(next.keep_alive(std::move(last)));
      last = std::move(next);
    }
    drop(last);
    CHECK_FALSE(watch.alive());
  }

  TEST_CASE_FIXTURE(Rig, "one collect releases a chain in which each release blocks") {
    Watch watch;
    Buffer<char> last = watched_plain_memory(device, watch.token());
    for (int i = 0; i < 200; ++i) {
      last = watched_plain_memory(device, std::make_shared<Buffer<char>>(std::move(last)));
    }
    drop(last);
    must(collect());
    CHECK_FALSE(watch.alive());
  }
}
