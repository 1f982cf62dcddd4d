// safecu beside the CUDA runtime, cuBLAS and NCCL, none of which runs on the test driver.
#include <bit>
#include <memory>
#include <safecu/library/runtime.hpp>
#include <thread>

#include "graph/rig.hpp"
#include "interop/kernels.hpp"

#ifdef SAFECU_TEST_CUBLAS
#include <cublas_v2.h>
#endif
#ifdef SAFECU_TEST_NCCL
#include <nccl.h>
#endif

namespace graph_test {
namespace {

struct InteropRig : Rig {
  Buffer<float> floats(float value) const {
    auto buffer = must(Buffer<float>::allocate(stream, 256));
    must(buffer.fill(stream, value));
    return buffer;
  }

  /// Ends the capture with a copy of one float to `state`.
  void end_with(GraphCapture& capture, const Buffer<float>& result) {
    must(state.copy_from(stream, must(must(result.slice(255, 1)).as<unsigned>())));
    graph = must(capture.end());
  }

  /// Gives the kernel node of that name `to` wherever its arguments, whose types only their own
  /// library knows, hold the address of `from`.
  void check_redirect(std::string_view name, const Buffer<float>& from, const Buffer<float>& to,
                      float before, float after) {
    INFO(must(graph.to_dot()));
    const Nodes found = must(graph.find_kernel_nodes(name));
    REQUIRE(found.size() == 1);
    const KernelNodeInfo info = must(graph.kernel_node(found[0]));
    const CUdeviceptr old = from.native_handle();
    const auto redirect = [&](UpdatableGraph& in) -> Result<void> {
      for (std::size_t index = 0; index < info.arguments.size(); ++index) {
        const auto& bytes = info.arguments[index];
        for (std::size_t offset = 0; offset + sizeof old <= bytes.size(); offset += sizeof old) {
          if (std::memcmp(&bytes[offset], &old, sizeof old) != 0) continue;
          SAFECU_TRY(in.set_arg_at(found[0], index, offset, to));
        }
      }
      return {};
    };
    check_update(redirect, std::bit_cast<unsigned>(before), std::bit_cast<unsigned>(after));
  }

  test::RawContext context;
};

void not_a_kernel(unsigned* /*state*/) {}

}  // namespace

TEST_SUITE_BEGIN("interop");

TEST_CASE_FIXTURE(InteropRig, "<<<>>> launches in our capture are found by name and updated") {
  const auto eight = word(8);
  for (const auto mode : {CaptureMode::global, CaptureMode::this_thread, CaptureMode::relaxed}) {
    auto capture = must(GraphCapture::begin(stream, mode));
    must(step.launch(stream, one, state, 1U));
    for (int i = 0; i < 40; ++i) {  // Enough for a patch.
      REQUIRE(interop::launch_compiled_step(stream.native_handle(), state.data(), 0) == 0);
    }
    const auto last = must(capture.last_node());
    graph = must(capture.end());

    const Nodes nodes = must(graph.find_kernel_nodes("interop::compiled_step"));
    REQUIRE(nodes.size() == 40);
    CHECK(must(must(graph.kernel_node(last)).argument<CUdeviceptr>(0)) == state.native_handle());
    CHECK(fails_with(graph.set_arg(last, 1, 2.0F), Errc::argument_mismatch));
    Words before(41, 0);
    Words after(41, 2);
    before[0] = after[0] = 1;
    check_update(
        [&](UpdatableGraph& in) -> Result<void> {
          for (const GraphNode node : nodes) SAFECU_TRY(in.set_arg(node, 1, 2U));
          return {};
        },
        steps(before), steps(after));
    before = after;
    after.back() = 8;
    check_update(
        [&](UpdatableGraph& in) {
          return step_buffer.set_graph_node_params(in, last, one, state, eight);
        },
        steps(before), steps(after));
  }
}

TEST_CASE_FIXTURE(InteropRig, "the runtime's fills and copies in our capture hold their buffers") {
  auto filled = word(0);
  const unsigned* const source = filled.data();
  auto capture = must(GraphCapture::begin(stream));
  must(check(cudaMemsetAsync(filled.data(), 1, 4, stream.native_handle()), "a fill"));
  must(check(
      cudaMemcpyAsync(state.data(), source, 4, cudaMemcpyDeviceToDevice, stream.native_handle()),
      "a copy"));
  drop(filled);
  graph = must(capture.end());
  CHECK(run(graph) == 0x01010101);
  must(graph.remove_node(must(graph.nodes()).at(0)));
  must(collect());
  CHECK(succeeds(allocation_info(source)));
}

TEST_CASE_FIXTURE(InteropRig, "our launches outlive their handles in a capture of the runtime's") {
  cudaStream_t theirs = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&theirs, cudaStreamNonBlocking) == cudaSuccess);
  const std::size_t before = buffers();
  auto input = word(2);
  REQUIRE(cudaStreamBeginCapture(theirs, cudaStreamCaptureModeGlobal) == cudaSuccess);
  CHECK(interop::launch_compiled_step(theirs, state.data(), 1) == cudaSuccess);
  must(step_buffer.launch(must(unsafe::borrow_stream(device, theirs)), one, state, input));
  drop(input);
  drop(library);
  must(collect());
  cudaGraph_t captured = nullptr;
  REQUIRE(cudaStreamEndCapture(theirs, &captured) == cudaSuccess);

  cudaGraphExec_t executable = nullptr;
  REQUIRE(cudaGraphInstantiateWithFlags(&executable, captured, 0) == cudaSuccess);
  CHECK(cudaGraphDestroy(captured) == cudaSuccess);
  CHECK(buffers() == before + 1);
  for (int i = 0; i < 2; ++i) CHECK(cudaGraphLaunch(executable, theirs) == cudaSuccess);
  CHECK(cudaStreamSynchronize(theirs) == cudaSuccess);
  CHECK(take() == steps({1, 2, 1, 2}));
  CHECK(cudaGraphExecDestroy(executable) == cudaSuccess);
  CHECK(eventually([&] { return buffers() == before; }));
  CHECK(cudaStreamDestroy(theirs) == cudaSuccess);
}

TEST_CASE_FIXTURE(Rig, "kernel_for takes a __global__ function, and names any other as a mistake") {
  const auto kernel = must(kernel_for(device, interop::compiled_step));
  must(kernel.launch(stream, one, state, 1U));
  CHECK(take() == 1);
  CHECK(fails_with(kernel_for(device, not_a_kernel), Errc::not_found, "not a __global__ function"));
  CHECK(fails_with(kernel_for(device, static_cast<void (*)()>(nullptr)), Errc::not_found, "null"));
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE_FIXTURE(Rig,
                  "a __global__ function becomes a typed kernel, on a thread with no context") {
  std::thread([&] {
    const Kernel<void(unsigned*, unsigned)> kernel =
        must(unsafe::runtime_kernel(device, interop::compiled_step));
    CHECK(test::current_context() == nullptr);
    CHECK(test::contains(must(kernel.name()), {"compiled_step"}));
    CHECK(must(kernel.param_info(1)) == KernelParamInfo{8, 4});
    must(kernel.launch(stream, one, state, 1U));
    CHECK(take() == 1);
    const auto node = must(kernel.add_to_graph(graph, {}, one, state, 2U));
    check_update([&](UpdatableGraph& in) { return in.set_arg(node, 1, 3U); }, 2, 3);

    const test::RawContext context;
    cudaFuncAttributes theirs{};
    CHECK(cudaFuncGetAttributes(&theirs, reinterpret_cast<const void*>(interop::compiled_step)) ==
          cudaSuccess);
    CHECK(must(kernel.attributes().num_regs()) == theirs.numRegs);
    CHECK(fails_with(unsafe::runtime_kernel(device, not_a_kernel), Errc::not_found));
    CHECK(cudaGetLastError() == cudaSuccess);
  }).join();
}

#ifdef SAFECU_TEST_CUBLAS
TEST_CASE_FIXTURE(InteropRig, "a cuBLAS call in our capture is found by name and updated") {
  cublasHandle_t handle = nullptr;
  REQUIRE(cublasCreate(&handle) == CUBLAS_STATUS_SUCCESS);
  const std::shared_ptr<cublasContext> blas(handle, cublasDestroy);
  REQUIRE(cublasSetStream(handle, stream.native_handle()) == CUBLAS_STATUS_SUCCESS);
  const auto x = floats(2);
  const auto y = floats(0);
  const auto replacement = floats(5);

  const float alpha = 3;
  auto capture = must(GraphCapture::begin(stream));
  must(y.fill(stream, 1));
  CHECK(cublasSaxpy(handle, 256, &alpha, x.data(), 1, y.data(), 1) == CUBLAS_STATUS_SUCCESS);
  end_with(capture, y);
  check_redirect("axpy", x, replacement, 7, 16);
}

TEST_CASE_FIXTURE(InteropRig, "a cuBLAS operand that is dropped before the capture ends is held") {
  cublasHandle_t handle = nullptr;
  must(check(cublasCreate(&handle), "cublasCreate"));
  const std::shared_ptr<cublasContext> blas(handle, cublasDestroy);
  must(check(cublasSetStream(handle, stream.native_handle()), "cublasSetStream"));
  auto x = floats(2);
  const auto y = floats(0);
  const float* const operand = x.data();
  const float alpha = 3;
  const auto axpy = [&](CUstream /*on*/, const float* from, float* to) {
    return cublasSaxpy(handle, 256, &alpha, from, 1, to, 1);
  };

  auto capture = must(GraphCapture::begin(stream));
  must(y.fill(stream, 1));
  SUBCASE("through enqueue") { must(stream.enqueue(axpy, x.as_const(), y)); }
  SUBCASE("unannounced") { must(check(axpy(nullptr, operand, y.data()), "cublasSaxpy")); }
  drop(x);
  end_with(capture, y);
  CHECK(floats(666).data() != operand);
  CHECK(must(graph.races()).empty());
  CHECK(run(graph) == std::bit_cast<unsigned>(7.0F));
  drop(graph);
  CHECK(eventually([&] { return !allocation_info(operand); }));
}
#endif

#ifdef SAFECU_TEST_NCCL
TEST_CASE_FIXTURE(InteropRig, "an NCCL collective in our capture is found by name and updated") {
  ncclComm_t ranks = nullptr;
  const int ordinal = device.ordinal();
  REQUIRE(ncclCommInitAll(&ranks, 1, &ordinal) == ncclSuccess);
  // A plain sum over one rank would be a copy node.
  float factor = 3;
  ncclRedOp_t scaled_sum{};
  REQUIRE(ncclRedOpCreatePreMulSum(&scaled_sum, &factor, ncclFloat, ncclScalarHostImmediate,
                                   ranks) == ncclSuccess);
  const auto sent = floats(2);
  const auto received = floats(0);
  const auto replacement = floats(5);

  auto capture = must(GraphCapture::begin(stream));
  CHECK(ncclAllReduce(sent.data(), received.data(), 256, ncclFloat, scaled_sum, ranks,
                      stream.native_handle()) == ncclSuccess);
  end_with(capture, received);
  check_redirect("Reduce", sent, replacement, 6, 15);

  drop(graph);  // NCCL waits for the graphs that it was captured into.
  must(collect());
  CHECK(ncclRedOpDestroy(scaled_sum, ranks) == ncclSuccess);
  CHECK(ncclCommDestroy(ranks) == ncclSuccess);
}

TEST_CASE_FIXTURE(InteropRig,
                  "an NCCL collective is replayed, and the replay does not hold its ranks") {
  ncclComm_t ranks = nullptr;
  const int ordinal = device.ordinal();
  REQUIRE(ncclCommInitAll(&ranks, 1, &ordinal) == ncclSuccess);
  float factor = 2;
  ncclRedOp_t scaled_sum{};
  REQUIRE(ncclRedOpCreatePreMulSum(&scaled_sum, &factor, ncclFloat, ncclScalarHostImmediate,
                                   ranks) == ncclSuccess);
  const auto values = floats(1);
  Replay replay = must(Replay::create(device));
  for (int turn = 0; turn < 6; ++turn) {
    must(replay.run(stream, [&]() -> Result<void> {
      const auto reduce = [&](CUstream on, const float* in, float* out, ncclRedOp_t how) {
        return ncclAllReduce(in, out, 256, ncclFloat, how, ranks, on);
      };
      const auto doubled = floats(0);
      SAFECU_TRY(stream.enqueue(reduce, values.as_const(), doubled, scaled_sum));
      return stream.enqueue(reduce, doubled.as_const(), values, ncclSum);
    }));
  }
  CHECK(must(values.to_vector(stream)).back() == 64);
  INFO(must(replay.statistics()).reason);
  CHECK(must(replay.statistics()).replayed_steps >= 4);
  CHECK(ncclRedOpDestroy(scaled_sum, ranks) == ncclSuccess);
  CHECK(ncclCommDestroy(ranks) == ncclSuccess);
}
#endif

TEST_CASE_FIXTURE(InteropRig, "kernels of the program are replayed, through safecu and <<<>>>") {
  const auto compiled = must(unsafe::runtime_kernel(device, interop::compiled_step));
  Replay replay = must(Replay::create(device));
  must(state.fill(stream, 0));
  const CUstream native = stream.native_handle();
  unsigned expected = 0;
  for (unsigned turn = 0; turn < 20; ++turn) {
    must(replay.run(stream, [&] {
      for (unsigned i = 0; i < 100; ++i) {
        must(compiled.launch(stream, {}, state, turn));
        CHECK(interop::launch_compiled_step(native, state.data(), turn + i) == cudaSuccess);
        expected = kernels::step(kernels::step(expected, turn), turn + i);
      }
    }));
  }
  CHECK(must(state.to_vector(stream))[0] == expected);
  CHECK(must(replay.statistics()).replayed_steps == 19);
  CHECK(must(replay.statistics()).instantiations == 2);  // The second takes patches.
}

TEST_SUITE_END();
}  // namespace graph_test
