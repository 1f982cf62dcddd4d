// Loading, lookups, lifetimes, variables, and code that others loaded.
#include <malloc.h>

#include <algorithm>
#include <optional>

#include "library/image_samples.hpp"
#include "support/fixture.hpp"
#include "support/latch.hpp"

namespace {

using namespace safecu;
using namespace test;
using kernels::step;

CUlibrary load_natively(std::string_view file) {
  CUlibrary library = nullptr;
  must(raw().LibraryLoadFromFile(&library, kernel_path(file).c_str(), nullptr, nullptr, 0, nullptr,
                                 nullptr, 0));
  return library;
}

/// What one launch of a step_scalar kernel makes of a state of 2.
Result<unsigned> run_step(const Rig& rig, const LibraryKernel& scalar, unsigned value) {
  const auto state = rig.buffer<unsigned>({2});
  SAFECU_TRY(scalar.launch(rig.stream, one_thread, state, value));
  return rig.first(state);
}

std::int64_t loaded_libraries() { return simulated() ? driver().live(Object::library) : 0; }

}  // namespace

TEST_SUITE("library") {
  TEST_CASE_FIXTURE(Rig, "a cubin, PTX or fatbin runs from a file and from memory") {
    for (const std::string file : {"basic.fatbin", "basic.ptx", "basic.cubin"}) {
      if (file == "basic.cubin" && device.compute_capability() != ComputeCapability{9, 0}) continue;
      CAPTURE(file);
      const auto from_file = load(file);
      auto image = kernel_bytes(file);
      const auto from_memory = must(Library::load_data(device, image));
      std::ranges::fill(image, std::byte{0xff});
      CHECK(must(run_step(*this, must(from_file.kernel("step_scalar")), 3)) == step(2, 3));
      CHECK(must(run_step(*this, must(from_memory.kernel("step_scalar")), 4)) == step(2, 4));
    }
  }

  TEST_CASE_FIXTURE(Rig, "a missing file or a bad image fails at load") {
    CHECK(fails_with(Library::load_file(device, kernel_path("absent.ptx")), Errc::not_found,
                     "absent.ptx"));
    const auto folder = Library::load_file(device, kernel_path(""));
    REQUIRE_FALSE(folder);
    CHECK(contains(folder.error().message(), {"folder"}));
    CHECK(fails_with(Library::load_data(device, {}), Errc::invalid_image, "empty"));
    for (const char* file : {"basic.cubin", "basic.fatbin"}) {
      const auto image = kernel_bytes(file);
      CHECK(fails_with(Library::load_data(device, std::span(image).first(image.size() / 2)),
                       Errc::invalid_image));
    }
    warm_up();
  }

  TEST_CASE_FIXTURE(Rig, "PTX that does not compile fails at load with the compiler's log") {
    GPU_ONLY();
    CHECK(fails_with(Library::load_data(device, bytes_of(R"(.version 8.0
.target sm_80
.address_size 64
.visible .entry broken() { no_such_instruction; ret; }
)")),
                     Errc::invalid_image, "no_such_instruction"));
  }

  TEST_CASE_FIXTURE(Rig, "PTX that is newer than the driver fails at load with its version") {
    CHECK(fails_with(Library::load_data(device, bytes_of(R"(.version 99.9
.target sm_80
.address_size 64
.visible .entry future() { ret; }
)")),
                     Errc::invalid_image, "99.9"));
  }

  TEST_CASE_FIXTURE(Rig, "options for the PTX compiler are taken, or refused with their range") {
    const auto library = load(
        "basic.ptx",
        {.max_register_count = 32, .optimization_level = 1, .lineinfo = true, .verbose = true});
    CHECK(must(run_step(*this, must(library.kernel("step_scalar")), 1)) == step(2, 1));
    CHECK(must(basic.jit_log()).empty());
    const std::string path = kernel_path("basic.ptx");
    CHECK(fails_with(Library::load_file(device, path, {.optimization_level = 5}),
                     Errc::out_of_range, "5", "4"));
    CHECK(fails_with(Library::load_file(device, path, {.max_register_count = -1}),
                     Errc::out_of_range, "-1"));
  }

  TEST_CASE("options for the PTX compiler change its output and its log") {
    GPU_ONLY();
    const auto scenario = [] {
      const Rig rig;
      const auto registers = [](const Library& library) {
        return must(must(library.kernel("echo_aligned")).attributes().num_regs());
      };
      const auto verbose = rig.load("basic.ptx", {.verbose = true});
      CHECK(contains(must(verbose.jit_log()), {"echo_aligned", "registers"}));
      CHECK(registers(rig.load("basic.ptx", {.max_register_count = 24})) <= 24);
      CHECK(registers(rig.load("basic.ptx", {.optimization_level = 0})) != registers(verbose));
    };
    CHECK(run_child(scenario, {"CUDA_CACHE_DISABLE=1"}).passed());
  }

  TEST_CASE_FIXTURE(Rig, "kernels are listed by name, and found by any of their names") {
    const auto library = load("names.fatbin", {.symbol_mapping = {{"mine", "_Z10overloadedPii"}}});
    std::vector<std::string> names;
    for (const auto& each : must(library.kernels())) names.push_back(must(each.name()));
    CHECK(names.size() == 6);
    CHECK(std::ranges::is_sorted(names));
    for (const auto& name : names) CHECK(must(must(library.kernel(name)).name()) == name);

    CHECK(must(must(library.kernel("ns::scale<float>")).name()) == "_ZN2ns5scaleIfEEvPT_S1_i");
    CHECK(must(must(library.kernel("mine")).name()) == "_Z10overloadedPii");
    CHECK(fails_with(library.kernel("overloaded"), Errc::ambiguous, "int", "float"));
    CHECK(fails_with(basic.kernel("axpi"), Errc::not_found, "axpi", "axpy"));
    CHECK(fails_with(basic.kernel(std::string_view("axpy\0x", 6)), Errc::not_found));
  }

  TEST_CASE_FIXTURE(Rig, "a listed kernel runs, and listing loads none") {
    const std::uint64_t loads = simulated() ? driver().calls("cuKernelGetFunction") : 0;
    const auto all = must(basic.kernels());
    if (simulated()) CHECK(driver().calls("cuKernelGetFunction") == loads);
    const auto scalar =
        std::ranges::find(all, "step_scalar", [](const auto& each) { return must(each.name()); });
    REQUIRE(scalar != all.end());
    CHECK(must(run_step(*this, *scalar, 5)) == step(2, 5));
  }

  TEST_CASE_FIXTURE(Rig, "function gives the kernel in the current context or the given one") {
    const auto owner = must(basic.kernel<>("axpy"));
    const auto natively = [&] {
      CUfunction function = nullptr;
      must(raw().KernelGetFunction(&function, owner.native_handle()));
      return function;
    };
    const CUfunction primary = must(owner.function());
    CHECK(must(owner.function(0)) == primary);
    {
      const RawContext context;
      CHECK(natively() == primary);
    }
    for (int round = 0; round < 2; ++round) {
      const RawContext foreign(0, RawContext::created);
      CHECK(must(owner.function()) == natively());
      CHECK(must(owner.function()) != primary);
      CHECK(must(owner.function(device)) == primary);
    }
  }

  TEST_CASE_FIXTURE(Rig, "a library runs on any device that it has code for") {
    SIMULATED_ONLY();
    const Rig other(open_device(1));
    CHECK(must(run_step(other, kernel("step_scalar"), 6)) == step(2, 6));

    const auto library = load("basic.cubin");
    const auto scalar = must(library.kernel("step_scalar"));
    CHECK(fails_with(scalar.function(other.device), Errc::not_found, "step_scalar", "device 1"));
    CHECK(fails_with(run_step(other, scalar, 1), Errc::invalid_image, "step_scalar", "device 1"));
    CHECK_FALSE(scalar.attributes().num_regs(1));
    CHECK(must(run_step(*this, scalar, 7)) == step(2, 7));
    CHECK(fails_with(Library::load_file(other.device, kernel_path("basic.cubin")),
                     Errc::invalid_image, "basic.cubin", "sm_90", "sm_80"));
  }

  TEST_CASE_FIXTURE(Rig, "every call through a view expires with the last owner, at once") {
    const auto scalar = kernel("step_scalar");
    const auto occupancy = scalar.occupancy();
    const auto state = zeros();
    warm_up();
    const std::int64_t loaded = loaded_libraries();
    Latch latch(stream.native_handle());
    must(scalar.launch(stream, one_thread, state, 8U));
    drop(basic);

    CHECK(fails_with(scalar.launch(stream, one_thread, state, 1U), Errc::expired, "step_scalar"));
    CHECK(fails_with(scalar.name(), Errc::expired));
    CHECK(fails_with(scalar.function(), Errc::expired));
    CHECK(fails_with(scalar.params(), Errc::expired));
    CHECK(fails_with(scalar.info(), Errc::expired));
    CHECK(fails_with(scalar.to_owned(), Errc::expired));
    CHECK(fails_with(scalar.set_cache_config(FunctionCache::prefer_l1), Errc::expired));
    CHECK(fails_with(scalar.set_attribute(FunctionAttribute::max_dynamic_shared_size_bytes, 0),
                     Errc::expired));
    CHECK(fails_with(stream.keep_alive(scalar), Errc::expired));
    CHECK(fails_with(occupancy.max_active_blocks_per_multiprocessor(32), Errc::expired));
    CHECK(fails_with(occupancy.max_potential_block_size(), Errc::expired));
    CHECK(fails_with(occupancy.available_dynamic_shared_memory_per_block(1, 32), Errc::expired));
    CHECK(fails_with(occupancy.max_potential_cluster_size({}), Errc::expired));
    CHECK(fails_with(occupancy.max_active_clusters({.cluster = 2}), Errc::expired));
    CHECK(loaded_libraries() == loaded);

    latch.open();
    CHECK(first(state) == 8);
    if (simulated()) CHECK(loaded_libraries() == loaded - 1);
  }

  TEST_CASE_FIXTURE(Rig, "an owning kernel keeps its library, and so its views, alive") {
    const auto view = kernel("step_scalar");
    std::optional typed(must(basic.kernel<void()>("no_parameters")));
    std::optional untyped(must(view.to_owned()));
    auto copy = untyped;
    drop(basic);
    untyped.reset();
    must(collect());
    CHECK(must(run_step(*this, view, 1)) == step(2, 1));
    copy.reset();
    CHECK(must(run_step(*this, view, 2)) == step(2, 2));
    typed.reset();
    CHECK(fails_with(view.name(), Errc::expired));
  }

  TEST_CASE_FIXTURE(Rig, "views follow a library that moves, and the source gives a status") {
    const auto view = kernel("step_scalar");
    Library moved = std::move(basic);
    CHECK(must(run_step(*this, view, 1)) == step(2, 1));
    drop(moved);
    CHECK(moved.native_handle() == nullptr);
    CHECK(fails_with(moved.kernel("axpy"), Errc::expired, "moved"));
    CHECK(fails_with(moved.kernel<>("axpy"), Errc::expired));
    CHECK(fails_with(moved.kernels(), Errc::expired));
    CHECK(fails_with(moved.global("counter"), Errc::expired));
    CHECK(fails_with(moved.managed("managed_value"), Errc::expired));
    CHECK(fails_with(moved.jit_log(), Errc::expired));
    CHECK(fails_with(stream.keep_alive(moved), Errc::expired));
  }

  TEST_CASE_FIXTURE(Rig, "host and free memory stay flat over a thousand libraries") {
    const auto image = kernel_bytes("names.fatbin");
    const auto total = zeros<float>();
    const auto cycle = [&](int rounds) {
      std::size_t most_pending = 0;
      for (int round = 0; round < rounds; ++round) {
        const auto library = must(Library::load_data(device, image));
        must(must(library.kernel("add_value")).launch(stream, one_thread, 1, 1.0F, total, total));
        most_pending = std::max(most_pending, pending_drops());
      }
      CHECK(most_pending <= 16);
      must(collect());
      return std::pair(mallinfo2().uordblks, must(device.memory_info()).free_bytes);
    };
    const std::int64_t loaded = loaded_libraries();
    const auto [host_before, free_before] = cycle(50);
    const auto [host_after, free_after] = cycle(1000);
    // A leaked library would cost more than its image, each time.
    CHECK(host_after <= host_before + 1000 * image.size() / 8);
    CHECK(free_after + 2 * mib >= free_before);
    CHECK(loaded_libraries() == loaded);
    CHECK(first(total) == 1050.0F);
  }

  TEST_CASE_FIXTURE(Rig, "globals, constants and managed variables are shared with kernels") {
    std::string file = "variables.fatbin";
    SUBCASE("in a fatbin") {}
    SUBCASE("in PTX") { file = "variables.ptx"; }
    const auto library = load(file);
    const auto coefficients = must(library.global<int>("coefficients"));
    const auto counter = must(library.global<int>("counter", device));
    const auto managed = must(library.managed<int>("managed_value"));
    CHECK(read(coefficients) == std::vector{1, 2, 3, 4});
    CHECK(read(counter) == std::vector{7});
    CHECK(read(managed) == std::vector{11});

    must(coefficients.copy_from(stream, std::vector{10, 20, 30, 40}));
    must(counter.fill(stream, 50));
    must(managed.fill(stream, 60));
    const auto out = zeros<int>(3);
    must(must(library.kernel("use_variables")).launch(stream, one_thread, out));
    CHECK(read(out) == std::vector{100, 50, 60});
    CHECK(first(counter) == 51);
    CHECK(first(managed) == 61);

    CHECK(must(library.global("coefficients")).size() == 16);
    CHECK(fails_with(library.global<double>("counter"), Errc::invalid_argument));
    CHECK(fails_with(library.global("absent"), Errc::not_found, "absent"));
    CHECK(fails_with(library.managed("absent"), Errc::not_found, "absent"));
    CHECK(fails_with(library.global("counter", 44), Errc::out_of_range, "44"));
  }

  TEST_CASE_FIXTURE(Rig, "a variable keeps the code loaded, but not the library's views") {
    auto library = load("variables.fatbin", {.symbol_mapping = {{"alias", "counter"}}});
    const auto view = must(library.kernel("use_variables"));
    const auto counter = must(library.global<unsigned>("alias"));
    drop(library);
    must(collect());
    CHECK(fails_with(view.name(), Errc::expired));
    must(kernel("step_scalar").launch(stream, one_thread, counter, 1U));
    CHECK(first(counter) == step(7, 1));
  }

  TEST_CASE_FIXTURE(Rig, "each device has its own globals, and all share a managed variable") {
    NEEDS_TWO_DEVICES();
    const auto library = load("variables.fatbin");
    const auto far = must(library.global<int>("counter", 1));
    const Rig other(open_device(1));
    must(must(library.kernel("use_variables"))
             .launch(other.stream, one_thread, other.zeros<int>(3)));
    CHECK(other.first(far) == 8);
    CHECK(first(must(library.global<int>("counter"))) == 7);
    CHECK(first(must(library.managed<int>("managed_value"))) == 12);
  }

  TEST_CASE_FIXTURE(Rig, "borrowed code is checked and run, and released after its work") {
    const RawContext context;
    const CUlibrary native = load_natively("basic.fatbin");
    CUkernel handle = nullptr;
    CUfunction function = nullptr;
    must(raw().LibraryGetKernel(&handle, native, "step_scalar"));
    must(raw().KernelGetFunction(&function, handle));
    Watch watch;
    std::optional<Kernel<>> owner;
    bool is_function = false;
    SUBCASE("a library") {
      const auto library = must(unsafe::borrow_library(device, native, watch.token()));
      CHECK(library.native_handle() == native);
      CHECK(must(library.kernels()).size() == must(basic.kernels()).size());
      owner = must(library.kernel<>("step_scalar"));
    }
    SUBCASE("a kernel") { owner = must(unsafe::borrow_kernel(device, handle, watch.token())); }
    SUBCASE("a function") {
      owner = must(unsafe::borrow_function(device, function, watch.token()));
      is_function = true;
    }
    if (!owner) return;
    const LibraryKernel scalar = *owner;
    CHECK(must(scalar.name()) == "step_scalar");
    CHECK(must(scalar.function()) == function);
    CHECK(must(scalar.params()) == must(kernel("step_scalar").params()));
    CHECK(must(scalar.attributes().num_regs()) ==
          must(kernel("step_scalar").attributes().num_regs()));
    CHECK(succeeds(scalar.to_owned<void(unsigned*, unsigned)>()));
    CHECK(fails_with(scalar.launch(stream, one_thread, nullptr), Errc::argument_mismatch));
    CHECK(must(run_step(*this, scalar, 3)) == step(2, 3));

    constexpr auto carveout = CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
    must(scalar.set_attribute(FunctionAttribute::preferred_shared_memory_carveout, 25));
    CHECK(must(scalar.attributes().preferred_shared_memory_carveout()) == 25);
    must(is_function ? raw().FuncSetAttribute(function, carveout, 50)
                     : raw().KernelSetAttribute(carveout, 50, handle, 0));
    CHECK(must(scalar.attributes().preferred_shared_memory_carveout()) == 50);
    CHECK(owner->native_handle() == (is_function ? nullptr : handle));

    const auto state = zeros();
    Latch latch(stream.native_handle());
    must(scalar.launch(stream, one_thread, state, 9U));
    owner.reset();
    must(Event::create(device));
    CHECK(watch.alive());
    latch.open();
    must(collect());
    CHECK_FALSE(watch.alive());
    CHECK(first(state) == 9);
    must(raw().LibraryUnload(native));
  }

  TEST_CASE_FIXTURE(Rig, "a borrowed function runs in its own context only") {
    NEEDS_TWO_DEVICES();
    const auto scalar =
        must(unsafe::borrow_function(device, must(kernel("step_scalar").function())));
    const Rig other(open_device(1));
    CHECK(fails_with(run_step(other, scalar, 1), Errc::not_found, "step_scalar"));
    CHECK(fails_with(scalar.function(1), Errc::not_found));
    CHECK(fails_with(scalar.attributes().num_regs(1), Errc::not_found));
  }

  TEST_CASE_FIXTURE(Rig, "a runtime that finds the driver too old is told in words") {
    const auto insufficient_driver = [](CUkernel*, const void*) { return 35; };
    CHECK(fails_with(detail::find_runtime_kernel(device, &device, insufficient_driver),
                     Errc::not_supported, "driver is too old"));
  }

  TEST_CASE_FIXTURE(Rig, "an adopted library is unloaded, and null handles are refused") {
    const std::int64_t loaded = loaded_libraries();
    {
      const auto library = must(unsafe::adopt_library(device, load_natively("basic.fatbin")));
      CHECK(must(run_step(*this, must(library.kernel("step_scalar")), 1)) == step(2, 1));
    }
    must(collect());
    CHECK(loaded_libraries() == loaded);
    CHECK(fails_with(unsafe::adopt_library(device, nullptr), Errc::invalid_argument));
    CHECK(fails_with(unsafe::borrow_library(device, nullptr), Errc::invalid_argument));
    CHECK(fails_with(unsafe::borrow_kernel(device, nullptr), Errc::invalid_argument));
    CHECK(fails_with(unsafe::borrow_function(device, nullptr), Errc::invalid_argument));
  }

  TEST_CASE_FIXTURE(Rig, "threads may look up and first launch one library's kernels at once") {
    const auto total = zeros();
    on_threads(4, [&](int) {
      CHECK(must(run_step(*this, kernel("step_scalar"), 1)) == step(2, 1));
      for (const auto& each : must(basic.kernels())) CHECK(succeeds(each.info()));
      CHECK(succeeds(kernel("bounded").launch(stream, {.block = 8}, total)));
    });
    CHECK(first(total) == 32);
  }
}
