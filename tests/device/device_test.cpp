#include <array>
#include <set>

#include "support/fixture.hpp"

namespace {

using namespace safecu;
using namespace test;

static_assert(ComputeCapability{8, 9} < ComputeCapability{9, 0});
static_assert(ComputeCapability{12, 0} > ComputeCapability{9, 0});

std::string raw_uuid(int ordinal) {
  CUuuid uuid{};
  must(raw().DeviceGetUuid(&uuid, ordinal));
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const char byte : uuid.bytes) text += {digits[(byte >> 4) & 15], digits[byte & 15]};
  for (const std::size_t at : {8, 13, 18, 23}) text.insert(at, 1, '-');
  return text;
}

CUcontext create_context() {
  CUcontext context = nullptr;
  must(raw().CtxCreate(&context, 0, 0));
  must(raw().CtxPopCurrent(&context));
  return context;
}

/// The result of one step by a kernel on `rig`'s device, which reads `value`.
Result<unsigned> read_by_kernel(const Rig& rig, const BufferSlice<unsigned>& value) {
  const auto state = rig.zeros();
  SAFECU_TRY(rig.kernel("step_buffer").launch(rig.stream, one_thread, state, value));
  return rig.first(state);
}

}  // namespace

TEST_SUITE("device") {
  TEST_CASE("each device is described as the driver describes it") {
    int version = 0;
    must(raw().DriverGetVersion(&version));
    CHECK(must(driver_version()) == version);
    REQUIRE(must(Device::count()) == device_count());

    for (int ordinal = 0; ordinal < device_count(); ++ordinal) {
      const Device device = open_device(ordinal);
      CHECK(device.ordinal() == ordinal);
      std::array<char, 256> text{};
      must(raw().DeviceGetName(text.data(), text.size(), ordinal));
      CHECK(must(device.name()) == std::string(text.data()));
      must(raw().DeviceGetPCIBusId(text.data(), text.size(), ordinal));
      CHECK(must(device.pci_bus_id()) == std::string(text.data()));
      CHECK(must(device.uuid()) == raw_uuid(ordinal));
      CHECK(device.compute_capability() ==
            ComputeCapability{
                device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, ordinal),
                device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, ordinal)});
    }
  }

  TEST_CASE("a wrong ordinal is refused with the numbers") {
    const std::string count = std::to_string(device_count());
    CHECK(fails_with(Device::open(77), Errc::out_of_range, "77", count));
    CHECK(fails_with(Device::open(device_count()), Errc::out_of_range, count));
    CHECK(fails_with(Device::open(-1), Errc::out_of_range, "-1"));
  }

  TEST_CASE("devices share the primary context without making it current") {
    const Device device = open_device();
    CHECK(current_context() == nullptr);
    CHECK(device == open_device());
    const RawContext primary;
    CHECK(device.native_handle() == primary.get());
    CHECK(must(unsafe::borrow_context(primary.get())) == device);
    if (device_count() > 1) CHECK(device != open_device(1));
  }

  TEST_CASE("a device can be opened again after its context has gone") {
    const Child child = run_child([] {
      for (unsigned round = 0; round < 2; ++round) {
        {
          const Rig rig;
          CHECK(must(read_by_kernel(rig, rig.buffer<unsigned>({round + 1}))) == round + 1);
        }
        must(collect());
        unsigned flags = 0;
        int active = 1;
        must(raw().DevicePrimaryCtxGetState(0, &flags, &active));
        CHECK(active == 0);
      }
    });
    CHECK(child.passed());
  }

  TEST_CASE("set_current keeps the context alive for its thread") {
    on_threads(1, [](int) {
      CUcontext context = nullptr;
      {
        const Device device = open_device();
        context = device.native_handle();
        must(device.set_current());
      }
      must(collect());
      CHECK(current_context() == context);
      CUdeviceptr address = 0;
      must(raw().MemAlloc(&address, 16));
      must(raw().MemFree(address));

      const Device last = open_device(device_count() - 1);
      must(last.set_current());
      CHECK(current_context() == last.native_handle());
    });
  }

  TEST_CASE("threads may open and drop one device at once") {
    on_threads(4, [](int) {
      for (int round = 0; round < (simulated() ? 100 : 2); ++round) {
        const Device device = must(Device::open(0));
        CHECK(device == must(Device::open(0)));
        CHECK(succeeds(must(Stream::create(device)).sync()));
      }
    });
  }

  TEST_CASE("typed device attributes equal the driver's") {
    for (int ordinal = 0; ordinal < device_count(); ++ordinal) {
      const DeviceProperties properties = open_device(ordinal).properties();
      const auto expected = [&](auto which) { return device_attribute(which, ordinal); };
      const Result<int> count = properties.multiprocessor_count();
      const Result<std::size_t> bytes = properties.max_shared_memory_per_block_optin();
      const Result<bool> flag = properties.cluster_launch();
      CHECK(must(count) == expected(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
      CHECK(must(bytes) == expected(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
      CHECK(must(flag) == (expected(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0));
      CHECK(must(properties.attribute(DeviceAttribute::warp_size)) == 32);
      CHECK_FALSE(properties.attribute(static_cast<DeviceAttribute>(9999)));
    }
  }

  TEST_CASE("the list of device attributes has every one that the driver answers") {
    const auto list = must(open_device().properties().list());
    std::set<int> listed;
    std::set<std::string_view> names;
    for (const auto& [attribute, name, value] : list) {
      CAPTURE(name);
      CHECK(name == to_string(attribute));
      CHECK(value == device_attribute(static_cast<CUdevice_attribute>(attribute)));
      listed.insert(static_cast<int>(attribute));
      names.insert(name);
    }
    CHECK(names.size() == list.size());
    CHECK(names.contains("max_threads_per_multiprocessor"));
    for (int number = 1; number <= CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID; ++number) {
      const bool retired = number >= CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_MEM_OPS_V1 &&
                           number <= CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR_V1;
      int value = 0;
      if (retired || raw().DeviceGetAttribute(&value, static_cast<CUdevice_attribute>(number), 0) !=
                         CUDA_SUCCESS) {
        continue;
      }
      CAPTURE(number);
      CHECK(listed.contains(number));
    }
  }

  TEST_CASE("device attributes are fetched when asked for, each time") {
    SIMULATED_ONLY();
    const Device device = open_device();
    const CallCounter calls("cuDeviceGetAttribute");
    const DeviceProperties properties = device.properties();
    CHECK(calls.count() == 0);
    CHECK(must(properties.clock_rate()) == must(properties.clock_rate()));
    CHECK(calls.count() == 2);

    // An old driver calls an attribute that it does not know an invalid value.
    driver().fail_call("cuDeviceGetAttribute", CUDA_ERROR_INVALID_VALUE);
    CHECK(fails_with(properties.gpu_pci_device_id(), Errc::not_supported, "gpu_pci_device_id"));
    const std::size_t all = must(properties.list()).size();
    driver().fail_call("cuDeviceGetAttribute", CUDA_ERROR_INVALID_VALUE);
    CHECK(must(properties.list()).size() == all - 1);
  }

  TEST_CASE("free memory falls and rises with an allocation") {
    const Device device = open_device();
    const MemoryInfo before = must(device.memory_info());
    auto memory = must(Buffer<char>::allocate_plain(device, 64 * mib));
    const MemoryInfo during = must(device.memory_info());
    drop(memory);
    must(collect());
    CHECK(before.free_bytes <= before.total_bytes);
    CHECK(during.total_bytes == before.total_bytes);
    CHECK(during.free_bytes + 64 * mib <= before.free_bytes);
    CHECK(must(device.memory_info()).free_bytes >= during.free_bytes + 64 * mib);
  }

  TEST_CASE("limits and the cache preference can be read and set, and are not cached") {
    // A context of its own, in which no kernel has fixed the limits yet.
    const Device device = must(unsafe::adopt_context(create_context()));
    for (const ContextLimit which : {ContextLimit::stack_size, ContextLimit::printf_fifo_size,
                                     ContextLimit::malloc_heap_size}) {
      CAPTURE(static_cast<int>(which));
      const std::size_t first = must(device.limit(which));
      must(device.set_limit(which, 2 * first));
      CHECK(must(device.limit(which)) >= 2 * first);

      CUcontext context = device.native_handle();
      std::size_t now = 0;
      must(raw().CtxPushCurrent(context));
      must(raw().CtxSetLimit(static_cast<CUlimit>(which), first));
      must(raw().CtxGetLimit(&now, static_cast<CUlimit>(which)));
      must(raw().CtxPopCurrent(&context));
      CHECK(must(device.limit(which)) == now);
    }
    const std::size_t stack = must(device.limit(ContextLimit::stack_size));
    const auto refused = device.set_limit(ContextLimit::stack_size, 64 * mib);
    REQUIRE_FALSE(refused);
    CHECK(contains(refused.error().message(), {"stack", "67108864"}));
    CHECK(must(device.limit(ContextLimit::stack_size)) == stack);

    for (const auto config : {FunctionCache::prefer_shared, FunctionCache::prefer_l1,
                              FunctionCache::prefer_equal, FunctionCache::prefer_none}) {
      must(device.set_cache_config(config));
      CHECK(must(device.cache_config()) == config);
    }
  }

  TEST_CASE("a borrowed context is used, left alone, and its keep-alive goes last") {
    const CUcontext context = create_context();
    Watch watch;
    {
      const auto stream = [&] {
        const Rig rig(must(unsafe::borrow_context(context, watch.token())));
        CHECK(rig.device.native_handle() == context);
        CHECK(rig.device != open_device());
        CHECK(must(read_by_kernel(rig, rig.buffer<unsigned>({3}))) == 3);
        return rig.new_stream();
      }();
      must(collect());
      CHECK(watch.alive());
      CUcontext of_stream = nullptr;
      must(raw().StreamGetCtx(stream.native_handle(), &of_stream));
      CHECK(of_stream == context);
    }
    must(collect());
    CHECK_FALSE(watch.alive());
    CHECK(current_context() == nullptr);
    must(raw().CtxDestroy(context));
  }

  TEST_CASE("a borrowed primary context outlives the lender's retain") {
    const Rig rig([] {
      const RawContext primary;
      return must(unsafe::borrow_context(primary.get()));
    }());
    CHECK(must(read_by_kernel(rig, rig.buffer<unsigned>({4}))) == 4);
  }

  TEST_CASE("an adopted context is destroyed after all that was made in it") {
    const std::uint64_t destroyed = simulated() ? driver().calls("cuCtxDestroy") : 0;
    {
      const Rig rig(must(unsafe::adopt_context(create_context())));
      CHECK(must(read_by_kernel(rig, rig.buffer<unsigned>({5}))) == 5);
    }
    must(collect());
    if (simulated()) CHECK(driver().calls("cuCtxDestroy") == destroyed + 1);
  }

  TEST_CASE("a null context is refused, and so is adopting a primary one") {
    CHECK(fails_with(unsafe::borrow_context(nullptr), Errc::invalid_argument));
    CHECK(fails_with(unsafe::adopt_context(nullptr), Errc::invalid_argument));
    const RawContext primary;
    CHECK(fails_with(unsafe::adopt_context(primary.get()), Errc::invalid_argument, "primary"));
  }

  TEST_CASE("another device's buffer is refused until peer access is enabled") {
    NEEDS_TWO_DEVICES();
    const Rig owner;
    const Rig peer(open_device(1));
    SKIP_UNLESS(must(peer.device.can_access_peer(owner.device)), "needs peer access");
    const auto pooled = owner.buffer<unsigned>({6});
    const auto plain = must(Buffer<unsigned>::allocate_plain(owner.device, 1));
    const auto pool = must(MemoryPool::create(owner.device));
    const auto own = must(Buffer<unsigned>::allocate(owner.stream, 1, pool));
    must(plain.fill(owner.stream, 7));
    must(own.fill(owner.stream, 8));
    must(owner.stream.sync());
    for (const auto* memory : {&pooled, &plain, &own}) {
      CHECK(fails_with(read_by_kernel(peer, *memory), Errc::invalid_argument, "step_buffer",
                       "argument 1", "device 0", "device 1"));
    }
    CHECK(fails_with(plain.fill(peer.stream, 0), Errc::invalid_argument, "device 1"));

    must(peer.device.enable_peer_access(owner.device));
    must(peer.device.enable_peer_access(owner.device));
    CHECK(must(read_by_kernel(peer, pooled)) == 6);
    CHECK(must(read_by_kernel(peer, plain)) == 7);
    CHECK_FALSE(read_by_kernel(peer, own));
    CHECK_FALSE(read_by_kernel(owner, peer.zeros()));
    must(pool.enable_access_from(peer.device));
    CHECK(must(read_by_kernel(peer, own)) == 8);

    const auto copy = peer.zeros();
    must(copy.copy_from(peer.stream, plain));
    CHECK(peer.first(copy) == 7);
  }

  TEST_CASE("every device reaches pinned and managed memory") {
    NEEDS_TWO_DEVICES();
    const Rig peer(open_device(1));
    const auto pinned = must(PinnedBuffer<unsigned>::allocate(open_device(), 1));
    const auto managed = must(ManagedBuffer<unsigned>::allocate(open_device(), 1));
    pinned.span()[0] = 1;
    managed.span()[0] = 2;
    CHECK(must(read_by_kernel(peer, pinned)) == 1);
    CHECK(must(read_by_kernel(peer, managed)) == 2);
  }

  TEST_CASE("peer access that the hardware lacks is not supported") {
    SIMULATED_ONLY();
    const Device device = open_device();
    const Device peer = open_device(1);
    driver().fail_call("cuCtxEnablePeerAccess", CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    CHECK(fails_with(device.enable_peer_access(peer), Errc::not_supported, "0", "1"));
    CHECK_FALSE(read_by_kernel(Rig(device), Rig(peer).zeros()));
  }
}
