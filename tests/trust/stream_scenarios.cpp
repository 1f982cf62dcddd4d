// The scenarios without graphs.
#include <algorithm>
#include <safecu/library/unsafe.hpp>

#include "trust/injection.hpp"

namespace trust {

using namespace safecu;
using namespace test;

namespace {

void devices() {
  CHECK(STEP(Device::count()) == 2);
  CHECK(STEP(driver_version()) >= 12040);
  const Device device = STEP(Device::open(0));
  CHECK(device.compute_capability() == ComputeCapability{9, 0});
  CHECK(contains(STEP(device.name()), {"sm_90"}));
  CHECK(STEP(device.uuid()).size() == 36);
  CHECK(STEP(device.pci_bus_id()) == "0000:18:00.0");
  CHECK(STEP(device.properties().warp_size()) == 32);
  CHECK(STEP(device.memory_info()).free_bytes > 0);
  STEP(device.set_limit(ContextLimit::stack_size, 2048));
  CHECK(STEP(device.limit(ContextLimit::stack_size)) == 2048);
  STEP(device.set_cache_config(FunctionCache::prefer_l1));
  CHECK(STEP(device.cache_config()) == FunctionCache::prefer_l1);
  STEP(device.sync());
  std::jthread([&] { STEP(device.set_current()); }).join();
}

void device_attributes() {
  const Device device = STEP(Device::open(1));
  const auto all = STEP(device.properties().list());
  const auto warp = std::ranges::find(all, "warp_size", &DeviceAttributeValue::name);
  CHECK((warp != all.end() && warp->value == 32));
}

void peers(Rig& rig) {
  const Device peer = STEP(Device::open(1));
  const Stream there = STEP(Stream::create(peer));
  CHECK(STEP(peer.can_access_peer(rig.device)));
  STEP(peer.enable_peer_access(rig.device));
  const auto state = word(rig.stream, 0);
  STEP(there.wait(rig.stream));
  STEP(STEP(rig.basic.kernel("step_scalar")).launch(there, one_thread, state, 5U));
  CHECK(read(there, state) == 5);
}

void streams_and_events(Rig& rig) {
  Stream other = STEP(Stream::create(rig.device, {.priority = -1}));
  CHECK(STEP(other.priority()) == -1);
  CHECK(STEP(other.device()) == rig.device);
  CHECK_FALSE(STEP(other.is_capturing()));
  const Event start = STEP(rig.stream.record({.enable_timing = true}));
  const Event end = STEP(Event::create(rig.device, {.enable_timing = true}));
  std::vector<int> order;
  STEP(rig.stream.launch_host_callback([&] { order.push_back(1); }));
  STEP(other.wait(rig.stream));
  STEP(other.launch_host_callback([&] { order.push_back(2); }));
  Watch watch;
  STEP(other.keep_alive(watch.token()));
  STEP(other.record(end));
  drop(other);
  STEP(rig.stream.wait(end));
  STEP(end.sync());
  CHECK(order == std::vector{1, 2});
  CHECK(STEP(end.is_done()));
  CHECK(STEP(end.elapsed_ms_since(start)) >= 0);
  STEP(rig.stream.sync());
  CHECK(STEP(rig.stream.is_done()));
  STEP(collect());
  STEP(collect());
  CHECK_FALSE(watch.alive());
}

void drops_under_work(Rig& rig) {
  const LibraryKernel step = STEP(rig.basic.kernel("step_buffer"));
  const Stream other = STEP(Stream::create(rig.device));
  const auto here = word(rig.stream, 0);
  const auto there = word(other, 0);
  {
    const auto shared = word(rig.stream, 3);
    STEP(other.wait(rig.stream));
    STEP(step.launch(rig.stream, one_thread, here, shared));
    STEP(step.launch(other, one_thread, there, shared));
  }
  {
    const auto born_elsewhere = STEP(Buffer<unsigned>::allocate(rig.stream, 1));
    STEP(born_elsewhere.fill(other, 4));
    STEP(step.launch(other, one_thread, there, born_elsewhere));
  }
  drop(rig.basic);
  const auto in_callback = std::make_shared<std::optional<Buffer<unsigned>>>(word(other, 0));
  STEP(other.launch_host_callback([in_callback] { in_callback->reset(); }));
  CHECK(read(rig.stream, here) == 3);
  CHECK(read(other, there) == steps({3, 4}));
}

template <class T>
void fill_and_read(const Stream& stream, const T& value) {
  const auto buffer = STEP(Buffer<T>::allocate(stream, 3));
  STEP(buffer.fill(stream, value));
  CHECK(STEP(buffer.to_vector(stream)) == std::vector<T>(3, value));
}

void fills(Rig& rig) {
  fill_and_read(rig.stream, std::uint8_t{7});
  fill_and_read(rig.stream, std::uint16_t{0x102});
  fill_and_read(rig.stream, std::uint64_t{0x0102030405060708});
  fill_and_read(rig.stream, std::array<std::uint8_t, 3>{1, 2, 3});
  // In pinned memory, the narrow units of a few such values are written one by one.
  const auto pinned = STEP(PinnedBuffer<std::array<std::uint16_t, 3>>::allocate(rig.device, 1));
  STEP(pinned.fill(rig.stream, {1, 2, 3}));
  CHECK(STEP(pinned.to_vector(rig.stream))[0][2] == 3);
  STEP(STEP(pinned.as<std::array<std::uint8_t, 3>>()).fill(rig.stream, {0, 4, 0}));
  CHECK(STEP(pinned.to_vector(rig.stream))[0][2] == 4);
}

void kinds_of_memory(Rig& rig) {
  const std::vector<unsigned> values{1, 2};
  const auto plain = STEP(Buffer<unsigned>::allocate_plain(rig.device, 2));
  const auto pinned = STEP(PinnedBuffer<unsigned>::allocate(rig.device, 2));
  const auto managed = STEP(ManagedBuffer<unsigned>::allocate(rig.device, 2));
  STEP(managed.advise(MemoryAdvice::set_accessed_by, rig.device));
  STEP(managed.prefetch(rig.stream));
  STEP(plain.copy_from(rig.stream, values));
  STEP(plain.copy_to(rig.stream, managed));
  STEP(managed.prefetch_to_host(rig.stream));
  STEP(pinned.copy_from(rig.stream, managed));
  STEP(pinned.wait_idle());
  CHECK(std::ranges::equal(pinned.span(), values));
  STEP(plain.copy_from(rig.stream, pinned.span()));
  const AllocationInfo info = STEP(allocation_info(plain.native_handle() + 4));
  CHECK((info.kind == MemoryKind::plain && info.size == 8 && info.offset == 4));
  STEP(managed.fill(rig.stream, 0));
}

void pools(Rig& rig) {
  MemoryPool pool = STEP(MemoryPool::create(rig.device, {.release_threshold = mib}));
  CHECK(STEP(pool.release_threshold()) == mib);
  STEP(pool.set_release_threshold(0));
  STEP(pool.enable_access_from(rig.device));
  const auto buffer = STEP(Buffer<unsigned>::allocate(rig.stream, 256, pool));
  STEP(buffer.fill(rig.stream, 9));
  STEP(pool.reset_peaks());
  CHECK(STEP(pool.statistics()).used_bytes == 1024);
  CHECK(STEP(allocation_info(buffer.native_handle())).kind == MemoryKind::pool);
  CHECK(STEP(memory_report(rig.device)).pool_buffer_bytes == 1024);
  STEP(STEP(MemoryPool::current(rig.device)).trim());
  STEP(trim_graph_memory(rig.device));
  drop(pool);
  CHECK(read(rig.stream, buffer) == 9);
}

void libraries(Rig& rig) {
  const auto image = kernel_bytes("variables.ptx");
  Library library = STEP(Library::load_data(rig.device, image, {.lineinfo = true}));
  CHECK(STEP(library.kernels()).size() == 1);
  const auto kernel = STEP(library.kernel<void(int*)>("use_variables"));
  STEP(STEP(library.global<int>("counter")).fill(rig.stream, 20));
  const auto managed = STEP(library.managed<int>("managed_value"));
  drop(library);
  const auto out = STEP(Buffer<int>::allocate(rig.stream, 3));
  STEP(kernel.launch(rig.stream, one_thread, out));
  CHECK(STEP(out.to_vector(rig.stream)) == std::vector{10, 20, 11});
  CHECK(STEP(managed.to_vector(rig.stream)).at(0) == 12);
  STEP(Library::load_file(rig.device, kernel_path("chains.fatbin")));
}

void attributes_and_occupancy(Rig& rig) {
  const auto kernel = STEP(STEP(rig.basic.kernel("static_shared")).to_owned());
  CHECK(STEP(kernel.param_info(1)) == KernelParamInfo{8, 4});
  CHECK(STEP(kernel.attributes().shared_size_bytes()) == 4096);
  STEP(kernel.set_attribute(FunctionAttribute::max_dynamic_shared_size_bytes, 60'000));
  STEP(kernel.set_cache_config(FunctionCache::prefer_shared));
  CHECK(STEP(kernel.info()).max_dynamic_shared_size_bytes == 60'000);
  CHECK(STEP(kernel.function()) != STEP(kernel.function(1)));

  const KernelOccupancy occupancy = kernel.occupancy();
  const LaunchConfig clusters{.grid = 4, .block = 32, .cluster = 2};
  CHECK(STEP(occupancy.max_active_blocks_per_multiprocessor(1024)) == 2);
  CHECK(STEP(occupancy.max_potential_block_size(0, 256)).max_block_size == 256);
  CHECK(STEP(occupancy.available_dynamic_shared_memory_per_block(1, 32)) == 60'000);
  CHECK(STEP(occupancy.max_potential_cluster_size(clusters)) == 8);
  CHECK(STEP(occupancy.max_active_clusters(clusters)) > 0);
}

void launches(Rig& rig) {
  const auto state = word(rig.stream, 0);
  const LibraryKernel shared = STEP(rig.basic.kernel("dynamic_shared"));
  STEP(shared.launch(rig.stream, {.shared_bytes = 50'000}, state));
  const LibraryKernel step = STEP(rig.basic.kernel("step_scalar"));
  STEP(step.launch(rig.stream, {.grid = 2, .cluster = 2}, state, 1U));
  STEP(step.launch(rig.stream, {.cooperative = true, .priority = -1}, state, 2U));
  ArgumentPack pack;
  pack.add(state).add(3U);
  STEP(step.launch(rig.stream, one_thread, pack));
  CHECK(read(rig.stream, state) == steps({50'000, 1, 2, 3}));
}

void default_streams(Rig& rig) {
  const LibraryKernel step = STEP(rig.basic.kernel("step_buffer"));
  for (const CUstream native : {CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
    const Stream stream = STEP(unsafe::borrow_stream(rig.device, native));
    const auto state = word(stream, 0);
    STEP(step.launch(stream, one_thread, state, word(stream, 6)));
    CHECK(read(stream, state) == 6);
  }
}

void adopted_handles() {
  CUcontext context = nullptr;
  STEP(raw().CtxCreate(&context, 0, 0));
  STEP(raw().CtxPopCurrent(&context));
  const Device device = STEP(unsafe::adopt_context(context));
  const Entered entered(device);
  CUstream native_stream = nullptr;
  CUevent native_event = nullptr;
  CUdeviceptr address = 0;
  CUlibrary native_library = nullptr;
  STEP(raw().StreamCreateWithPriority(&native_stream, CU_STREAM_NON_BLOCKING, 0));
  STEP(raw().EventCreate(&native_event, 0));
  STEP(raw().MemAlloc(&address, 4));
  STEP(raw().LibraryLoadData(&native_library, kernel_bytes("basic.fatbin").data(), nullptr, nullptr,
                             0, nullptr, nullptr, 0));

  const Stream stream = STEP(unsafe::adopt_stream(device, native_stream));
  const Event event = STEP(unsafe::adopt_event(device, native_event));
  const auto state = STEP(unsafe::adopt_memory(device, reinterpret_cast<unsigned*>(address), 1));
  const Library library = STEP(unsafe::adopt_library(device, native_library));
  STEP(state.fill(stream, 0));
  STEP(STEP(library.kernel("step_scalar")).launch(stream, one_thread, state, 8U));
  STEP(stream.record(event));
  CHECK(read(stream, state) == 8);
}

void borrowed_handles(Rig& rig) {
  const Device device = STEP(unsafe::borrow_context(rig.device.native_handle()));
  const auto owner = std::make_shared<Kernel<>>(STEP(rig.basic.kernel<>("step_scalar")));
  const auto memory = std::make_shared<Buffer<unsigned>>(word(rig.stream, 0));
  auto* address = reinterpret_cast<unsigned*>(memory->native_handle());
  const auto event = std::make_shared<Event>(STEP(Event::create(device)));
  {
    const Stream stream = STEP(unsafe::borrow_stream(device, rig.stream.native_handle()));
    const auto state = STEP(unsafe::borrow_memory(device, address, 1, memory));
    const Library library = STEP(unsafe::borrow_library(device, rig.basic.native_handle(), owner));
    const auto kernel = STEP(unsafe::borrow_kernel(device, owner->native_handle(), owner));
    const auto function = STEP(unsafe::borrow_function(device, STEP(owner->function()), owner));
    STEP(function.set_attribute(FunctionAttribute::preferred_shared_memory_carveout, 50));
    STEP(function.set_cache_config(FunctionCache::prefer_l1));
    CHECK(STEP(function.attributes().preferred_shared_memory_carveout()) == 50);
    STEP(STEP(library.kernel("step_scalar")).launch(stream, one_thread, state, 1U));
    STEP(kernel.launch(stream, one_thread, unsafe::pointer(address, memory), 2U));
    STEP(function.launch(stream, one_thread, state, 3U));
    STEP(stream.record(STEP(unsafe::borrow_event(device, event->native_handle(), event))));
  }
  CHECK(read(rig.stream, *memory) == steps({1, 2, 3}));
}

constexpr auto without_graphs = std::to_array<Scenario>({
    {.name = "devices", .alone = devices},
    {.name = "device attributes", .alone = device_attributes},
    {"peers", peers},
    {"streams and events", streams_and_events},
    {"drops under work", drops_under_work},
    {"fills", fills},
    {"kinds of memory", kinds_of_memory},
    {"pools", pools},
    {"libraries", libraries},
    {"attributes and occupancy", attributes_and_occupancy},
    {"launches", launches},
    {"default streams", default_streams},
    {.name = "adopted handles", .alone = adopted_handles},
    {"borrowed handles", borrowed_handles},
});

}  // namespace

std::span<const Scenario> stream_scenarios() { return without_graphs; }

}  // namespace trust
