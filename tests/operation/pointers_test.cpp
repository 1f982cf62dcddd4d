// Addresses inside the arguments of launches on streams, and `uses`.
#include "operation/pointers.hpp"

using namespace safecu;
using namespace test;
using kernels::Job;
using kernels::Numbers;

TEST_SUITE("operation") {
  TEST_CASE_FIXTURE(Pointers, "data gives the typed address, and as_const the same elements") {
    auto values = zeros(4);
    CHECK(reinterpret_cast<CUdeviceptr>(values.data()) == values.native_handle());
    const BufferSlice<const unsigned> tail = must(values.slice(1, 3)).as_const();
    CHECK(tail.data() == values.data() + 1);
    CHECK(tail.as_const().size() == 3);
    CHECK(must(values.slice(2, 0)).data() == nullptr);
    drop(values);
    CHECK(values.data() == nullptr);
  }

  TEST_CASE_FIXTURE(Pointers, "a buffer that an argument points into outlasts the launch") {
    auto value = buffer(std::vector{0U, 5U});
    const unsigned* address = value.data() + 1;
    const LibraryKernel by_word = kernel("step_buffer");
    std::function<Result<void>()> launch;
    Buffer<const unsigned*> table = buffer(std::vector{address});
    SUBCASE("in a struct") {
      launch = [&] { return job.launch(other, one_thread, Job{state.data(), address}); };
    }
    SUBCASE("with launch attributes") {
      launch = [&] { return job.launch(other, {.priority = 0}, Job{state.data(), address}); };
    }
    SUBCASE("as an integer") {
      launch = [&] {
        return by_word.launch(other, one_thread, state, reinterpret_cast<std::uintptr_t>(address));
      };
    }
    SUBCASE("as an unsafe pointer with a keep-alive of its own") {
      launch = [&] {
        return by_word.launch(other, one_thread, state,
                              unsafe::pointer(address, std::make_shared<int>()));
      };
    }
    SUBCASE("in a pack") {
      launch = [&] {
        return job.launch(other, one_thread, ArgumentPack().add(Job{state.data(), address}));
      };
    }
    SUBCASE("in a table that uses names") {
      launch = [&] { return blocks.launch(other, one_thread, state, uses(table, value), 1); };
    }
    SUBCASE("in a table that uses names in a pack") {
      launch = [&] {
        ArgumentPack pack;
        pack.add(uses(state, table))
            .add(uses(table, std::vector{value.as_const()}))
            .add(uses(1, state, table));
        return blocks.launch(other, one_thread, pack);
      };
    }
    // The fast path has seen all but this buffer on that stream.
    must(job.launch(other, one_thread, Job{state.data(), state.data()}));
    must(by_word.launch(other, one_thread, state, state));
    must(blocks.launch(other, one_thread, state, table, 0));
    must(other.sync());

    Latch latch(other.native_handle());
    must(launch());
    drop(value);
    const auto next = buffer(std::vector{666U, 666U});
    CHECK(next.data() + 1 != address);
    latch.open();
    must(other.sync());
    CHECK(take() == 5);
    CHECK_FALSE(held(address));
  }

  TEST_CASE_FIXTURE(Pointers, "a launch follows the allocation of a buffer that it points into") {
    const auto seven = word(7);
    must(job.launch(other, one_thread, Job{state.data(), seven.data()}));
    must(other.sync());
    const Latch latch(stream.native_handle());
    const auto fresh = must(Buffer<unsigned>::allocate(stream, 1));
    must(job.launch(other, one_thread, Job{fresh.data(), seven.data()}));
    if (simulated()) driver().finish_work();
    CHECK_FALSE(must(other.is_done()));
  }

  TEST_CASE_FIXTURE(Pointers, "the fast path knows a new buffer at an old address for a new one") {
    const LibraryKernel numbers = must(structs.kernel("takes_numbers"));
    const RawContext context;
    CUdeviceptr memory = 0;
    must(raw().MemAlloc(&memory, 256));
    const Numbers naming_it{reinterpret_cast<void*>(memory), nullptr};
    for (int round = 0; round < 3; ++round) {
      for (int i = 0; i < 2; ++i) must(numbers.launch(other, one_thread, naming_it));
      must(other.sync());
      Watch watch;
      auto borrowed =
          must(unsafe::borrow_memory(device, reinterpret_cast<char*>(memory), 256, watch.token()));
      Latch latch(other.native_handle());
      must(numbers.launch(other, one_thread, naming_it));
      drop(borrowed);
      must(stream.sync());
      CHECK(watch.alive());
      latch.open();
      must(collect());
      CHECK_FALSE(watch.alive());
    }
    must(raw().MemFree(memory));
  }

  TEST_CASE_FIXTURE(Pointers, "wait_idle knows of a launch that only points into the buffer") {
    const auto pinned = must(PinnedBuffer<unsigned>::allocate(device, 1));
    pinned.span()[0] = 0;
    const auto seven = word(7);
    must(kernel("spin").launch(other, one_thread, 30U, nullptr));
    must(job.launch(other, one_thread, Job{pinned.span().data(), seven.data()}));
    must(pinned.wait_idle());
    CHECK(pinned.span()[0] == 7);
  }

  TEST_CASE_FIXTURE(Pointers, "a graph that other code captures keeps what a launch points into") {
    auto value = word(5);
    const unsigned* address = value.data();
    must(job.launch(stream, one_thread, Job{state.data(), address}));
    const RawContext context;
    CUgraph graph = nullptr;
    must(raw().StreamBeginCapture(stream.native_handle(), CU_STREAM_CAPTURE_MODE_GLOBAL));
    must(job.launch(stream, one_thread, Job{state.data(), address}));
    must(raw().StreamEndCapture(stream.native_handle(), &graph));
    drop(value);
    CHECK(held(address));
    must(raw().GraphDestroy(graph));
    if (simulated()) driver().finish_work();
    if (simulated()) CHECK_FALSE(held(address));
  }

  TEST_CASE_FIXTURE(Pointers,
                    "what is found never fails a launch, but what uses names is checked") {
    const LibraryKernel numbers = must(structs.kernel("takes_numbers"));
    Graph graph = must(Graph::create(device));
    const auto inner = must(graph.add_allocate<unsigned>({}, 1));
    CHECK(succeeds(numbers.launch(stream, one_thread, Numbers{inner.memory.data(), nullptr})));
    must(numbers.add_to_graph(graph, {}, one_thread, Numbers{inner.memory.data(), nullptr}));
    CHECK(succeeds(graph.instantiate()));
    CHECK(fails_with(numbers.launch(stream, one_thread, uses(Numbers{}, state, inner.memory)),
                     Errc::invalid_argument, "resource 1 that argument 0 uses", "graph memory"));
    must(numbers.add_to_graph(graph, {}, one_thread, uses(Numbers{}, inner.memory)));
    CHECK(fails_with(graph.instantiate(), Errc::invalid_argument, "does not depend on"));

    auto gone = zeros();
    drop(gone);
    CHECK(fails_with(numbers.launch(stream, one_thread, uses(Numbers{}, gone)), Errc::expired,
                     "resource 0 that argument 0 uses"));
    NEEDS_TWO_DEVICES();
    const auto far = must(Buffer<unsigned>::allocate_plain(open_device(1), 1));
    CHECK(succeeds(numbers.launch(stream, one_thread, Numbers{far.data(), nullptr})));
    CHECK(fails_with(numbers.launch(stream, one_thread, uses(Numbers{}, far)),
                     Errc::invalid_argument, "resource 0"));
  }

  TEST_CASE_FIXTURE(Pointers,
                    "launches with pointers in structs allocate nothing, among many buffers too") {
    std::vector<Buffer<unsigned>> many;
    for (int i = 0; i < 3000; ++i)
      many.emplace_back(must(Buffer<unsigned>::allocate(stream, 1))).data();
    const auto table = buffer(std::vector<const unsigned*>(1));
    const LibraryKernel pair = must(structs.kernel("takes_pair"));
    const auto round = [&] {
      for (const Stream* on : {&stream, &stream, &other}) {
        must(pair.launch(*on, one_thread, Job{many[7].data(), many[2999].data()}));
        must(blocks.launch(*on, one_thread, state, uses(table, many[1], many[2].as_const()), 0));
        must(on->enqueue([](CUstream, unsigned*, unsigned*, Job) {}, many[3], many[4],
                         Job{many[5].data(), nullptr}));
      }
    };
    round();
    const AllocationCounter allocations;
    round();
    const auto count = allocations.count();
    CHECK(count == 0);
  }

  TEST_CASE_FIXTURE(Pointers,
                    "threads may drop the buffers that other threads' words happen to name") {
    const LibraryKernel numbers = must(structs.kernel("takes_numbers"));
    std::atomic<unsigned*> latest{nullptr};
    const std::size_t before = must(memory_report(device)).buffer_count;
    on_threads(4, [&](int thread) {
      const Stream own = new_stream();
      for (int round = 0; round < 200; ++round) {
        if (thread < 2) {
          latest = must(Buffer<unsigned>::allocate(own, 1)).data();
        } else if (thread == 2) {
          CHECK(succeeds(numbers.launch(own, one_thread, Numbers{latest, latest})));
        } else {
          auto capture = must(GraphCapture::begin(own));
          CHECK(succeeds(numbers.launch(own, one_thread, Numbers{latest, latest})));
          CHECK(succeeds(own.enqueue([](CUstream, Numbers) {}, Numbers{latest, nullptr})));
          CHECK(succeeds(capture.end()));
        }
      }
    });
    must(collect());
    CHECK(must(memory_report(device)).buffer_count == before);
  }
}
