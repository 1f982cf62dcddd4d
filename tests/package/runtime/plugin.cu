// A shared object that makes a kernel of its own __global__ function.
#include <iostream>
#include <safecu/library/runtime.hpp>

namespace cu = safecu;

__global__ void add_constant(float* values, int /*n*/, float amount) { *values += amount; }

namespace {

void on_the_host(float* /*values*/) {}

template <class T>
bool is_not_found(const cu::Result<T>& result, std::string_view words) {
  std::cout << (result ? "a kernel" : result.error().message()) << '\n';
  return !result && result.error().code() == cu::Errc::not_found &&
         result.error().message().find(words) != std::string::npos;
}

}  // namespace

/// Returns whether each call answered as it should.
extern "C" bool make_kernels(bool safely) {
  const auto device = cu::unwrap(cu::Device::open(0));
  const cu::Kernel<void(float*, int, float)> kernel =
      cu::unwrap(safely ? cu::kernel_for(device, add_constant)
                        : cu::unsafe::runtime_kernel(device, add_constant));
  return cu::unwrap(kernel.name()).find("add_constant") != std::string::npos &&
         is_not_found(cu::kernel_for(device, on_the_host), "is not a __global__ function") &&
         is_not_found(cu::kernel_for(device, static_cast<void (*)()>(nullptr)), "is null") &&
         cudaGetLastError() == cudaSuccess;
}
