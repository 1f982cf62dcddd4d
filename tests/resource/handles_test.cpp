// What handles hold, in uses that are legal but odd.
#include "support/fixture.hpp"
#include "support/latch.hpp"

namespace {

using namespace safecu;
using namespace test;

TEST_SUITE("resource") {
  TEST_CASE_FIXTURE(Rig, "assigning through a reference to the base leaves no wild handle") {
    auto owning = must(kernel("no_parameters").to_owned());
    auto second = load("basic.fatbin");
    static_cast<LibraryKernel&>(owning) = must(second.kernel("no_parameters"));
    drop(second);
    CHECK(owning.native_handle() == nullptr);

    auto pinned = must(PinnedBuffer<unsigned>::allocate(device, 1));
    CHECK(pinned.span().size() == 1);
    const auto on_device = zeros();
    static_cast<BufferSlice<unsigned>&>(pinned) = must(on_device.slice(0, 1));
    CHECK(pinned.span().empty());
  }

  TEST_CASE_FIXTURE(Rig, "an adopted handle's keep-alive stays until the handle is released") {
    const RawContext context;
    const auto check_kept = [&](const auto& adopt) {
      Watch watch;
      auto handle = must(adopt(watch.token()));
      must(collect());
      CHECK(watch.alive());
      drop(handle);
      must(collect());
      CHECK_FALSE(watch.alive());
    };
    CUstream native_stream = nullptr;
    must(raw().StreamCreateWithPriority(&native_stream, CU_STREAM_NON_BLOCKING, 0));
    check_kept(
        [&](const KeepAlive& keep) { return unsafe::adopt_stream(device, native_stream, keep); });
    CUevent event = nullptr;
    must(raw().EventCreate(&event, 0));
    check_kept([&](const KeepAlive& keep) { return unsafe::adopt_event(device, event, keep); });
    CUdeviceptr address = 0;
    must(raw().MemAlloc(&address, 4));
    check_kept([&](const KeepAlive& keep) {
      return unsafe::adopt_memory(device, reinterpret_cast<int*>(address), 1, keep);
    });
    CUlibrary library = nullptr;
    must(raw().LibraryLoadFromFile(&library, kernel_path("basic.fatbin").c_str(), nullptr, nullptr,
                                   0, nullptr, nullptr, 0));
    check_kept([&](const KeepAlive& keep) { return unsafe::adopt_library(device, library, keep); });
  }

  TEST_CASE_FIXTURE(Rig, "a stream reuses its events while another thread waits for it") {
    SIMULATED_ONLY();
    const auto pinned = must(PinnedBuffer<unsigned>::allocate(device, 1));
    std::vector<std::int64_t> events;
    for (int round = 0; round < 3; ++round) {
      Latch latch(stream.native_handle());
      must(pinned.fill(stream, 1));
      const CallCounter waits("cuEventSynchronize");
      std::jthread waiter([&] { CHECK(succeeds(pinned.wait_idle())); });
      while (waits.count() == 0) std::this_thread::yield();
      for (int i = 0; i < 50; ++i) must(must(Buffer<int>::allocate(stream, 1)).fill(stream, 1));
      latch.open();
      waiter.join();
      must(stream.sync());
      events.push_back(driver().live(Object::event));
    }
    CHECK(events[2] == events[1]);  // The first round has no completed event to keep yet.
  }
}

}  // namespace
