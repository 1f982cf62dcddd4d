// Buffers that grow and shrink in place.
#include <safecu/memory/virtual_buffer.hpp>

#include "support/fixture.hpp"
#include "support/latch.hpp"

using namespace safecu;
using namespace test;

namespace {

/// The words in a chunk of the usual granularity.
constexpr std::size_t chunk_words = 2 * mib / sizeof(unsigned);

struct VirtualRig : Rig {
  VirtualBuffer<unsigned> chunks(std::size_t count, std::size_t capacity = 8) const {
    auto made =
        must(VirtualBuffer<unsigned>::reserve(device, capacity * chunk_words, {.chunk_size = 1}));
    must(made.resize(count * chunk_words));
    must(made.fill(stream, 1));
    must(stream.sync());
    return made;
  }

  std::size_t mapped_chunks() const {
    return must(memory_report(device)).virtual_buffer_bytes / (2 * mib);
  }

  unsigned word_at(const BufferSlice<unsigned>& slice, std::size_t index) const {
    return first(must(slice.slice(index, 1)));
  }
};

}  // namespace

TEST_SUITE("memory") {
  TEST_CASE_FIXTURE(VirtualRig, "a virtual buffer grows in place and keeps its contents") {
    auto cache = must(VirtualBuffer<unsigned>::reserve(device, 100 * chunk_words));
    CHECK((cache.empty() && cache.data() == nullptr && cache.capacity() == 100 * chunk_words));
    CHECK(mapped_chunks() == 0);
    must(cache.resize(10));
    const unsigned* start = cache.data();
    must(cache.fill(stream, 7));
    must(cache.resize(20));
    CHECK(mapped_chunks() == 1);
    must(cache.resize(3 * chunk_words));
    CHECK((cache.data() == start && cache.size() == 3 * chunk_words && mapped_chunks() == 3));

    // A fill and a copy that span two chunks.
    const auto across = must(cache.slice(chunk_words - 2, 4));
    must(across.fill(stream, 9));
    CHECK(read(across) == std::vector<unsigned>(4, 9));
    CHECK(word_at(cache, 9) == 7);

    const AllocationInfo info = must(allocation_info(start + 2 * chunk_words));
    CHECK(info.kind == MemoryKind::virtual_memory);
    CHECK((info.base == cache.native_handle() && info.size == 6 * mib && info.offset == 4 * mib));
    CHECK(fails_with(allocation_info(start + 3 * chunk_words), Errc::not_found, "6291456"));
    CHECK(contains(to_string(must(memory_report(device))), {"virtual buffers", "6.0 MiB"}));
    drop(cache);
    must(collect());
    CHECK(mapped_chunks() == 1 + 2);  // `across` has them all.
  }

  TEST_CASE_FIXTURE(VirtualRig, "resizing waits for no work, and unmaps only after it") {
    const LibraryKernel step = kernel("step_buffer");
    const auto state = zeros();
    auto cache = chunks(3);
    must(step.launch(stream, one_thread, zeros(), cache));
    must(stream.sync());
    {
      const Latch latch(stream.native_handle());
      must(step.launch(stream, one_thread, state, must(cache.slice(2 * chunk_words, 1))));
      must(cache.resize(4 * chunk_words));
      must(cache.resize(chunk_words));
      CHECK(cache.size() == chunk_words);
      CHECK(mapped_chunks() == 4);
      CHECK_FALSE(must(stream.is_done()));
    }
    CHECK(first(state) == 1);
    must(collect());
    CHECK(mapped_chunks() == 1);
    must(cache.resize(0));
    must(collect());
    CHECK((mapped_chunks() == 0 && cache.data() == nullptr));
    must(cache.resize(2 * chunk_words));
    must(cache.fill(stream, 5));
    CHECK(word_at(cache, chunk_words) == 5);
  }

  TEST_CASE_FIXTURE(VirtualRig, "a slice keeps the chunks that its buffer gives up") {
    auto cache = chunks(3);
    must(cache.set_name("cache"));
    auto tail = must(cache.slice(2 * chunk_words, 1));
    must(cache.resize(1));
    must(collect());
    CHECK((mapped_chunks() == 3 && first(tail) == 1));
    CHECK(must(allocation_info(tail.data())).size == 6 * mib);
    CHECK(must(allocation_info(cache.data())).size == sizeof(unsigned));
    CHECK(fails_with(cache.slice(1, 1), Errc::out_of_range, "\"cache\""));

    // Growing meanwhile takes the same chunks, which then stay.
    must(cache.resize(2 * chunk_words));
    drop(tail);
    must(collect());
    CHECK((mapped_chunks() == 2 && word_at(cache, chunk_words) == 1));
  }

  TEST_CASE_FIXTURE(VirtualRig, "an address in a struct holds the chunk that it points into") {
    const LibraryKernel step = kernel("step_indirect");
    auto cache = chunks(4);
    must(step.launch(stream, one_thread, kernels::Indirect{cache.data(), 0}));
    must(stream.sync());
    // Three views are alive, and then the oldest goes.
    auto oldest = must(cache.slice(0, 1));
    must(cache.resize(3 * chunk_words));
    auto middle = must(cache.slice(2 * chunk_words, 1));
    must(cache.resize(chunk_words));
    drop(oldest);
    must(collect());
    CHECK(mapped_chunks() == 3);

    Graph graph = must(Graph::create(device));
    must(step.add_to_graph(graph, {}, one_thread, kernels::Indirect{middle.data(), 2}));
    const unsigned* address = middle.data();
    drop(middle);
    drop(cache);
    must(collect());
    CHECK(mapped_chunks() == 3);
    must(must(graph.instantiate()).launch(stream));
    CHECK(first(must(unsafe::borrow_memory(device, address, 1))) == kernels::step(1, 2));
    drop(graph);
    must(collect());
    CHECK(mapped_chunks() == 0);
  }

  TEST_CASE_FIXTURE(VirtualRig, "a graph uses what its buffer has gained since it was made") {
    auto cache = must(VirtualBuffer<float>::reserve(device, 4 * chunk_words, {.chunk_size = 1}));
    must(cache.resize(2 * chunk_words));
    const auto sums = zeros<float>(2);
    auto last = must(cache.slice(2 * chunk_words - 1, 1));
    const LibraryKernel axpy = kernel("axpy");
    Graph graph = must(Graph::create(device));
    const GraphNode node = must(axpy.add_to_graph(graph, {}, {.block = 2}, 1, 1.F, last, sums));
    drop(last);
    ExecutableGraph executable = must(graph.instantiate());
    drop(graph);

    // The graph's view of the buffer is no longer the newest when it grows.
    must(cache.resize(1));
    must(cache.resize(3 * chunk_words));
    must(cache.fill(stream, 2));
    drop(cache);
    must(collect());
    CHECK(mapped_chunks() == 3);
    must(executable.set_arg(node, 0, 2));
    must(executable.launch(stream));
    CHECK(read(sums) == std::vector<float>{2, 2});
    drop(executable);
    must(collect());
    CHECK(mapped_chunks() == 0);
  }

  TEST_CASE_FIXTURE(VirtualRig, "a virtual buffer is resized in a capture and in a replay's body") {
    const LibraryKernel step = kernel("step_scalar");
    auto cache = chunks(1);
    auto capture = must(GraphCapture::begin(stream));
    must(cache.resize(2 * chunk_words));
    must(must(cache.slice(chunk_words, 1)).fill(stream, 4));
    must(must(must(capture.end()).instantiate()).launch(stream));
    CHECK(word_at(cache, chunk_words) == 4);

    const auto total = zeros();
    const auto copy = zeros();
    Replay replay = must(Replay::create(device));
    unsigned expected = 0;
    for (unsigned round = 0; round < 12; ++round) {
      must(replay.run(stream, [&] {
        must(cache.resize((2 + round % 4) * chunk_words));
        const auto last = must(cache.slice(cache.size() - 1, 1));
        must(last.fill(stream, round));
        must(step.launch(stream, one_thread, last, 1U));
        must(copy.copy_from(stream, last));
        must(kernel("step_buffer").launch(stream, one_thread, total, copy));
        if (round % 3 == 0) must(cache.resize(1));
      }));
      expected = kernels::step(expected, kernels::step(round, 1));
      if (round % 2 == 0) must(stream.sync());
    }
    CHECK(first(total) == expected);
    CHECK(must(replay.statistics()).instantiations == 1);
  }

  TEST_CASE_FIXTURE(VirtualRig, "the same memory is mapped twice, and either may go first") {
    auto cache = chunks(2, 2);
    auto larger = must(cache.map_again(4 * chunk_words));
    CHECK((larger.data() != cache.data() && larger.size() == cache.size()));
    CHECK(mapped_chunks() == 2);
    must(must(cache.slice(chunk_words, 1)).fill(stream, 8));
    CHECK(word_at(larger, chunk_words) == 8);
    must(larger.resize(3 * chunk_words));
    CHECK(cache.size() == 2 * chunk_words);
    drop(cache);
    must(collect());
    CHECK((mapped_chunks() == 3 && word_at(larger, chunk_words) == 8));
    CHECK(fails_with(larger.map_again(5), Errc::out_of_range, "capacity of 5", "1572864 elements"));
  }

  TEST_CASE_FIXTURE(VirtualRig, "a peer reaches a virtual buffer once it is opened to it") {
    NEEDS_TWO_DEVICES();
    const Rig peer(open_device(1));
    SKIP_UNLESS(must(peer.device.can_access_peer(device)), "needs peer access");
    auto cache = chunks(1);
    CHECK(fails_with(cache.fill(peer.stream, 2), Errc::invalid_argument, "cannot reach"));
    must(cache.enable_access_from(device));
    must(cache.enable_access_from(peer.device));
    must(cache.resize(2 * chunk_words));
    must(cache.fill(peer.stream, 2));
    CHECK(peer.first(must(cache.slice(chunk_words, 1))) == 2);
  }

  TEST_CASE_FIXTURE(VirtualRig, "bad sizes and dead virtual buffers are refused") {
    using Words = VirtualBuffer<unsigned>;
    CHECK(fails_with(Words::reserve(device, SIZE_MAX / 2), Errc::out_of_range, "overflow"));
    CHECK(fails_with(Words::reserve(device, mib * mib * 4), Errc::out_of_range, "16 TiB"));
    CHECK(fails_with(Words::reserve(device, 1, {.chunk_size = SIZE_MAX}), Errc::out_of_range,
                     "chunk_size"));
    CHECK(fails_with(must(Words::reserve(device, 0)).resize(1), Errc::out_of_range, "is 0 bytes"));
    auto cache = chunks(1, 2);
    CHECK(fails_with(cache.resize(2 * chunk_words + 1), Errc::out_of_range, "4194308", "4194304"));
    CHECK(fails_with(cache.resize(SIZE_MAX), Errc::out_of_range, "overflow"));
    CHECK(cache.size() == chunk_words);
    CHECK(fails_with(unsafe::adopt_memory(device, cache.data(), 1), Errc::invalid_argument,
                     "VirtualBuffer"));

    static_cast<BufferSlice<unsigned>&>(cache) = must(cache.slice(1, 1));
    CHECK(fails_with(cache.resize(2), Errc::invalid_state, "assigned"));
    drop(cache);
    CHECK(cache.capacity() == 0);
    CHECK(fails_with(cache.resize(1), Errc::expired));
    CHECK(fails_with(cache.map_again(1), Errc::expired));
    CHECK(fails_with(cache.enable_access_from(device), Errc::expired));
  }

  TEST_CASE_FIXTURE(VirtualRig, "a growth that does not fit changes nothing") {
    SIMULATED_ONLY();
    constexpr std::size_t gib = 1024 * mib;
    auto cache = must(VirtualBuffer<char>::reserve(device, 200 * gib, {.chunk_size = 16 * gib}));
    must(cache.resize(1));
    CHECK(fails_with(cache.resize(200 * gib), Errc::out_of_memory, "from 1 to", "are free"));
    CHECK((cache.size() == 1 && mapped_chunks() == 8192));

    // Dropped memory makes room.
    must(Buffer<char>::allocate_plain(device, 60 * gib));
    CHECK(succeeds(cache.resize(32 * gib)));
  }

  TEST_CASE_FIXTURE(VirtualRig, "old slices are dropped on other threads while it is resized") {
    auto cache = chunks(1);
    std::vector<std::jthread> users;
    for (std::size_t round = 0; round < 12; ++round) {
      must(cache.resize((1 + round * 3 % 7) * chunk_words));
      users.emplace_back([this, last = must(cache.slice(cache.size() - 1 - round, 1))]() mutable {
        const Stream own = new_stream();
        CHECK(succeeds(last.fill(own, 3)));
        drop(last);
        CHECK(succeeds(own.sync()));
      });
    }
    users.clear();
    must(cache.resize(1));
    must(collect());
    CHECK(mapped_chunks() == 1);
  }
}
