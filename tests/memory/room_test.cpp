// What pools keep while it is idle, and making room for calls that allocate behind the scenes.
#include "support/fixture.hpp"

using namespace safecu;
using namespace test;

namespace {

std::size_t free_bytes(const Device& device) { return must(device.memory_info()).free_bytes; }

std::size_t idle_bytes(const MemoryPool& pool) {
  const MemoryPoolStatistics statistics = must(pool.statistics());
  return statistics.reserved_bytes - statistics.used_bytes;
}

void allocate_and_sync(const Rig& rig, std::size_t bytes) {
  must(Buffer<char>::allocate(rig.stream, bytes));
  must(rig.stream.sync());
}

/// Takes all but about 1 GiB of the free memory.
Buffer<char> most_memory(const Device& device) {
  return must(Buffer<char>::allocate_plain(device, free_bytes(device) - 1024 * mib));
}

Graph allocating_graph(const Device& device, std::size_t bytes) {
  Graph graph = must(Graph::create(device));
  const auto scratch = must(graph.add_allocate<char>({}, bytes));
  const auto fill = must(graph.add_fill({scratch.node}, must(scratch.memory.slice(0, 64)), 1));
  must(graph.add_free({fill}, scratch.memory));
  return graph;
}

// These are in child processes, as other cases set the default pool's threshold.
void keeps_a_share() {
  const Rig rig;
  const MemoryPool pool = must(MemoryPool::current(rig.device));
  const std::size_t share = must(rig.device.memory_info()).total_bytes / 16;
  allocate_and_sync(rig, 64 * mib);
  CHECK(idle_bytes(pool) >= 64 * mib);

  auto weights = must(Buffer<char>::allocate(rig.stream, 2 * share));
  allocate_and_sync(rig, 256 * mib);
  CHECK(idle_bytes(pool) >= 224 * mib);
  drop(weights);
  must(rig.stream.sync());
  CHECK(idle_bytes(pool) <= share + 160 * mib);
  CHECK(idle_bytes(pool) >= share / 2);
  must(collect());
  CHECK(idle_bytes(pool) == 0);
}

void leaves_threshold(std::size_t threshold, bool by_raw_call, bool before_any_stream) {
  const Device device = open_device();
  std::optional<Rig> rig;
  if (!before_any_stream) rig.emplace(device);
  const MemoryPool pool = must(MemoryPool::current(device));
  cuuint64_t value = threshold;
  by_raw_call ? must(raw().MemPoolSetAttribute(pool.native_handle(),
                                               CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &value))
              : must(pool.set_release_threshold(threshold));
  if (!rig) rig.emplace(device);
  allocate_and_sync(*rig, 256 * mib);
  must(collect());
  CHECK(must(pool.release_threshold()) == threshold);
  CHECK(idle_bytes(pool) == threshold);
}

void local_memory_needs_room() {
  const Rig rig;
  const Library frames = rig.load("frames.fatbin");
  const LibraryKernel large = must(frames.kernel("frame_16000"));
  const auto out = rig.zeros();
  Graph small = must(Graph::create(rig.device));
  const GraphNode node =
      must(rig.kernel("step_scalar").add_to_graph(small, {}, one_thread, out, 1U));
  Graph big = must(Graph::create(rig.device));
  must(large.add_to_graph(big, {}, one_thread, out, 9U));

  using Call = std::function<Result<void>(ExecutableGraph&)>;
  for (const Call& call : std::initializer_list<Call>{
           [&](auto& /*unused*/) { return large.launch(rig.stream, one_thread, out, 9U); },
           [&](auto& /*unused*/) { return big.instantiate().map([](auto&& /*made*/) {}); },
           [&](auto& own) { return large.set_graph_node_params(own, node, one_thread, out, 9U); },
           [&](auto& own) { return own.update(big); },
           [&](auto& /*unused*/) { return rig.device.set_limit(ContextLimit::stack_size, 16000); },
       }) {
    auto executable = must(small.instantiate());
    auto hog = most_memory(rig.device);
    CHECK(fails_with(call(executable), Errc::out_of_memory, "16000", "bytes are free"));
    must(out.fill(rig.stream, 0));
    must(executable.launch(rig.stream));
    CHECK(rig.first(out) == 1);
    drop(hog);
    CHECK(succeeds(call(executable)));
    must(rig.stream.sync());
    drop(executable);
    must(collect());
    must(rig.device.set_limit(ContextLimit::stack_size, 1024));
  }
}

}  // namespace

TEST_SUITE("memory") {
  TEST_CASE("the default pool keeps a share of the free memory idle, until collect") {
    CHECK(run_child(keeps_a_share).passed());
  }

  TEST_CASE("a threshold that the user sets decides how much free memory a pool keeps") {
    CHECK(run_child([] { leaves_threshold(0, false, true); }).passed());
    CHECK(run_child([] { leaves_threshold(0, true, false); }).passed());
    CHECK(run_child([] { leaves_threshold(64 * mib, true, true); }).passed());
  }

  TEST_CASE_FIXTURE(Rig, "a graph launch makes room first, and loses no free memory without any") {
    auto executable = must(allocating_graph(device, 2048 * mib).instantiate());
    must(trim_graph_memory(device));
    auto hog = most_memory(device);
    CHECK(
        fails_with(executable.launch(stream), Errc::out_of_memory, "2147483648", "bytes are free"));
    CHECK(fails_with(executable.upload(stream), Errc::out_of_memory));
    CHECK(must(memory_report(device)).graph_bytes == 0);

    drop(hog);
    const MemoryPool pool = must(MemoryPool::create(device, {.release_threshold = SIZE_MAX}));
    SUBCASE("by releasing what was dropped") {}
    SUBCASE("by trimming a pool") {
      must(collect());
      must(Buffer<char>::allocate(stream, free_bytes(device) - 1024 * mib, pool));
      must(stream.sync());
    }
    REQUIRE(free_bytes(device) < 2048 * mib);
    must(executable.launch(stream));
    CHECK(pending_drops() == 0);
    CHECK(idle_bytes(pool) == 0);
    must(stream.sync());
    must(trim_graph_memory(device));
  }

  TEST_CASE_FIXTURE(Rig, "two graphs that each need most of the free memory share it on a stream") {
    const auto hog = most_memory(device);
    auto one = must(allocating_graph(device, 700 * mib).instantiate());
    auto two = must(allocating_graph(device, 600 * mib).instantiate());
    for (ExecutableGraph* each : {&one, &two, &one, &two}) CHECK(succeeds(each->launch(stream)));
    must(stream.sync());
    must(trim_graph_memory(device));
  }

  TEST_CASE(
      "calls that reserve local memory make room, or give the free memory and change nothing") {
    CHECK(run_child(local_memory_needs_room).passed());
  }

  TEST_CASE_FIXTURE(Rig, "loading code makes room and tries again, or says how much is free") {
    SIMULATED_ONLY();
    for (const char* call : {"cuLibraryGetModule", "cuKernelGetFunction"}) {
      CAPTURE(call);
      const auto load_kernel = [&]() -> Result<Kernel<>> {
        const Library library = SAFECU_TRY(Library::load_file(device, kernel_path("basic.cubin")));
        return library.kernel<>("axpy");
      };
      driver().fail_call(call, CUDA_ERROR_OUT_OF_MEMORY);
      CHECK(succeeds(load_kernel()));
      driver().keep_failing(call, CUDA_ERROR_OUT_OF_MEMORY);
      CHECK(fails_with(load_kernel(), Errc::out_of_memory, "bytes are free"));
      CHECK(driver().stop_failing() == call);
    }
  }

  TEST_CASE_FIXTURE(Rig, "adopted memory of a host pool goes back to its pool") {
    GPU_ONLY();
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA;
    const RawContext context;
    CUmemoryPool pool = nullptr;  // Left to the end of the process: destroying one can crash.
    SKIP_UNLESS(raw().MemPoolCreate(&pool, &properties) == CUDA_SUCCESS, "needs host pools");
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                 CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    must(raw().MemPoolSetAccess(pool, &access, 1));
    CUdeviceptr address = 0;
    must(raw().MemAllocFromPoolAsync(&address, mib, pool, stream.native_handle()));
    must(stream.sync());
    Hook hook;
    must(must(unsafe::adopt_memory(device, reinterpret_cast<char*>(address), mib)).fill(stream, 1));
    must(collect());
    CHECK(hook.take().empty());
    CHECK(fails_with(allocation_info(address), Errc::not_found));
  }
}
