// Streams, events and host callbacks.
#include <functional>
#include <optional>

#include "support/fixture.hpp"
#include "support/latch.hpp"

namespace {

using namespace safecu;
using namespace test;
using kernels::step;

CUstream create_stream() {
  const RawContext context;
  CUstream stream = nullptr;
  must(raw().StreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0));
  return stream;
}

CUevent create_event() {
  const RawContext context;
  CUevent event = nullptr;
  must(raw().EventCreate(&event, CU_EVENT_DEFAULT));
  return event;
}

}  // namespace

TEST_SUITE("device") {
  TEST_CASE_FIXTURE(Rig, "a stream knows its device and its priority") {
    CHECK(must(stream.device()) == device);
    CHECK(must(stream.priority()) == 0);
    CHECK_FALSE(must(stream.is_capturing()));

    int least = 0;
    int greatest = 0;
    const RawContext context;
    must(raw().CtxGetStreamPriorityRange(&least, &greatest));
    CHECK(must(must(Stream::create(device, {.priority = greatest})).priority()) == greatest);
    CHECK(fails_with(Stream::create(device, {.priority = greatest - 1}), Errc::out_of_range,
                     std::to_string(greatest - 1), std::to_string(greatest)));
    CHECK(fails_with(Stream::create(device, {.priority = least + 1}), Errc::out_of_range));
  }

  TEST_CASE_FIXTURE(Rig, "only a blocking stream waits for the legacy stream") {
    const auto blocking = must(Stream::create(device, {.nonblocking = false}));
    const auto count = kernel("bounded");
    const auto total = zeros();
    warm_up();
    const RawContext context;
    Latch latch(CU_STREAM_LEGACY);
    must(count.launch(blocking, one_thread, total));
    must(count.launch(stream, one_thread, total));
    must(stream.sync());
    CHECK_FALSE(must(blocking.is_done()));
    latch.open();
    must(blocking.sync());
    CHECK(first(total) == 2);
  }

  TEST_CASE_FIXTURE(Rig, "streams and events are done only once their work is") {
    const auto event = must(Event::create(device, {.blocking_sync = true}));
    CHECK(must(event.is_done()));
    CHECK(succeeds(event.sync()));
    Latch latch(stream.native_handle());
    must(stream.record(event));
    CHECK_FALSE(must(event.is_done()));
    CHECK_FALSE(must(stream.is_done()));
    latch.open();
    must(event.sync());
    CHECK(must(event.is_done()));
    must(stream.sync());
    CHECK(must(stream.is_done()));
  }

  TEST_CASE_FIXTURE(Rig, "a stream that waits runs after the other's work") {
    const auto other = new_stream();
    const auto scalar = kernel("step_scalar");
    const auto state = zeros();
    warm_up();
    Latch latch(stream.native_handle());
    must(scalar.launch(stream, one_thread, state, 1U));
    SUBCASE("for an event, which is dropped at once") { must(other.wait(must(stream.record()))); }
    SUBCASE("for a stream") { must(other.wait(stream)); }
    must(scalar.launch(other, one_thread, state, 2U));
    CHECK_FALSE(must(other.is_done()));
    latch.open();
    CHECK(must(state.to_vector(other))[0] == step(1, 2));
    CHECK(succeeds(stream.wait(stream)));
  }

  TEST_CASE_FIXTURE(Rig, "another device's stream can wait for an event but not record it") {
    NEEDS_TWO_DEVICES();
    const auto far = must(Stream::create(open_device(1)));
    Latch latch(stream.native_handle());
    const auto event = must(stream.record());
    CHECK(fails_with(far.record(event), Errc::invalid_argument));
    must(far.wait(event));
    must(far.wait(stream));
    CHECK_FALSE(must(far.is_done()));
    latch.open();
    must(far.sync());
    CHECK(must(event.is_done()));
  }

  TEST_CASE_FIXTURE(Rig, "timed events measure the kernel between them") {
    const auto spin = kernel("spin");
    const auto start = must(stream.record({.enable_timing = true}));
    must(spin.launch(stream, one_thread, 20U, nullptr));
    const auto end = must(stream.record({.enable_timing = true}));
    const auto untimed = must(stream.record());
    must(stream.sync());
    CHECK(must(end.elapsed_ms_since(start)) >= 19.0F);
    CHECK(fails_with(untimed.elapsed_ms_since(start), Errc::invalid_argument, "enable_timing"));
    CHECK(fails_with(end.elapsed_ms_since(untimed), Errc::invalid_argument, "enable_timing"));
    CHECK_FALSE(end.elapsed_ms_since(must(Event::create(device, {.enable_timing = true}))));

    const Latch latch(stream.native_handle());
    must(stream.record(end));
    CHECK(fails_with(end.elapsed_ms_since(start), Errc::invalid_state));
  }

  TEST_CASE_FIXTURE(Rig, "moved-from streams and events answer with a status") {
    auto gone = new_stream();
    auto lost = must(Event::create(device, {.enable_timing = true}));
    const auto event = must(stream.record({.enable_timing = true}));
    drop(gone);
    drop(lost);
    CHECK(gone.native_handle() == nullptr);
    CHECK(lost.native_handle() == nullptr);
    CHECK(fails_with(gone.device(), Errc::expired, "moved"));
    CHECK(fails_with(gone.priority(), Errc::expired));
    CHECK(fails_with(gone.is_done(), Errc::expired));
    CHECK(fails_with(gone.is_capturing(), Errc::expired));
    CHECK(fails_with(gone.record(), Errc::expired));
    CHECK(fails_with(lost.is_done(), Errc::expired, "moved"));
    CHECK(fails_with(lost.elapsed_ms_since(event), Errc::expired));
    CHECK(fails_with(event.elapsed_ms_since(lost), Errc::expired));
    CHECK(fails_with(Buffer<int>::allocate(gone, 1), Errc::expired));
    int index = 0;
    for (const auto& result :
         {gone.sync(), gone.record(event), gone.wait(event), gone.wait(stream), stream.wait(gone),
          gone.launch_host_callback([] {}), gone.keep_alive(event), lost.sync(),
          stream.record(lost), stream.wait(lost), stream.keep_alive(lost), zeros().fill(gone, 1),
          kernel("no_parameters").launch(gone, one_thread)}) {
      CAPTURE(index);
      CHECK(fails_with(result, Errc::expired));
      ++index;
    }
  }

  TEST_CASE_FIXTURE(Rig, "a callback runs between the work before it and the work after it") {
    const auto scalar = kernel("step_scalar");
    const auto state = must(PinnedBuffer<unsigned>::allocate(device, 1));
    state.span()[0] = 0;
    must(scalar.launch(stream, one_thread, state, 1U));
    must(stream.launch_host_callback([&, value = std::make_unique<unsigned>(2)] {
      state.span()[0] = step(state.span()[0], *value);
    }));
    must(scalar.launch(stream, one_thread, state, 3U));
    must(stream.sync());
    CHECK(state.span()[0] == step(step(1, 2), 3));
  }

  TEST_CASE_FIXTURE(Rig, "a failed callback is reported once, by the next sync") {
    must(stream.launch_host_callback([] { throw std::runtime_error("no luck"); }));
    CHECK(fails_with(stream.sync(), Errc::callback_failed, "no luck"));
    CHECK(succeeds(stream.sync()));

    must(new_stream().launch_host_callback([] { throw 7; }));
    CHECK(fails_with(device.sync(), Errc::callback_failed));

    must(stream.launch_host_callback(
        []() -> Result<void> { return tl::unexpected(Status(Errc::io_error, "disk full")); }));
    const auto failed = stream.sync();
    REQUIRE_FALSE(failed);
    CHECK(contains(failed.error().message(), {"callback", "disk full"}));
    CHECK(succeeds(device.sync()));
  }

  TEST_CASE_FIXTURE(Rig, "an empty callback is refused") {
    CHECK(fails_with(stream.launch_host_callback(std::function<void()>()), Errc::invalid_argument));
    void (*const none)() = nullptr;
    CHECK(fails_with(stream.launch_host_callback(none), Errc::invalid_argument));
  }

  TEST_CASE_FIXTURE(Rig, "calls that need the driver fail in a callback") {
    const auto memory = zeros();
    const auto scalar = kernel("step_scalar");
    must(scalar.launch(stream, one_thread, memory, 0U));
    std::vector<Result<void>> results;
    must(stream.launch_host_callback([&] {
      results = {stream.sync(),
                 device.sync(),
                 collect(),
                 memory.fill(stream, 1),
                 scalar.launch(stream, one_thread, memory, 1U),
                 Buffer<int>::allocate(stream, 1).map([](auto&&) {})};
    }));
    must(stream.sync());
    REQUIRE(results.size() == 6);
    for (const auto& result : results) CHECK(fails_with(result, Errc::invalid_state, "callback"));
    CHECK(first(memory) == 0);
  }

  TEST_CASE_FIXTURE(Rig, "keep_alive covers an address inside a struct") {
    const auto other = new_stream();
    const auto indirect = kernel("step_indirect");
    const auto result = must(PinnedBuffer<unsigned>::allocate(device, 1));
    auto state = buffer<unsigned>({2});
    const CUdeviceptr address = state.native_handle();
    warm_up();

    const RawContext context;
    Watch watch;
    Latch latch(other.native_handle());
    must(indirect.launch(other, one_thread,
                         kernels::Indirect{reinterpret_cast<unsigned*>(address), 3}));
    must(raw().MemcpyAsync(result.native_handle(), address, sizeof(unsigned),
                           other.native_handle()));
    must(other.keep_alive(state, result, basic, indirect, must(Event::create(device)),
                          watch.token()));
    drop(state);
    const auto fresh = must(Buffer<unsigned>::allocate(stream, 1));
    must(fresh.fill(stream, 99));
    CHECK(watch.alive());
    latch.open();
    must(result.wait_idle());
    CHECK(result.span()[0] == step(2, 3));
    must(other.sync());
    CHECK_FALSE(watch.alive());
    CHECK(first(fresh) == 99);
  }

  TEST_CASE_FIXTURE(Rig, "keep_alive does not wait for work that is queued after it") {
    Watch watch;
    std::optional<Latch> earlier(stream.native_handle());
    must(stream.keep_alive(watch.token()));
    const auto passed = must(stream.record());
    const Latch later(stream.native_handle());
    earlier.reset();
    must(passed.sync());
    must(Event::create(device));
    CHECK_FALSE(watch.alive());
  }

  TEST_CASE_FIXTURE(Rig, "a borrowed stream is left to its owner, with its work protected") {
    const CUstream native = create_stream();
    const auto state = zeros();
    const auto add = kernel("step_buffer");
    Watch watch;
    {
      const auto value = buffer<unsigned>({4});
      const auto borrowed = must(unsafe::borrow_stream(device, native, watch.token()));
      CHECK(borrowed.native_handle() == native);
      must(add.launch(borrowed, one_thread, state, value));
      must(collect());
      CHECK(watch.alive());
      must(add.launch(borrowed, one_thread, state, value));
    }
    // The owner may destroy it as soon as the wrapper has gone.
    const auto done = must(Event::create(device));
    const RawContext context;
    must(raw().EventRecord(done.native_handle(), native));
    must(raw().StreamDestroy(native));
    must(done.sync());
    must(collect());
    CHECK_FALSE(watch.alive());
    CHECK(first(state) == step(4, 4));
  }

  TEST_CASE_FIXTURE(Rig, "adopted streams and events work, and borrowed events stay") {
    const CUevent lent = create_event();
    Watch watch;
    {
      const auto adopted = must(unsafe::adopt_stream(device, create_stream()));
      const auto start = must(unsafe::borrow_event(device, lent, watch.token()));
      const auto end = must(unsafe::adopt_event(device, create_event()));
      CHECK(start.native_handle() == lent);
      must(adopted.record(start));
      must(kernel("spin").launch(adopted, one_thread, 2U, nullptr));
      must(adopted.record(end));
      must(end.sync());
      CHECK(must(end.elapsed_ms_since(start)) > 1.0F);
      CHECK(watch.alive());
    }
    must(collect());
    CHECK_FALSE(watch.alive());
    const RawContext context;
    must(raw().EventDestroy(lent));
  }

  TEST_CASE_FIXTURE(Rig, "handles that cannot be wrapped stay with the caller") {
    for (const CUstream implicit : {CUstream{}, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
      CHECK(fails_with(unsafe::adopt_stream(device, implicit), Errc::invalid_argument));
    }
    CHECK(fails_with(unsafe::borrow_event(device, nullptr), Errc::invalid_argument));
    CHECK(fails_with(unsafe::adopt_event(device, nullptr), Errc::invalid_argument));

    const RawContext foreign(0, RawContext::created);
    CUstream native = nullptr;
    must(raw().StreamCreateWithPriority(&native, 0, 0));
    CHECK(fails_with(unsafe::borrow_stream(device, native), Errc::invalid_argument, "context"));
    CHECK(fails_with(unsafe::adopt_stream(device, native), Errc::invalid_argument, "context"));
    must(collect());
    must(raw().StreamDestroy(native));
  }

  TEST_CASE_FIXTURE(Rig, "the legacy and per-thread streams work with no current context") {
    for (const CUstream native : {CUstream{}, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
      CAPTURE(reinterpret_cast<std::uintptr_t>(native));
      const auto borrowed = must(unsafe::borrow_stream(device, native));
      const auto state = must(Buffer<unsigned>::allocate(borrowed, 1));
      must(state.fill(borrowed, 1));
      must(kernel("step_buffer").launch(borrowed, one_thread, state, buffer<unsigned>({2})));
      must(stream.wait(borrowed));
      CHECK(first(state) == step(1, 2));
      CHECK(succeeds(borrowed.sync()));
      CHECK(must(borrowed.is_done()));
      CHECK(current_context() == nullptr);
    }
  }

  TEST_CASE_FIXTURE(Rig, "a drop on another thread waits for the per-thread stream that was used") {
    const auto per_thread = must(unsafe::borrow_stream(device, CU_STREAM_PER_THREAD));
    const auto add = kernel("step_buffer");
    const auto state = zeros();
    const auto value = buffer<unsigned>({6});
    warm_up();
    Watch watch;
    std::optional pointer(unsafe::pointer(value.native_handle(), watch.token()));

    const RawContext context;
    Latch latch(CU_STREAM_PER_THREAD);
    must(add.launch(per_thread, one_thread, state, *pointer));
    on_threads(1, [&](int) {
      pointer.reset();
      must(per_thread.sync());  // That thread's own, which is idle.
      CHECK(watch.alive());
    });
    latch.open();
    must(per_thread.sync());
    CHECK_FALSE(watch.alive());
    CHECK(first(state) == 6);
  }

  TEST_CASE_FIXTURE(Rig,
                    "the default streams need no unsafe, and streams tell whether they block") {
    const auto state = zeros();
    const auto legacy = must(Stream::legacy_default(device));
    const auto per_thread = must(Stream::per_thread_default(device));
    CHECK(legacy.native_handle() == CU_STREAM_LEGACY);
    CHECK(per_thread.native_handle() == CU_STREAM_PER_THREAD);
    must(kernel("step_scalar").launch(legacy, one_thread, state, 1U));
    must(kernel("step_scalar").launch(per_thread, one_thread, state, 2U));
    CHECK(must(state.to_vector(legacy)).at(0) == kernels::step(1, 2));
    CHECK_FALSE(must(legacy.is_nonblocking()));
    CHECK_FALSE(must(per_thread.is_nonblocking()));
    CHECK_FALSE(must(must(Stream::create(device, {.nonblocking = false})).is_nonblocking()));
    CHECK(must(stream.is_nonblocking()));
  }

  TEST_CASE_FIXTURE(Rig, "an event tells its device and options") {
    const auto event = must(stream.record({.blocking_sync = true}));
    CHECK(must(event.device()) == device);
    CHECK(must(event.options()).blocking_sync);
    CHECK_FALSE(must(event.options()).enable_timing);
    const auto borrowed = must(unsafe::borrow_event(device, event.native_handle()));
    CHECK(fails_with(borrowed.options(), Errc::not_supported, "other code"));
  }

  TEST_CASE("the current device is that of the thread's context, or the first") {
    const std::vector<Device> all = must(Device::all());
    REQUIRE(std::ssize(all) == device_count());
    CHECK(must(Device::current()) == all.front());
    const RawContext context(all.back().ordinal());
    CHECK(must(Device::current()) == all.back());
  }

  TEST_CASE_FIXTURE(Rig, "threads may queue callbacks and events on one stream") {
    std::atomic<int> calls{0};
    const auto other = new_stream();
    on_threads(4, [&](int) {
      for (int round = 0; round < 50; ++round) {
        must(stream.launch_host_callback([&] { ++calls; }));
        must(other.wait(stream));
        if (round % 16 == 0) must(must(other.record()).sync());
      }
    });
    must(other.sync());
    CHECK(calls == 200);
  }
}
