#include <functional>
#include <mutex>
#include <optional>

#include "support/fixture.hpp"
#include "support/latch.hpp"

namespace {

using namespace safecu;
using namespace test;

template <class... Owners>
constexpr bool move_only =
    ((std::is_nothrow_move_constructible_v<Owners> && std::is_nothrow_move_assignable_v<Owners> &&
      !std::is_copy_constructible_v<Owners>) &&
     ...);
static_assert(move_only<Stream, Event, Buffer<int>, PinnedBuffer<int>, ManagedBuffer<int>,
                        MemoryPool, Library, ArgumentPack>);
static_assert(std::copyable<Device> && std::copyable<LibraryKernel> &&
              std::copyable<KernelAttributes> && std::copyable<Kernel<>> &&
              std::copyable<Kernel<void(int)>> && std::copyable<BufferSlice<const int>>);

/// A keep-alive that runs `action` when it is destroyed.
KeepAlive on_release(std::function<void()> action) {
  return {new int, [action = std::move(action)](const int* object) {
            delete object;
            action();
          }};
}

/// Waits without serving the drop queue.
void sync_natively(const Stream& stream) {
  const RawContext context;
  must(raw().StreamSynchronize(stream.native_handle()));
}

/// One of each owner.
struct Owners {
  Device device;
  Stream stream = must(Stream::create(device));
  Event event = must(stream.record());
  MemoryPool pool = must(MemoryPool::create(device));
  Buffer<int> pooled = must(Buffer<int>::allocate(stream, 4, pool));
  Buffer<int> plain = must(Buffer<int>::allocate_plain(device, 4));
  PinnedBuffer<int> pinned = must(PinnedBuffer<int>::allocate(device, 4));
  ManagedBuffer<int> managed = must(ManagedBuffer<int>::allocate(device, 4));
  Library library = must(Library::load_file(device, kernel_path("names.fatbin")));
};

Result<unsigned> small_job() {
  const auto device = SAFECU_TRY(Device::open(0));
  const auto stream = SAFECU_TRY(Stream::create(device));
  const auto other = SAFECU_TRY(Stream::create(device));
  const auto library = SAFECU_TRY(Library::load_file(device, kernel_path("basic.fatbin")));
  const auto kernel = SAFECU_TRY(library.kernel("step_buffer"));
  const auto state = SAFECU_TRY(Buffer<unsigned>::allocate(stream, 1));
  const auto value = SAFECU_TRY(PinnedBuffer<unsigned>::allocate(device, 1));
  value.span()[0] = 5;
  SAFECU_TRY(state.fill(stream, 2));
  SAFECU_TRY(other.wait(stream));
  SAFECU_TRY(kernel.launch(other, one_thread, state, value));
  SAFECU_TRY(other.launch_host_callback([] {}));
  return SAFECU_TRY(state.to_vector(other))[0];
}

}  // namespace

TEST_SUITE("resource") {
  TEST_CASE_FIXTURE(Rig, "drops under queued work return at once and the work still runs") {
    const auto state = zeros();
    std::optional<Owners> owners(Owners{device});
    auto code = load("basic.fatbin");
    auto value = buffer<unsigned>({3});
    const auto step = must(code.kernel("step_buffer"));
    const Stream& queue = owners->stream;
    const auto work = [&] {
      must(step.launch(queue, one_thread, state, value));
      for (const BufferSlice<int>& memory : std::initializer_list<BufferSlice<int>>{
               owners->pooled, owners->plain, owners->pinned, owners->managed}) {
        must(step.launch(queue, one_thread, state, must(memory.as<unsigned>())));
      }
    };
    must(owners->pooled.fill(queue, 4));
    must(owners->plain.fill(queue, 5));
    owners->pinned.span()[0] = 6;
    owners->managed.span()[0] = 7;
    work();
    must(queue.sync());

    Latch latch(queue.native_handle());
    work();
    const auto done = must(queue.record());
    drop(value);
    drop(code);
    owners.reset();
    must(Event::create(device));  // It serves the queue, and must not wait either.
    CHECK_FALSE(must(done.is_done()));
    CHECK(pending_drops() > 0);

    latch.open();
    must(collect());
    CHECK(pending_drops() == 0);
    unsigned expected = 0;
    for (unsigned index = 0; index < 10; ++index) expected = kernels::step(expected, 3 + index % 5);
    CHECK(first(state) == expected);
  }

  TEST_CASE_FIXTURE(Rig, "a buffer dropped while another stream uses it is not handed out again") {
    const auto other = new_stream();
    const auto step = kernel("step_buffer");
    const auto state = zeros();
    auto old = buffer(std::vector<unsigned>(1024, 7));
    must(state.fill(other, 0));
    must(other.sync());
    warm_up();

    Latch latch(other.native_handle());
    must(step.launch(other, one_thread, state, old));
    must(old.fill(other, 111));
    drop(old);
    const auto fresh = must(Buffer<unsigned>::allocate(stream, 1024));
    must(fresh.fill(stream, 222));
    latch.open();
    must(other.sync());
    CHECK(read(fresh) == std::vector<unsigned>(1024, 222));
    CHECK(first(state) == 7);
  }

  TEST_CASE_FIXTURE(Rig, "a release waits for every stream that used it, even dropped ones") {
    const auto step = kernel("step_buffer");
    const auto value = buffer<unsigned>({9});
    const auto states = zeros(8);
    warm_up();
    std::vector<Stream> streams;
    streams.reserve(states.size());
    for (std::size_t index = 0; index < states.size(); ++index) streams.push_back(new_stream());
    std::size_t held = 0;
    SUBCASE("the first is late") {}
    SUBCASE("the last is late") { held = streams.size() - 1; }

    Watch watch;
    Latch latch(streams[held].native_handle());
    {
      const auto pointer = unsafe::pointer(value.native_handle(), watch.token());
      for (std::size_t index = 0; index < streams.size(); ++index) {
        must(step.launch(streams[index], one_thread, must(states.slice(index, 1)), pointer));
        if (index != held) must(streams[index].sync());
      }
      streams.clear();
    }
    must(stream.sync());
    CHECK(watch.alive());
    latch.open();
    must(collect());
    CHECK_FALSE(watch.alive());
    CHECK(read(states) == std::vector<unsigned>(8, 9));
  }

  TEST_CASE_FIXTURE(Rig, "sync, collect and the calls that create things serve the queue") {
    Watch watch;
    {
      const Latch latch(stream.native_handle());
      must(stream.keep_alive(watch.token()));
    }
    sync_natively(stream);
    REQUIRE(watch.alive());
    SUBCASE("a stream's sync") { must(stream.sync()); }
    SUBCASE("a device's sync") { must(device.sync()); }
    SUBCASE("collect") { must(collect()); }
    SUBCASE("a new stream") { new_stream(); }
    SUBCASE("a new event") { must(Event::create(device)); }
    SUBCASE("a new buffer") { must(Buffer<int>::allocate(stream, 1)); }
    SUBCASE("a new library") { load("names.fatbin"); }
    CHECK_FALSE(watch.alive());
  }

  TEST_CASE_FIXTURE(Rig, "a callback's last reference is not released on the driver's thread") {
    std::thread::id called_on;
    std::thread::id released_on;
    const auto pool = must(MemoryPool::create(device));
    std::optional held(must(Buffer<int>::allocate(stream, 1024, pool)));
    const auto memory = zeros<int>();
    std::optional borrowed(
        must(unsafe::borrow_memory(device, reinterpret_cast<int*>(memory.native_handle()), 1,
                                   on_release([&] { released_on = std::this_thread::get_id(); }))));
    bool lets_go = false;
    SUBCASE("it holds on until it is destroyed") {}
    SUBCASE("it is dropped while it runs") { lets_go = true; }

    must(stream.launch_host_callback(
        [&, buffer = std::move(held), slice = std::move(borrowed)]() mutable {
          called_on = std::this_thread::get_id();
          if (!lets_go) return;
          buffer.reset();
          slice.reset();
        }));
    must(stream.sync());
    must(collect());
    must(stream.sync());
    CHECK(called_on != std::thread::id());
    CHECK(called_on != std::this_thread::get_id());
    CHECK(released_on == std::this_thread::get_id());
    CHECK(must(pool.statistics()).used_bytes == 0);
  }

  TEST_CASE("a callback may drop every owner, the last device included") {
    auto owners = std::make_unique<Owners>(Owners{open_device()});
    std::atomic<bool> dropped{false};
    {
      const auto stream = must(Stream::create(owners->device));
      const Latch latch(stream.native_handle());
      must(stream.launch_host_callback([&] {
        owners.reset();
        dropped = true;
      }));
    }
    must(collect());
    CHECK(dropped.load());
    must(collect());
    CHECK(pending_drops() == 0);
  }

  TEST_CASE_FIXTURE(Rig, "a keep-alive's destructor may call safecu and drop handles") {
    Watch inner;
    std::optional<unsigned> seen;
    must(stream.keep_alive(on_release([&, held = std::make_shared<Stream>(new_stream())] {
      seen = first(buffer<unsigned>({42}));
      must(held->keep_alive(inner.token()));
      must(collect());
    })));
    must(collect());
    CHECK(seen == 42U);
    CHECK_FALSE(inner.alive());
  }

  TEST_CASE("every owner keeps its context, and retains equal releases") {
    const std::int64_t before = simulated() ? driver().live(Object::context) : 0;
    {
      auto stream = must(Stream::create(open_device()));
      const auto memory = must(Buffer<int>::allocate(stream, 2));
      stream = must(Stream::create(open_device()));
      must(collect());
      must(memory.fill(stream, 8));
      CHECK(must(memory.to_vector(stream)) == std::vector{8, 8});

      Owners owners{open_device()};
      const CUdeviceptr replaced = owners.plain.native_handle();
      owners = Owners{open_device()};
      must(collect());
      CHECK(fails_with(allocation_info(replaced), Errc::not_found));
      must(owners.pooled.fill(owners.stream, 6));
      CHECK(must(owners.pooled.to_vector(owners.stream)) == std::vector(4, 6));
    }
    must(collect());
    if (simulated()) CHECK(driver().live(Object::context) == before);
  }

  TEST_CASE_FIXTURE(Rig, "an owner that is moved onto itself keeps what it has") {
    auto memory = buffer<int>({1, 2});
    const auto move_onto = [](auto& target, auto& source) { target = std::move(source); };
    move_onto(memory, memory);
    move_onto(stream, stream);
    move_onto(basic, basic);
    must(collect());
    warm_up();
    CHECK(read(memory) == std::vector{1, 2});
  }

  TEST_CASE("retention is bounded in a loop that never synchronizes through safecu") {
    const Rig rig;
    const auto other = rig.new_stream();
    const auto step = rig.kernel("step_buffer");
    const auto state = rig.zeros();
    const auto pool = must(MemoryPool::create(rig.device));
    std::size_t most_pending = 0;
    unsigned expected = 0;
    for (unsigned round = 0; round < 500; ++round) {
      const auto value = must(Buffer<unsigned>::allocate(rig.stream, 1024, pool));
      must(value.fill(other, round));
      must(step.launch(other, one_thread, state, value));
      sync_natively(other);
      expected = kernels::step(expected, round);
      most_pending = std::max(most_pending, pending_drops());
    }
    CHECK(most_pending <= 16);
    CHECK(must(pool.statistics()).peak_used_bytes <= std::size_t{32} * 4096);
    CHECK(rig.first(state) == expected);
  }

  TEST_CASE_FIXTURE(Rig, "a release that fails is reported to the hook, and tried again") {
    SIMULATED_ONLY();
    Hook hook;
    for (const char* call :
         {"cuStreamDestroy", "cuMemFree", "cuMemFreeHost", "cuMemPoolTrimTo", "cuLibraryUnload"}) {
      CAPTURE(std::string(call));
      std::optional<Owners> owners(Owners{device});
      driver().fail_call(call, CUDA_ERROR_UNKNOWN);
      owners.reset();
      CHECK(succeeds(stream.sync()));
      must(device.sync());
      must(collect());
      CHECK(driver().stop_failing() == call);
      const std::vector<Status> seen = hook.take();
      REQUIRE(seen.size() == 1);
      CHECK(seen[0].driver_code() == CUDA_ERROR_UNKNOWN);
    }
  }

  TEST_CASE_FIXTURE(Rig, "the hook may throw and call safecu, and is silent once removed") {
    SIMULATED_ONLY();
    const auto fail_a_release = [&] {
      must(PinnedBuffer<int>::allocate(device, 1));
      driver().fail_call("cuMemFreeHost", CUDA_ERROR_UNKNOWN);
      CHECK(fails_with(collect(), Errc::driver_error, "collect"));
      CHECK(succeeds(collect()));
    };
    int calls = 0;
    set_drop_error_hook([&](const Status& /*status*/) {
      calls += first(buffer<int>({1}));
      throw std::runtime_error("from the hook");
    });
    fail_a_release();
    set_drop_error_hook(nullptr);
    fail_a_release();
    CHECK(calls == 1);
  }

  TEST_CASE("a job that ends well tells the hook nothing") {
    Hook hook;
    CHECK(must(small_job()) == kernels::step(2, 5));
    must(collect());
    CHECK(hook.take().empty());
  }

  TEST_CASE("whichever driver call fails, nothing dangles and no leak is silent") {
    SIMULATED_ONLY();
    allow_leaks();
    const auto live = [] {
      std::int64_t sum = 0;
      for (std::size_t kind = 0; kind < test_driver::object_names.size(); ++kind) {
        sum += driver().live(static_cast<Object>(kind));
      }
      return sum;
    };
    const Device device = open_device();
    must(Stream::create(device));  // The context gets a stream of its own with its first.
    Hook hook;
    int failed_jobs = 0;
    for (std::uint64_t nth = 1;; ++nth) {
      const std::int64_t before = live();
      driver().fail_call("", CUDA_ERROR_UNKNOWN, nth);
      std::optional<Result<unsigned>> result;
      // A failed pop would leave a context on the stack of the thread.
      on_threads(1, [&](int) { result = small_job(); });
      const std::string call(driver().stop_failing());
      CAPTURE(call);
      CAPTURE(nth);
      must(device.sync());
      must(collect());
      driver().finish_work();
      CHECK(driver().take_violations() == std::vector<std::string>());
      const bool told = !hook.take().empty();
      CHECK((told || live() <= before));
      if (result && *result) {
        CHECK(**result == kernels::step(2, 5));
      } else {
        ++failed_jobs;
      }
      if (call.empty()) break;
    }
    CHECK(failed_jobs > 10);
  }

  TEST_CASE_FIXTURE(Rig, "threads share a buffer and its streams while they drop and collect") {
    constexpr int rounds = 100;
    const auto count = kernel("bounded");
    const auto total = zeros();
    on_threads(4, [&](int index) {
      for (int round = 0; round < rounds; ++round) {
        const auto own = new_stream();
        const auto scratch = must(Buffer<unsigned>::allocate(stream, 64));
        must(scratch.fill(own, 1));
        must(count.launch(round % 2 == 0 ? own : stream, one_thread, total));
        must(own.keep_alive(scratch, std::make_shared<int>()));
        if (round % 10 == index) must(collect());
      }
    });
    must(device.sync());
    CHECK(first(total) == 4 * rounds);
  }
}
