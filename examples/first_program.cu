#include <iostream>
#include <safecu/library/runtime.hpp>
#include <safecu/safecu.hpp>

namespace cu = safecu;

__global__ void add_constant(float* values, int n, float amount) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) values[i] += amount;
}

cu::Result<float> run(int n) {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));
  const auto add = SAFECU_TRY(cu::kernel_for(device, add_constant));
  const auto values = SAFECU_TRY(cu::Buffer<float>::allocate(stream, n));
  SAFECU_TRY(values.fill(stream, 0.0F));

  auto graph = SAFECU_TRY(cu::Graph::create(device));
  const auto config = cu::LaunchConfig::for_elements(n);
  const auto node = SAFECU_TRY(add.add_to_graph(graph, {}, config, values, n, 1.0F));
  auto executable = SAFECU_TRY(graph.instantiate());  // Keeps the buffer alive.

  SAFECU_TRY(executable.launch(stream));
  SAFECU_TRY(executable.set_arg(node, 2, 41.0F));  // 41.0, a double, would be an error.
  SAFECU_TRY(executable.launch(stream));
  return SAFECU_TRY(values.to_vector(stream)).back();
}

int main() {
  const auto sum = run(1000);
  if (!sum) {
    std::cerr << sum.error().message() << '\n';
    return 1;
  }
  std::cout << "1 + 41 = " << *sum << '\n';
  return *sum == 42 ? 0 : 1;
}
