// Strict types: small floats, and spans.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "support/fixture.hpp"

using namespace safecu;
using namespace test;

namespace {

struct HostHalf {
  std::uint16_t bits;
};

/// Which of the kernels take a buffer of `T`, by every way to pass one: a 1 for each that does.
template <class T>
std::string takers(const Rig& rig, const Library& library) {
  const auto buffer = must(Buffer<T>::allocate(rig.stream, 4));
  std::string taken;
  for (const char* name :
       {"takes_floats", "takes_halves", "takes_bfloats", "takes_fp8", "takes_words"}) {
    const LibraryKernel kernel = must(library.kernel(name));
    const auto untyped = must(buffer.template as<HostHalf>());
    Graph graph = must(Graph::create(rig.device));
    const GraphNode node = must(kernel.add_to_graph(graph, {}, one_thread, untyped));
    auto executable = must(graph.instantiate());
    must(kernel.launch(rig.stream, one_thread, untyped));
    const Result<void> launched = kernel.launch(rig.stream, one_thread, buffer);
    CHECK((launched || launched.error().code() == Errc::argument_mismatch));
    CHECK(kernel.add_to_graph(graph, {}, one_thread, buffer).has_value() == launched.has_value());
    CHECK(executable.set_arg(node, 0, buffer).has_value() == launched.has_value());
    CHECK(executable.set_arg_at(node, 0, 0, buffer).has_value() == launched.has_value());
    CHECK(library.kernel<void(T*)>(name).has_value() == launched.has_value());
    taken += launched ? '1' : '0';
  }
  return taken;
}

void check_strictness(const Rig& rig, const Library& library) {
  CHECK(takers<float>(rig, library) == "10000");
  CHECK(takers<double>(rig, library) == "00000");
  CHECK(takers<__half>(rig, library) == "01001");
  CHECK(takers<__half2>(rig, library) == "01001");
  CHECK(takers<__nv_bfloat16>(rig, library) == "00101");
  CHECK(takers<__nv_fp8_e4m3>(rig, library) == "00011");
  CHECK(takers<__nv_fp8_e5m2>(rig, library) == "00001");
  CHECK(takers<std::uint16_t>(rig, library) == "01111");
  CHECK(takers<HostHalf>(rig, library) == "11111");
}

}  // namespace

TEST_SUITE("debug") {
  TEST_CASE_FIXTURE(Rig, "small floats pass for each other unless types are strict") {
    const Library lenient = load("structs.fatbin");
    CHECK(takers<__half>(*this, lenient) == "11111");
    CHECK(takers<float>(*this, lenient) == "11110");

    const Library strict = load("structs.fatbin", {.strict_types = true});
    check_strictness(*this, strict);
    CHECK(fails_with(
        must(strict.kernel("takes_floats")).launch(stream, one_thread, zeros<__half>()),
        Errc::argument_mismatch,
        "argument 0 is a pointer to __half, the kernel takes a read-only pointer to float"));
    const LibraryKernel by_value = must(strict.kernel("takes_half_value"));
    CHECK(succeeds(by_value.launch(stream, one_thread, __half())));
    CHECK(succeeds(by_value.launch(stream, one_thread, std::uint16_t{1})));
    CHECK(fails_with(by_value.launch(stream, one_thread, __nv_bfloat16()), Errc::argument_mismatch,
                     "a __nv_bfloat16, the kernel takes a __half"));
  }

  TEST_CASE("SAFECU_DEBUG=types makes every library strict") {
    const auto scenario = [] {
      const Rig rig;
      check_strictness(rig, rig.load("structs.fatbin"));
    };
    CHECK(run_child(scenario, {"SAFECU_DEBUG=types"}).passed());
  }

  TEST_CASE_FIXTURE(Rig, "strict types refuse a span of ordinary host memory, and no other") {
    std::vector<unsigned> host(4);
    const auto pinned = must(PinnedBuffer<unsigned>::allocate(device, 4));
    const Library lenient = load("structs.fatbin");
    CHECK(succeeds(must(lenient.kernel("takes_pair")).launch(stream, one_thread, std::span(host))));

    const Library strict = load("structs.fatbin", {.strict_types = true});
    const auto kernel = must(strict.kernel<void(std::span<unsigned>)>("takes_pair"));
    CHECK(succeeds(kernel.launch(stream, one_thread, pinned.span())));
    CHECK(succeeds(kernel.launch(stream, one_thread, std::span(host).first(0))));
    CHECK(fails_with(kernel.launch(stream, one_thread, std::span(host)), Errc::argument_mismatch,
                     "argument 0 is a std::span of ordinary host memory"));
    CHECK(fails_with(must(strict.kernel("takes_floats"))
                         .launch(stream, one_thread, std::span<unsigned, 4>(host)),
                     Errc::argument_mismatch, "ordinary host memory"));
    Graph graph = must(Graph::create(device));
    const GraphNode node = must(kernel.add_to_graph(graph, {}, one_thread, pinned.span()));
    const auto inner = must(graph.add_allocate<unsigned>({}, 1));
    CHECK(succeeds(
        kernel.add_to_graph(graph, {inner.node}, one_thread, std::span(inner.memory.data(), 1))));
    auto executable = must(graph.instantiate());
    CHECK(fails_with(executable.set_arg(node, 0, std::span(host)), Errc::argument_mismatch,
                     "host memory"));
  }
}
