// Handles that meet the wrong context, a capture at the wrong time, or a driver that keeps failing.
#include "support/fixture.hpp"

namespace {

using namespace safecu;
using namespace test;

TEST_SUITE("resource") {
  TEST_CASE_FIXTURE(Rig, "a number that is no enumerator is refused") {
    CHECK(fails_with(device.limit(not_an_enumerator<ContextLimit>()), Errc::invalid_argument,
                     "99 is not a ContextLimit"));
    const auto managed = must(ManagedBuffer<int>::allocate(device, 1));
    CHECK(fails_with(managed.advise(not_an_enumerator<MemoryAdvice>()), Errc::invalid_argument,
                     "99 is not a MemoryAdvice"));
  }

  TEST_CASE("a context has one adopter, and keeps each keep-alive once") {
    CUcontext native = nullptr;
    must(raw().CtxCreate(&native, 0, 0));
    must(raw().CtxPopCurrent(&native));
    const Device adopted = must(unsafe::adopt_context(native));
    CHECK(fails_with(unsafe::adopt_context(native), Errc::invalid_argument, "adopted before"));
    const KeepAlive keep = std::make_shared<int>();
    for (int round = 0; round < 3; ++round) must(unsafe::borrow_context(native, keep));
    CHECK(keep.use_count() == 2);
  }

  TEST_CASE_FIXTURE(Rig, "plain memory of another context on the same device is refused") {
    const RawContext second(0, RawContext::created);
    {
      const auto theirs =
          must(Buffer<unsigned>::allocate_plain(must(unsafe::borrow_context(second.get())), 1));
      CHECK(fails_with(kernel("step_scalar").launch(stream, one_thread, theirs, 1U),
                       Errc::invalid_argument, "another context on device 0"));
    }
    must(collect());
  }

  TEST_CASE_FIXTURE(Rig, "memory cannot be borrowed as another device's") {
    NEEDS_TWO_DEVICES();
    const auto memory = zeros();
    CHECK(fails_with(unsafe::borrow_memory(open_device(1),
                                           reinterpret_cast<unsigned*>(memory.native_handle()), 1),
                     Errc::invalid_argument, "on device 0, not 1"));
  }

  TEST_CASE_FIXTURE(Rig, "a call can be made in a device's context, which is then left") {
    on_threads(1, [&](int /*index*/) {
      CUcontext inside = nullptr;
      CHECK(
          succeeds(detail::in_context(device, detail::erase([&] { inside = current_context(); }))));
      CHECK(inside == device.native_handle());
      CHECK(current_context() == nullptr);
    });
  }

  TEST_CASE_FIXTURE(Rig, "work from before somebody else's capture is waited for only after it") {
    const RawContext context;
    const auto pinned = must(PinnedBuffer<unsigned>::allocate(device, 1));
    CUstream native = nullptr;
    must(raw().StreamCreateWithPriority(&native, CU_STREAM_NON_BLOCKING, 0));
    auto borrowed = must(unsafe::borrow_stream(device, native));
    must(pinned.fill(borrowed, 7));
    must(raw().StreamBeginCapture(native, CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK(fails_with(pinned.wait_idle(), Errc::invalid_state, "has since begun a capture"));
    Hook hook;
    drop(borrowed);
    const std::vector<Status> told = hook.take();
    REQUIRE(told.size() == 1);
    CHECK(contains(told[0].message(), {"dropped during a capture", "Device::sync()"}));

    CUgraph graph = nullptr;
    must(raw().StreamEndCapture(native, &graph));
    must(raw().GraphDestroy(graph));
    must(device.sync());
    must(raw().StreamDestroy(native));
    must(pinned.wait_idle());
    CHECK(pinned.span()[0] == 7);
  }

  TEST_CASE_FIXTURE(Rig, "a per-thread stream forgets the threads that have ended") {
    SIMULATED_ONLY();
    const auto shared = must(unsafe::borrow_stream(device, CU_STREAM_PER_THREAD));
    const auto memory = must(Buffer<unsigned>::allocate_plain(device, 1));
    const std::int64_t before = driver().live(Object::event);
    for (int round = 0; round < 40; ++round) {
      on_threads(1, [&](int /*index*/) {
        must(memory.fill(shared, 1));
        must(shared.sync());
      });
    }
    CHECK(driver().live(Object::event) - before < 20);
  }

  TEST_CASE("a resource that the driver never releases is leaked with what it holds") {
    SIMULATED_ONLY();
    const Child child = run_child([] {
      const Device device = open_device();
      Hook hook;
      Watch watch;
      CUevent native = nullptr;
      const RawContext context;
      must(raw().EventCreate(&native, 0));
      driver().keep_failing("cuEventDestroy", CUDA_ERROR_UNKNOWN);
      must(unsafe::adopt_event(device, native, watch.token()));
      CHECK(fails_with(collect(), Errc::driver_error));
      CHECK(contains(hook.take().back().message(), {"leaking a resource after 3 tries"}));
      CHECK(pending_drops() == 0);
      CHECK(watch.alive());
    });
    CHECK(child.passed());
  }

  TEST_CASE_FIXTURE(Rig, "running out of memory is reported even if the figures cannot be read") {
    SIMULATED_ONLY();
    driver().keep_failing("cuMemGetInfo", CUDA_ERROR_UNKNOWN);
    CHECK(fails_with(Buffer<char>::allocate_plain(device, std::size_t{1} << 50),
                     Errc::out_of_memory));
    driver().stop_failing();
  }

  TEST_CASE_FIXTURE(Rig, "each of the driver's codes is sorted into its kind, and kept") {
    SIMULATED_ONLY();
    for (const auto& [result, code] : std::initializer_list<std::pair<CUresult, Errc>>{
             {CUDA_ERROR_INVALID_HANDLE, Errc::invalid_argument},
             {CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, Errc::out_of_range},
             {CUDA_ERROR_NOT_FOUND, Errc::not_found},
             {CUDA_ERROR_FILE_NOT_FOUND, Errc::io_error},
             {CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, Errc::update_refused},
             {CUDA_ERROR_UNKNOWN, Errc::driver_error}}) {
      driver().fail_call("cuEventCreate", result);
      const auto event = Event::create(device);
      REQUIRE(fails_with(event, code));
      CHECK(event.error().driver_code() == result);
    }
  }
}

}  // namespace
