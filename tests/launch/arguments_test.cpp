#include <cuda_fp16.h>

#include <numeric>

#include "support/allocations.hpp"
#include "support/fixture.hpp"
#include "support/latch.hpp"

namespace {

using namespace safecu;
using namespace test;
using kernels::step;

template <class K, class... Args>
concept Launches = requires(const K& kernel, const Stream& stream, const Args&... args) {
  kernel.launch(stream, one_thread, args...);
};

using Axpy = Kernel<void(int, float, const float*, float*)>;
using Floats = Buffer<float>;
static_assert(Launches<Axpy, int, float, Floats, Floats>);
static_assert(Launches<Axpy, short, float, BufferSlice<const float>, std::nullptr_t>);
static_assert(!Launches<Axpy, int, float, Floats>);
static_assert(!Launches<Axpy, int, double, Floats, Floats>);
static_assert(!Launches<Axpy, std::size_t, float, Floats, Floats>);
static_assert(!Launches<Axpy, int, float, Buffer<int>, Floats>);
static_assert(!Launches<Axpy, int, float, Floats, BufferSlice<const float>>);
static_assert(!Launches<Axpy, int, float, Floats, float*>);
static_assert(!Launches<LibraryKernel, float*>);
static_assert(!Launches<LibraryKernel, std::vector<int>>);
static_assert(!Launches<LibraryKernel, int, ArgumentPack>);

void check_mixed(const kernels::Mixed& seen, CUdeviceptr pointer) {
  CHECK(seen.c == 'q');
  CHECK(seen.d == 0.1);
  CHECK(seen.s == -300);
  CHECK(seen.t.x == 7);
  CHECK(seen.t.y == 2.5F);
  CHECK(seen.t.z == 'z');
  CHECK(reinterpret_cast<CUdeviceptr>(seen.p) == pointer);
  CHECK(seen.b);
}

constexpr kernels::Triple triple{7, 2.5F, 'z'};

}  // namespace

TEST_SUITE("launch") {
  TEST_CASE_FIXTURE(Rig, "arguments of mixed sizes arrive intact") {
    const auto out = zeros<kernels::Mixed>();
    const auto some = zeros<int>(4);
    const auto tail = must(some.slice(3, 1));
    const auto echo = kernel("echo_mixed");
    SUBCASE("given directly") {
      must(echo.launch(stream, one_thread, 'q', 0.1, short{-300}, triple, tail, true, out));
    }
    SUBCASE("in a pack") {
      ArgumentPack pack;
      pack.add('q').add(0.1).add(short{-300}).add(triple).add(tail).add(true).add(out);
      CHECK(pack.size() == 7);
      must(echo.launch(stream, one_thread, pack));
    }
    SUBCASE("to a typed kernel") {
      using Echo = void(char, double, short, kernels::Triple, const void*, bool, kernels::Mixed*);
      must(must(echo.to_owned<Echo>())
               .launch(stream, one_thread, 'q', 0.1, short{-300}, triple, tail, true, out));
    }
    check_mixed(first(out), tail.native_handle());
  }

  TEST_CASE_FIXTURE(Rig, "nullptr and empty buffers are null pointers") {
    const auto out = zeros<kernels::Mixed>();
    const auto check = [&](const auto& pointer) {
      must(must(out.as<char>()).fill(stream, 1));
      must(kernel("echo_mixed")
               .launch(stream, one_thread, 'q', 0.1, short{-300}, triple, pointer, true, out));
      check_mixed(first(out), 0);
    };
    check(nullptr);
    check(zeros<int>(0));
    check(must(zeros<int>(4).slice(2, 0)));
  }

  TEST_CASE_FIXTURE(Rig, "a kernel with no parameters takes none") {
    const auto nothing = kernel("no_parameters");
    CHECK(succeeds(nothing.launch(stream, one_thread)));
    CHECK(succeeds(nothing.launch(stream, one_thread, ArgumentPack())));
    CHECK(succeeds(must(nothing.to_owned<void()>()).launch(stream, one_thread)));
    CHECK(fails_with(nothing.launch(stream, one_thread, 1), Errc::argument_mismatch, "1", "0"));
    CHECK(succeeds(stream.sync()));
  }

  TEST_CASE_FIXTURE(Rig, "a struct aligned to 128 bytes arrives intact") {
    kernels::Aligned value{};
    std::iota(std::begin(value.words), std::end(value.words), 100U);
    std::vector<unsigned> expected(std::begin(value.words), std::end(value.words));
    expected.push_back('x');
    const auto echo = kernel("echo_aligned");
    // Its offset differs between architectures.
    for (int ordinal = 0; ordinal < device_count(); ++ordinal) {
      const Rig on(open_device(ordinal));
      const auto direct = on.zeros(33);
      const auto packed = on.zeros(33);
      must(echo.launch(on.stream, one_thread, 'x', value, direct));
      must(echo.launch(on.stream, one_thread, ArgumentPack().add('x').add(value).add(packed)));
      CHECK(on.read(direct) == expected);
      CHECK(on.read(packed) == expected);
    }
  }

  TEST_CASE_FIXTURE(Rig, "32 KB of arguments arrive intact") {
    const auto large = std::make_unique<kernels::Large>();
    std::iota(std::begin(large->words), std::end(large->words), 1U);
    const auto state = zeros();
    const auto all = kernel("step_large");
    SUBCASE("given directly") { must(all.launch(stream, one_thread, state, *large)); }
    SUBCASE("in a pack") {
      must(all.launch(stream, one_thread, ArgumentPack().add(state).add(*large)));
    }
    CHECK(first(state) ==
          std::accumulate(std::begin(large->words), std::end(large->words), 0U, step));
  }

  TEST_CASE_FIXTURE(Rig, "a __half2 arrives intact") {
    const auto library = load("half.fatbin");
    const auto out = zeros<float>(2);
    const __half2 value = __floats2half2_rn(1.5F, -2.0F);
    must(must(library.kernel("echo_half2")).launch(stream, one_thread, value, out));
    CHECK(read(out) == std::vector{1.5F, -2.0F});
  }

  TEST_CASE_FIXTURE(Rig, "a wrong count or size is refused with the numbers, and nothing runs") {
    const auto axpy = kernel("axpy");
    const auto y = buffer<float>({1});
    const auto refused = [&](Phrases phrases, const auto&... args) {
      ArgumentPack pack;
      (pack.add(args), ...);
      for (const auto& result :
           {axpy.launch(stream, one_thread, args...), axpy.launch(stream, one_thread, pack)}) {
        REQUIRE(fails_with(result, Errc::argument_mismatch, "launch of axpy"));
        CHECK(contains(result.error().message(), phrases));
        CHECK(result.error().driver_code() == CUDA_SUCCESS);
      }
    };
    refused({"3", "4"}, 1, 2.0F, y);
    refused({"5", "4"}, 1, 2.0F, y, y, y);
    refused({"argument 1", "8 bytes", "takes 4", "a double for a float?"}, 1, 2.0, y, y);
    refused({"argument 0", "8 bytes", "takes 4"}, y.size(), 2.0F, y, y);
    refused({"argument 2", "4 bytes", "takes 8"}, 1, 2.0F, 0, y);
    refused({"argument 3", "12 bytes"}, 1, 2.0F, y, triple);
    CHECK(first(y) == 1.0F);
  }

  TEST_CASE_FIXTURE(Rig, "a mangled name shows up wrong types of the right size") {
    const auto library = load("names.fatbin");
    const auto add = must(library.kernel("add_value"));
    const auto x = buffer<float>({1});
    const auto y = zeros<float>();
    const BufferSlice<const float> read_only = x;
    const auto mismatch = [&](std::string_view which, const auto&... args) {
      return fails_with(add.launch(stream, one_thread, args...), Errc::argument_mismatch,
                        "add_value", which);
    };
    CHECK(mismatch("argument 1", 1, 2, x, y));
    CHECK(mismatch("argument 0", 1.0F, 2.0F, x, y));
    CHECK(mismatch("argument 2", 1, 2.0F, zeros<int>(), y));
    CHECK(mismatch("argument 2", 1, 2.0F, 0.5, y));
    CHECK(mismatch("read-only", 1, 2.0F, x, read_only));
    CHECK(mismatch("argument 3", 1, 2.0F, x, unsafe::pointer(static_cast<int*>(nullptr))));
    CHECK(mismatch("argument 1", ArgumentPack().add(1).add(2).add(x).add(y)));
    CHECK(first(y) == 0.0F);

    must(add.launch(stream, one_thread, 1U, 2.0F, read_only, unsafe::pointer(y.native_handle())));
    CHECK(first(y) == 3.0F);
  }

  TEST_CASE_FIXTURE(Rig, "class types and bytes are checked by size alone") {
    const auto library = load("names.fatbin");
    const auto store = must(library.kernel("ns::store_triple"));
    const auto out = zeros<kernels::Triple>();
    must(store.launch(stream, one_thread, out, std::array<int, 3>{5, 0, 0}));
    CHECK(first(out).x == 5);
    CHECK(fails_with(store.launch(stream, one_thread, out, std::array<int, 4>{}),
                     Errc::argument_mismatch, "16", "12"));

    const auto scale = must(library.kernel("ns::scale<float>"));
    const auto values = buffer<float>({2});
    const float factor = 4;
    const auto bytes = std::as_bytes(std::span(&factor, 1));
    must(scale.launch(stream, one_thread, ArgumentPack().add(values).add_bytes(bytes).add(1)));
    CHECK(first(values) == 8.0F);
    CHECK(fails_with(
        scale.launch(stream, one_thread, ArgumentPack().add(values).add_bytes({}).add(1)),
        Errc::argument_mismatch, "argument 1", "0 bytes"));
  }

  TEST_CASE_FIXTURE(Rig, "a moved-from buffer is refused as an argument") {
    auto gone = zeros();
    drop(gone);
    const auto scalar = kernel("step_scalar");
    CHECK(fails_with(scalar.launch(stream, one_thread, gone, 1U), Errc::expired, "argument 0"));
    CHECK(fails_with(scalar.launch(stream, one_thread, ArgumentPack().add(gone).add(1U)),
                     Errc::expired, "argument 0"));
    CHECK(fails_with(
        must(scalar.to_owned<void(unsigned*, unsigned)>()).launch(stream, one_thread, gone, 1U),
        Errc::expired, "argument 0"));
  }

  TEST_CASE_FIXTURE(Rig, "a typed kernel is checked when it is made") {
    CHECK(fails_with(basic.kernel<void(int, float, const float*)>("axpy"), Errc::argument_mismatch,
                     "axpy", "3", "4"));
    CHECK(fails_with(basic.kernel<void(int, double, const float*, float*)>("axpy"),
                     Errc::argument_mismatch, "axpy", "8 bytes"));
    CHECK(fails_with(basic.kernel<void()>("axpy"), Errc::argument_mismatch));
    CHECK(fails_with(basic.kernel<void()>("missing"), Errc::not_found));

    const auto library = load("names.fatbin");
    CHECK(succeeds(library.kernel<void(int*, int, int)>("ns::scale<int>")));
    CHECK(fails_with(library.kernel<void(int*, float, int)>("ns::scale<int>"),
                     Errc::argument_mismatch, "float"));
    CHECK(fails_with(library.kernel<void(const int*, int, int)>("ns::scale<int>"),
                     Errc::argument_mismatch, "read-only"));
  }

  TEST_CASE_FIXTURE(Rig, "a typed kernel widens its arguments") {
    const auto scalar = must(basic.kernel<void(unsigned*, unsigned)>("step_scalar"));
    const auto state = zeros();
    must(scalar.launch(stream, one_thread, state, std::uint8_t{200}));
    must(scalar.launch(stream, one_thread, state, std::uint16_t{60000}));
    CHECK(first(state) == step(200, 60000));
    CHECK(fails_with(scalar.view().launch(stream, one_thread, state, std::uint8_t{200}),
                     Errc::argument_mismatch));
  }

  TEST_CASE_FIXTURE(Rig, "a pack copies its values, keeps its buffers and can be moved") {
    const auto add = kernel("step_buffer");
    const auto scalar = kernel("step_scalar");
    const auto state = zeros();
    ArgumentPack pack;
    pack.add(state).add(buffer<unsigned>({6}));
    must(collect());
    const auto fresh = buffer<unsigned>({99});
    must(add.launch(stream, one_thread, pack));

    unsigned value = 7;
    pack.clear();
    pack.add(state).add(value);
    value = 8;
    const auto take = [](ArgumentPack& source) { return ArgumentPack(std::move(source)); };
    const ArgumentPack moved = take(pack);
    CHECK(pack.size() == 0);
    pack.add(state).add(value);
    must(scalar.launch(stream, one_thread, moved));
    must(scalar.launch(stream, one_thread, pack));
    CHECK(first(state) == step(step(6, 7), 8));
  }

  TEST_CASE_FIXTURE(Rig, "a pointer's keep-alive lasts as long as the work, if there is any") {
    const auto scalar = kernel("step_scalar");
    const auto state = zeros();
    auto* const address = reinterpret_cast<unsigned*>(state.native_handle());
    warm_up();
    Watch used;
    Watch packed;
    Watch refused;
    Latch latch(stream.native_handle());
    must(scalar.launch(stream, one_thread, unsafe::pointer(address, used.token()), 1U));
    must(scalar.launch(stream, one_thread,
                       ArgumentPack().add(unsafe::pointer(address, packed.token())).add(2U)));
    CHECK_FALSE(scalar.launch(stream, one_thread, unsafe::pointer(address, refused.token()), 1.0));
    must(Event::create(device));
    CHECK(used.alive());
    CHECK(packed.alive());
    CHECK_FALSE(refused.alive());
    latch.open();
    CHECK(first(state) == step(1, 2));
    CHECK_FALSE(used.alive());
    CHECK_FALSE(packed.alive());
  }

  TEST_CASE_FIXTURE(Rig, "launches allocate nothing and make two driver calls at most") {
    const auto view = kernel("axpy");
    const auto typed = must(view.to_owned<void(int, float, const float*, float*)>());
    const auto other = new_stream();
    const auto x = buffer<float>({1});
    const auto y = zeros<float>(2);
    const auto front = must(y.slice(0, 1));
    const auto back = must(y.slice(1, 1));
    ArgumentPack pack;
    bool worked = true;
    const auto launch_three = [&] {
      pack.clear();
      pack.add(1).add(1.0F).add(x).add(front);
      worked = worked && view.launch(stream, one_thread, 1, 1.0F, x, front) &&
               typed.launch(other, {.shared_bytes = 64 << 10}, 1, 1.0F, x, back) &&
               view.launch(stream, one_thread, pack);
    };
    launch_three();  // This raises the limit on shared memory, and the next reads it back.
    launch_three();

    const std::uint64_t calls = simulated() ? driver().calls() : 0;
    const AllocationCounter counter;
    for (int round = 0; round < 100; ++round) launch_three();
    const auto allocations = counter.count();
    if (simulated()) CHECK(driver().calls() - calls <= 2 * 300);
    CHECK(allocations == 0);
    CHECK(worked);
    must(other.sync());
    CHECK(read(y) == std::vector{204.0F, 102.0F});
  }
}
