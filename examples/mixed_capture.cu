// Captures a cuBLAS call, a <<<>>> launch and a library's kernel into one graph, then changes an
// argument of the <<<>>> launch. It computes y = (Ax + bias) * 2.
//
//     mixed_capture mixed_capture_kernels.fatbin
#include <cublas_v2.h>

#include <algorithm>
#include <iostream>
#include <memory>
#include <safecu/safecu.hpp>

namespace cu = safecu;

__global__ void add_bias(float* values, float bias) { values[threadIdx.x] += bias; }

namespace {

constexpr int n = 64;

cu::Result<bool> run(const char* path) {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));
  const auto library = SAFECU_TRY(cu::Library::load_file(device, path));
  const auto scale = SAFECU_TRY(library.kernel("scale_values"));
  const auto a = SAFECU_TRY(cu::Buffer<float>::allocate(stream, n * n));
  const auto x = SAFECU_TRY(cu::Buffer<float>::allocate(stream, n));
  const auto y = SAFECU_TRY(cu::Buffer<float>::allocate(stream, n));
  SAFECU_TRY(a.fill(stream, 0.5F));
  SAFECU_TRY(x.fill(stream, 3.0F));

  SAFECU_TRY(device.set_current());  // For cuBLAS and the runtime; safecu does not need it.
  cublasHandle_t handle = nullptr;
  SAFECU_TRY(cu::check(cublasCreate(&handle), "cublasCreate"));
  const std::shared_ptr<cublasContext> blas(handle, cublasDestroy);
  SAFECU_TRY(cu::check(cublasSetStream(handle, stream.native_handle()), "cublasSetStream"));
  // Without a workspace, cuBLAS may add allocate and free nodes.
  const auto workspace = SAFECU_TRY(cu::Buffer<float>::allocate(stream, 1 << 20));
  SAFECU_TRY(cu::check(cublasSetWorkspace(handle, workspace.data(), workspace.size_bytes()),
                       "cublasSetWorkspace"));

  const float one = 1;
  const float zero = 0;
  auto capture = SAFECU_TRY(cu::GraphCapture::begin(stream));
  SAFECU_TRY(cu::check(
      cublasSgemv(handle, CUBLAS_OP_N, n, n, &one, a.data(), n, x.data(), 1, &zero, y.data(), 1),
      "cublasSgemv"));
  add_bias<<<1, n, 0, stream.native_handle()>>>(y.data(), 1.0F);
  SAFECU_TRY(stream.keep_alive(blas));  // The buffers are found in the nodes' arguments.
  SAFECU_TRY(scale.launch(stream, {.block = n}, y, n, 2.0F));
  const auto graph = SAFECU_TRY(capture.end());

  auto executable = SAFECU_TRY(graph.instantiate());
  SAFECU_TRY(executable.launch(stream));
  const auto first = SAFECU_TRY(y.to_vector(stream));

  for (const cu::GraphNode node : SAFECU_TRY(graph.find_kernel_nodes("add_bias"))) {
    SAFECU_TRY(executable.set_arg(node, 1, 4.0F));
  }
  SAFECU_TRY(executable.launch(stream));
  const auto second = SAFECU_TRY(y.to_vector(stream));

  std::cout << "y is " << first[0] << " as captured, and " << second[0] << " with the new bias\n";
  return std::count(first.begin(), first.end(), (96.0F + 1) * 2) == n &&
         std::count(second.begin(), second.end(), (96.0F + 4) * 2) == n;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: mixed_capture mixed_capture_kernels.fatbin\n";
    return 2;
  }
  const auto right = run(argv[1]);
  if (!right) std::cerr << right.error().message() << '\n';
  return right.value_or(false) ? 0 : 1;
}
