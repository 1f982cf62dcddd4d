// Buffers of each kind, slices, fills and copies.
#include <algorithm>
#include <array>
#include <numeric>

#include "support/fixture.hpp"
#include "support/latch.hpp"

namespace {

using namespace safecu;
using namespace test;

std::vector<int> counting(std::size_t count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

template <class T>
auto is_unset(const Result<T>& result) {
  return fails_with(result, Errc::expired, "default-constructed slice");
}

/// Fills all but the first and last element, from a start that is only aligned to `Shift` bytes.
template <std::size_t Size, std::size_t Shift = 0>
void check_fill(const Rig& rig, std::size_t count, bool uniform = false) {
  CAPTURE(Size);
  CAPTURE(Shift);
  CAPTURE(count);
  std::array<unsigned char, Size> value{};
  for (std::size_t at = 0; at < Size; ++at) {
    value[at] = static_cast<unsigned char>(uniform ? 9 : at % 251 + 1);
  }
  std::vector<unsigned char> expected(Shift + (count + 2) * Size, 0xff);
  const auto bytes = rig.buffer(expected);
  for (std::size_t at = 0; at < count * Size; ++at) expected[Shift + Size + at] = value[at % Size];
  const auto inner = must(bytes.slice(Shift + Size, count * Size));
  must(must(inner.template as<decltype(value)>()).fill(rig.stream, value));
  CHECK(rig.read(bytes) == expected);
}

template <class T>
T* pointer_to(CUdeviceptr address) {
  return reinterpret_cast<T*>(address);
}

}  // namespace

TEST_SUITE("memory") {
  TEST_CASE_FIXTURE(Rig, "values pass through every kind of buffer") {
    const std::vector<int> values = counting(1000);
    const auto pooled = buffer(values);
    const auto plain = must(Buffer<int>::allocate_plain(device, 1000));
    const auto managed = must(ManagedBuffer<int>::allocate(device, 1000));
    const auto pinned = must(PinnedBuffer<int>::allocate(device, 1000));
    CHECK(pooled.size() == 1000);
    CHECK(pooled.size_bytes() == 4000);
    must(plain.copy_from(stream, BufferSlice<const int>(pooled)));
    must(plain.copy_to(stream, managed));
    must(pinned.copy_from(stream, managed));
    must(pinned.wait_idle());
    CHECK(std::ranges::equal(pinned.span(), values));
    CHECK(std::ranges::equal(managed.span(), values));
    CHECK(read(pinned) == values);
  }

  TEST_CASE_FIXTURE(Rig, "a count of zero gives an empty buffer that every call accepts") {
    for (const BufferSlice<int>& none : std::initializer_list<BufferSlice<int>>{
             must(Buffer<int>::allocate(stream, 0)), must(Buffer<int>::allocate_plain(device, 0)),
             must(PinnedBuffer<int>::allocate(device, 0)),
             must(ManagedBuffer<int>::allocate(device, 0)), must(zeros<int>(4).slice(4, 0))}) {
      CHECK(none.empty());
      CHECK(none.native_handle() == 0);
      CHECK(succeeds(none.fill(stream, 1)));
      CHECK(succeeds(none.copy_from(stream, none)));
      CHECK(succeeds(none.copy_from(stream, std::vector<int>())));
      CHECK(must(must(none.slice(0, 0)).as<double>()).empty());
      CHECK(read(none).empty());
    }
    const auto managed = must(ManagedBuffer<int>::allocate(device, 0));
    CHECK(managed.span().empty());
    CHECK(succeeds(managed.wait_idle()));
    CHECK(succeeds(managed.prefetch(stream)));
    CHECK(succeeds(managed.advise(MemoryAdvice::set_read_mostly)));
  }

  TEST_CASE_FIXTURE(Rig, "a size that overflows is refused with the numbers") {
    constexpr std::size_t count = SIZE_MAX / 8 + 2;  // Wraps around to 8 bytes.
    const std::string number = std::to_string(count);
    CHECK(fails_with(Buffer<double>::allocate(stream, count), Errc::out_of_range, number, "8"));
    CHECK(fails_with(Buffer<double>::allocate_plain(device, count), Errc::out_of_range, number));
    CHECK(fails_with(PinnedBuffer<double>::allocate(device, count), Errc::out_of_range, number));
    CHECK(fails_with(ManagedBuffer<double>::allocate(device, count), Errc::out_of_range, number));
    CHECK_FALSE(Buffer<char>::allocate(stream, SIZE_MAX));
    CHECK_FALSE(Buffer<char>::allocate_plain(device, SIZE_MAX));
  }

  TEST_CASE_FIXTURE(Rig, "a slice covers its range and keeps the allocation alive") {
    auto whole = buffer(counting(10));
    const auto middle = must(whole.slice(2, 6));
    const BufferSlice<const int> inner = must(middle.slice(1, 2));
    CHECK(inner.native_handle() == whole.native_handle() + 3 * sizeof(int));
    drop(whole);
    must(collect());
    const auto fresh = buffer(std::vector(10, -1));
    CHECK(read(middle) == std::vector{2, 3, 4, 5, 6, 7});
    CHECK(read(inner) == std::vector{3, 4});
  }

  TEST_CASE_FIXTURE(Rig, "a slice out of range is refused with the numbers") {
    const auto whole = zeros<int>(100);
    CHECK(fails_with(whole.slice(70, 31), Errc::out_of_range, "70", "31", "100"));
    CHECK(fails_with(whole.slice(101, 0), Errc::out_of_range, "101"));
    CHECK(fails_with(whole.slice(2, SIZE_MAX), Errc::out_of_range));
    CHECK(fails_with(whole.slice(SIZE_MAX / 4 + 1, 1), Errc::out_of_range));
    CHECK(fails_with(must(whole.slice(0, 10)).slice(5, 6), Errc::out_of_range));
  }

  TEST_CASE_FIXTURE(Rig, "as gives the same bytes where size and alignment allow") {
    const auto words = buffer<std::uint32_t>({1, 2, 3, 4, 5});
    CHECK(first(must(must(words.slice(2, 2)).as<std::uint64_t>())) == 0x400000003);
    CHECK(must(words.as<const char>()).size() == 20);
    CHECK(fails_with(words.as<std::uint64_t>(), Errc::invalid_argument, "20", "8"));
    CHECK(fails_with(must(words.slice(1, 2)).as<std::uint64_t>(), Errc::invalid_argument, "align"));

    const auto flags = must(Buffer<bool>::allocate(stream, 3));
    must(flags.fill(stream, true));
    must(must(flags.slice(1, 1)).fill(stream, false));
    CHECK(read(flags) == std::vector{true, false, true});
  }

  TEST_CASE_FIXTURE(Rig, "a fill sets elements of any size and nothing around them") {
    for (const std::size_t count : {1, 2, 37, 1000}) {
      check_fill<1>(*this, count);
      check_fill<2>(*this, count);
      check_fill<3>(*this, count);
      check_fill<4>(*this, count);
      check_fill<6>(*this, count);
      check_fill<8>(*this, count);
      check_fill<12>(*this, count);
      check_fill<12>(*this, count, true);
      check_fill<2, 1>(*this, count);
      check_fill<4, 1>(*this, count);
      check_fill<8, 2>(*this, count);
    }
    check_fill<1001>(*this, 5);
    check_fill<4096>(*this, 3);
  }

  TEST_CASE_FIXTURE(Rig, "a fill reaches pinned and managed memory") {
    const auto pinned = must(PinnedBuffer<double>::allocate(device, 9));
    const auto managed = must(ManagedBuffer<double>::allocate(device, 9));
    must(pinned.fill(stream, 0.1));
    must(managed.fill(stream, 0.3));
    must(stream.sync());
    CHECK(std::ranges::count(pinned.span(), 0.1) == 9);
    CHECK(std::ranges::count(managed.span(), 0.3) == 9);
  }

  TEST_CASE_FIXTURE(Rig, "a copy of another size is refused with both, and copies nothing") {
    const auto target = buffer(counting(12));
    std::vector<int> host(17, -1);
    CHECK(fails_with(target.copy_from(stream, host), Errc::out_of_range, "12", "17"));
    CHECK(fails_with(target.copy_to(stream, host), Errc::out_of_range, "12", "17"));
    CHECK(fails_with(target.copy_from(stream, zeros<int>(11)), Errc::out_of_range, "12", "11"));
    CHECK(host == std::vector(17, -1));
    CHECK(read(target) == counting(12));
  }

  TEST_CASE_FIXTURE(Rig, "a copy within a buffer must not overlap itself") {
    const auto whole = buffer(counting(6));
    const auto front = must(whole.slice(0, 3));
    CHECK(fails_with(front.copy_from(stream, must(whole.slice(2, 3))), Errc::invalid_argument,
                     "overlap"));
    must(front.copy_from(stream, must(whole.slice(3, 3))));
    CHECK(read(whole) == std::vector{3, 4, 5, 3, 4, 5});
  }

  TEST_CASE_FIXTURE(Rig, "a copy from host memory is done with it on return") {
    const auto spin = kernel("spin");
    const auto check = [&](std::span<int> source) {
      const auto target = zeros<int>(source.size());
      std::ranges::fill(source, 1);
      must(spin.launch(stream, one_thread, 20U, nullptr));
      must(target.copy_from(stream, std::span<const int>(source)));
      std::ranges::fill(source, 2);
      CHECK(read(target) == std::vector(source.size(), 1));
    };
    std::vector<int> ordinary(mib / 4);
    check(std::span(ordinary).first(4));
    check(ordinary);
    // The driver reads these later, but a span does not say what it points to.
    const auto pinned = must(PinnedBuffer<int>::allocate(device, 64));
    const auto managed = must(ManagedBuffer<int>::allocate(device, 64));
    check(pinned.span());
    check(managed.span());
  }

  TEST_CASE_FIXTURE(Rig, "copies with host memory are refused in a capture, which survives") {
    const auto memory = zeros<int>(2);
    std::vector<int> host{1, 2};
    auto capture = must(GraphCapture::begin(stream, CaptureMode::global));
    CHECK(fails_with(memory.copy_from(stream, host), Errc::invalid_state, "PinnedBuffer"));
    CHECK(fails_with(memory.copy_to(stream, host), Errc::invalid_state, "PinnedBuffer"));
    CHECK(fails_with(memory.to_vector(stream), Errc::invalid_state));
    const auto graph = must(capture.end());
    CHECK(must(graph.nodes()).empty());
  }

  TEST_CASE_FIXTURE(Rig, "a copy from a pinned buffer reads it when it executes") {
    const auto source = must(PinnedBuffer<int>::allocate(device, 1));
    const auto target = zeros<int>();
    source.span()[0] = 1;
    Latch latch(stream.native_handle());
    must(target.copy_from(stream, source));
    source.span()[0] = 2;
    latch.open();
    CHECK(first(target) == 2);
  }

  TEST_CASE_FIXTURE(Rig, "wait_idle waits for every stream, dropped ones too") {
    const auto spin = kernel("spin");
    const auto done = must(PinnedBuffer<unsigned>::allocate(device, 3));
    std::ranges::fill(done.span(), 0);
    const auto other = new_stream();
    must(spin.launch(new_stream(), one_thread, 30U, must(done.slice(0, 1))));
    must(spin.launch(other, one_thread, 20U, must(done.slice(1, 1))));
    must(spin.launch(stream, one_thread, 1U, must(done.slice(2, 1))));
    must(done.wait_idle());
    CHECK(std::ranges::count(done.span(), 1U) == 3);
  }

  TEST_CASE_FIXTURE(Rig, "work on another stream waits for the allocation") {
    const auto other = new_stream();
    must(zeros().fill(other, 0));
    must(device.sync());
    Latch latch(stream.native_handle());
    const auto memory = must(Buffer<int>::allocate(stream, 4));
    must(memory.fill(other, 5));
    latch.open();
    CHECK(must(memory.to_vector(other)) == std::vector(4, 5));
  }

  TEST_CASE_FIXTURE(Rig, "managed memory takes advice and prefetches, and keeps its values") {
    const auto memory = must(ManagedBuffer<float>::allocate(device, 256));
    std::ranges::fill(memory.span(), 1.0F);
    const auto count = [](const char* call) { return simulated() ? driver().calls(call) : 0; };
    const auto before = count("cuMemAdvise") + count("cuMemPrefetchAsync");
    for (const auto advice :
         {MemoryAdvice::set_read_mostly, MemoryAdvice::unset_read_mostly,
          MemoryAdvice::set_preferred_location, MemoryAdvice::unset_preferred_location,
          MemoryAdvice::set_accessed_by, MemoryAdvice::unset_accessed_by}) {
      CHECK(succeeds(memory.advise(advice, device)));
      CHECK(succeeds(memory.advise(advice)));
    }
    must(memory.prefetch(stream));
    must(kernel("axpy").launch(stream, {.block = 256}, 256, 2.0F, memory, memory));
    must(memory.prefetch_to_host(stream));
    must(memory.wait_idle());
    CHECK(std::ranges::count(memory.span(), 3.0F) == 256);
    if (simulated()) CHECK(count("cuMemAdvise") + count("cuMemPrefetchAsync") == before + 14);

    auto capture = must(GraphCapture::begin(stream));
    CHECK(fails_with(memory.prefetch(stream), Errc::invalid_state, "captur"));
    CHECK(succeeds(capture.end()));
  }

  TEST_CASE_FIXTURE(Rig, "a moved-from buffer is empty and answers with a status") {
    auto gone = zeros(4);
    auto managed = must(ManagedBuffer<int>::allocate(device, 4));
    const auto none = zeros(0);
    drop(gone);
    drop(managed);
    CHECK(gone.empty());
    CHECK(gone.native_handle() == 0);
    CHECK(managed.span().empty());
    CHECK(fails_with(gone.slice(0, 0), Errc::expired, "moved"));
    CHECK(fails_with(gone.as<char>(), Errc::expired));
    CHECK(fails_with(gone.to_vector(stream), Errc::expired));
    CHECK(fails_with(gone.fill(stream, 0), Errc::expired));
    CHECK(fails_with(gone.copy_from(stream, none), Errc::expired));
    CHECK(fails_with(none.copy_from(stream, gone), Errc::expired));
    CHECK(fails_with(gone.copy_from(stream, std::vector<unsigned>()), Errc::expired));
    CHECK(fails_with(stream.keep_alive(gone), Errc::expired));
    CHECK(fails_with(managed.wait_idle(), Errc::expired));
    CHECK(fails_with(managed.prefetch(stream), Errc::expired));
    CHECK(fails_with(managed.advise(MemoryAdvice::set_read_mostly), Errc::expired));
  }

  TEST_CASE_FIXTURE(Rig, "a default-constructed slice is empty until it is assigned") {
    struct Layer {
      int width = 0;
      BufferSlice<unsigned> weights{};
    };
    static_assert(std::is_nothrow_default_constructible_v<BufferSlice<const float>>);
    static_assert(!std::is_default_constructible_v<Buffer<float>>);
    Layer layer{.width = 2};
    CHECK(layer.weights.empty());
    CHECK(layer.weights.size() == 0);
    CHECK(layer.weights.size_bytes() == 0);
    CHECK(layer.weights.data() == nullptr);
    CHECK(layer.weights.as_const().native_handle() == 0);

    layer.weights = buffer<unsigned>({3, 4});
    must(collect());
    CHECK(read(layer.weights) == std::vector<unsigned>{3, 4});
    const unsigned* const address = layer.weights.data();
    layer.weights = {};
    must(stream.sync());
    must(collect());
    CHECK(layer.weights.empty());
    CHECK(!allocation_info(address));
    CHECK(succeeds(zeros(0).copy_to(stream, {})));  // An empty span, not a slice.
  }

  TEST_CASE_FIXTURE(Rig, "calls refuse a default-constructed slice, and say what it is") {
    const BufferSlice<unsigned> unset;
    const auto none = zeros(0);
    auto graph = must(Graph::create(device));
    CHECK(is_unset(unset.slice(0, 0)));
    CHECK(is_unset(unset.as<char>()));
    CHECK(is_unset(unset.set_name("weights")));
    CHECK(is_unset(unset.ipc_descriptor()));
    CHECK(is_unset(unset.fill(stream, 0)));
    CHECK(is_unset(unset.to_vector(stream)));
    CHECK(is_unset(unset.copy_from(stream, std::vector<unsigned>())));
    CHECK(is_unset(unset.copy_from(stream, none)));
    CHECK(is_unset(unset.copy_to(stream, none)));
    CHECK(is_unset(copy_batch(stream, {{none, unset}})));
    CHECK(is_unset(prefetch_batch(stream, {unset})));
    CHECK(is_unset(graph.add_copy({}, unset, none)));
    CHECK(is_unset(graph.add_fill({}, unset, 0U)));
    CHECK(is_unset(write_value(stream, unset, 1U)));
    CHECK(is_unset(stream.keep_alive(unset)));
    CHECK(is_unset(StridedView<unsigned>::create(unset, {0})));
    CHECK(is_unset(TextureObject::from_linear(unset, ArrayFormatType::uint32, 1)));
  }

  TEST_CASE_FIXTURE(Rig, "a default-constructed slice is no kernel argument, on any path") {
    const BufferSlice<unsigned> unset;
    const BufferSlice<unsigned> state = zeros();
    const auto step = kernel("step_scalar");
    const auto typed = must(step.to_owned<void(unsigned*, unsigned)>());
    CHECK(is_unset(step.launch(stream, one_thread, unset, 1U)));
    CHECK(is_unset(typed.launch(stream, one_thread, unset, 1U)));
    CHECK(is_unset(step.launch(stream, one_thread, ArgumentPack().add(unset).add(1U))));
    CHECK(is_unset(step.launch(stream, one_thread, uses(state, unset), 1U)));
    CHECK(is_unset(stream.enqueue([](CUstream /*on*/, unsigned* /*data*/) {}, unset)));

    auto graph = must(Graph::create(device));
    CHECK(is_unset(step.add_to_graph(graph, {}, one_thread, unset, 1U)));
    const auto node = must(step.add_to_graph(graph, {}, one_thread, state, 1U));
    CHECK(is_unset(must(graph.instantiate()).set_arg(node, 0, unset)));

    auto replay = must(Replay::create(device));
    const auto run = [&](const BufferSlice<unsigned>& argument) {
      return replay.run(stream, [&] { return typed.launch(stream, one_thread, argument, 1U); });
    };
    for (int turn = 0; turn < 4; ++turn) must(run(state));
    CHECK(is_unset(run(unset)));
  }

  TEST_CASE_FIXTURE(Rig,
                    "borrowed memory is checked, never freed, and outlived by its keep-alive") {
    const RawContext context;
    CUdeviceptr address = 0;
    must(raw().MemAlloc(&address, 400));
    int* const start = pointer_to<int>(address);
    CHECK(fails_with(unsafe::borrow_memory(device, start + 10, 91), Errc::out_of_range, "364",
                     "360"));
    CHECK(fails_with(unsafe::borrow_memory(device, start, SIZE_MAX / 4 + 2), Errc::out_of_range));
    CHECK(fails_with(unsafe::borrow_memory(device, pointer_to<int>(address + 2), 1),
                     Errc::invalid_argument, "align"));
    std::vector<int> host(4);
    CHECK(fails_with(unsafe::borrow_memory(device, host.data(), 4), Errc::not_found));
    CHECK(must(unsafe::borrow_memory(device, pointer_to<int>(0), 0)).empty());

    Watch watch;
    must(zeros().fill(stream, 0));
    must(stream.sync());
    Latch latch(stream.native_handle());
    must(must(unsafe::borrow_memory(device, start + 10, 90, watch.token())).fill(stream, 3));
    must(Event::create(device));
    CHECK(watch.alive());
    latch.open();
    must(collect());
    CHECK_FALSE(watch.alive());
    CHECK(read(must(unsafe::borrow_memory<const int>(device, start + 10, 90))) ==
          std::vector(90, 3));
    must(raw().MemFree(address));
  }

  TEST_CASE_FIXTURE(Rig, "adopted memory of each kind is freed, unless adopting it fails") {
    const RawContext context;
    CUdeviceptr address = 0;
    SUBCASE("plain") { must(raw().MemAlloc(&address, 64)); }
    SUBCASE("managed") { must(raw().MemAllocManaged(&address, 64, CU_MEM_ATTACH_GLOBAL)); }
    SUBCASE("pinned") { must(raw().MemHostAlloc(reinterpret_cast<void**>(&address), 64, 0)); }
    SUBCASE("pool") { must(raw().MemAllocAsync(&address, 64, stream.native_handle())); }
    must(stream.sync());
    int* const start = pointer_to<int>(address);
    CHECK(fails_with(unsafe::adopt_memory(device, start + 1, 4), Errc::invalid_argument));
    CHECK(fails_with(unsafe::adopt_memory(device, start, 17), Errc::out_of_range));
    must(collect());

    auto adopted = must(unsafe::adopt_memory(device, start, 16));
    must(adopted.fill(stream, 2));
    CHECK(read(adopted) == std::vector(16, 2));
    drop(adopted);
    must(collect());
    must(device.sync());
    CHECK(fails_with(allocation_info(address), Errc::not_found));
  }
}
