// A layer as engines write it: a kernel that takes a struct of pointers gathers a vector from a
// table of blocks, and cuBLAS multiplies it by a matrix. All of those buffers are gone by the time
// that the graph runs, and nothing here keeps them alive by hand.
//
//     paged_layer paged_layer_kernels.fatbin
#include <cublas_v2.h>

#include <algorithm>
#include <iostream>
#include <memory>
#include <safecu/safecu.hpp>

#include "paged_layer.hpp"

namespace cu = safecu;

namespace {

constexpr int block_count = 4;
constexpr int block_size = 32;
constexpr int n = block_count * block_size;

/// Captures y = Ax, where A is all ones and block `i` of x holds `i`.
cu::Result<cu::Graph> capture_layer(const cu::Stream& stream, const cu::LibraryKernel& gather,
                                    cublasHandle_t blas, const cu::Buffer<float>& y) {
  std::vector<cu::Buffer<float>> blocks;
  std::vector<const float*> addresses;
  for (int i = 0; i < block_count; ++i) {
    blocks.push_back(SAFECU_TRY(cu::Buffer<float>::allocate(stream, block_size)));
    SAFECU_TRY(blocks.back().fill(stream, static_cast<float>(i)));
    addresses.push_back(blocks.back().data());
  }
  const auto table = SAFECU_TRY(cu::Buffer<const float*>::allocate(stream, block_count));
  SAFECU_TRY(table.copy_from(stream, addresses));
  const auto a = SAFECU_TRY(cu::Buffer<float>::allocate(stream, n * n));
  SAFECU_TRY(a.fill(stream, 1.0F));
  const auto workspace = SAFECU_TRY(cu::Buffer<char>::allocate(stream, 4 << 20));

  auto capture = SAFECU_TRY(cu::GraphCapture::begin(stream));
  const auto x = SAFECU_TRY(cu::Buffer<float>::allocate(stream, n));
  const GatherParams params{table.data(), x.data(), block_size};  // safecu finds these two.
  const cu::LaunchConfig config{.grid = block_count, .block = block_size};
  SAFECU_TRY(gather.launch(stream, config, cu::uses(params, blocks)));  // It cannot see the blocks.

  const auto multiply = [&](CUstream on, const float* matrix, const float* in, float* out,
                            char* scratch) -> cu::Result<void> {
    const float one = 1;
    const float zero = 0;
    SAFECU_TRY(cu::check(cublasSetStream(blas, on), "cublasSetStream"));
    SAFECU_TRY(
        cu::check(cublasSetWorkspace(blas, scratch, workspace.size()), "cublasSetWorkspace"));
    return cu::check(cublasSgemv(blas, CUBLAS_OP_N, n, n, &one, matrix, n, in, 1, &zero, out, 1),
                     "cublasSgemv");
  };
  SAFECU_TRY(stream.enqueue(multiply, a.as_const(), x.as_const(), y, workspace));
  return capture.end();
}

cu::Result<bool> run(const char* path) {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));
  const auto library = SAFECU_TRY(cu::Library::load_file(device, path));
  const auto gather = SAFECU_TRY(library.kernel("gather"));
  SAFECU_TRY(device.set_current());  // For cublasCreate and cublasDestroy.
  cublasHandle_t handle = nullptr;
  SAFECU_TRY(cu::check(cublasCreate(&handle), "cublasCreate"));
  const std::shared_ptr<cublasContext> blas(handle, cublasDestroy);

  const auto y = SAFECU_TRY(cu::Buffer<float>::allocate(stream, n));
  const auto graph = SAFECU_TRY(capture_layer(stream, gather, handle, y));
  auto executable = SAFECU_TRY(graph.instantiate());
  // These would take the memory of any buffer that had been freed.
  std::vector<cu::Buffer<float>> others;
  for (const int count : {n * n, n, block_size, block_size}) {
    others.push_back(SAFECU_TRY(cu::Buffer<float>::allocate(stream, count)));
    SAFECU_TRY(others.back().fill(stream, -1.0F));
  }
  SAFECU_TRY(executable.launch(stream));
  const auto values = SAFECU_TRY(y.to_vector(stream));

  std::cout << "y is " << values[0] << '\n';
  const bool has_no_race = SAFECU_TRY(graph.races()).empty();
  return has_no_race &&
         std::count(values.begin(), values.end(), (0 + 1 + 2 + 3) * 1.0F * block_size) == n;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: paged_layer paged_layer_kernels.fatbin\n";
    return 2;
  }
  const auto right = run(argv[1]);
  if (!right) std::cerr << right.error() << '\n';
  return right.value_or(false) ? 0 : 1;
}
