// Loads a kernel, prints its attributes, and runs it as a graph whose node is then updated.
//
//     quick_start quick_start_kernels.fatbin
#include <algorithm>
#include <iostream>
#include <safecu/safecu.hpp>
#include <vector>

namespace cu = safecu;

namespace {

cu::Result<std::vector<float>> add_twice(const char* path, int n) {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));
  const auto library = SAFECU_TRY(cu::Library::load_file(device, path));
  const auto add = SAFECU_TRY(library.kernel("add_constant"));  // (float*, int, float)
  std::cout << to_string(SAFECU_TRY(add.info())) << '\n';       // Registers, shared memory, ...

  const auto values = SAFECU_TRY(cu::Buffer<float>::allocate(stream, n));
  SAFECU_TRY(values.fill(stream, 0.0F));

  auto graph = SAFECU_TRY(cu::Graph::create(device));
  const auto config = cu::LaunchConfig::for_elements(n);
  const auto node = SAFECU_TRY(add.add_to_graph(graph, {}, config, values, n, 1.0F));
  auto executable = SAFECU_TRY(graph.instantiate());  // Keeps the code and the buffer alive.

  SAFECU_TRY(executable.launch(stream));
  SAFECU_TRY(executable.set_arg(node, 2, 41.0F));  // 41.0, a double, would be an error.
  SAFECU_TRY(executable.launch(stream));
  return values.to_vector(stream);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: quick_start quick_start_kernels.fatbin\n";
    return 2;
  }
  constexpr int n = 1000;
  const auto values = add_twice(argv[1], n);
  if (!values) {
    std::cerr << values.error().message() << '\n';
    return 1;
  }
  const auto right = std::ranges::count(*values, 42.0F);
  std::cout << right << " of " << n << " values are 1 + 41\n";
  return right == n ? 0 : 1;
}
