// Urgent work on multiprocessors of its own, beside bulk work on the rest.
//
//     green_contexts green_contexts_kernels.fatbin
#include <iostream>
#include <safecu/safecu.hpp>

namespace cu = safecu;

namespace {

constexpr int n = 1024;

cu::Result<bool> run(const char* path) {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto library = SAFECU_TRY(cu::Library::load_file(device, path));
  const auto kernel = SAFECU_TRY(library.kernel("count_to"));
  const auto config = cu::LaunchConfig::for_elements(n);

  const auto parts = SAFECU_TRY(cu::GreenContext::split(device, {8}));  // 8, and the rest.
  const auto urgent = SAFECU_TRY(cu::Stream::create_on(parts.front()));
  const auto bulk = SAFECU_TRY(cu::Stream::create_on(parts.back()));
  const auto small = SAFECU_TRY(cu::Buffer<int>::allocate(urgent, n));
  const auto large = SAFECU_TRY(cu::Buffer<int>::allocate(bulk, n));
  SAFECU_TRY(kernel.launch(urgent, config, n, small));
  SAFECU_TRY(kernel.launch(bulk, config, n, large));

  std::cout << parts.front().sm_count() << " and " << parts.back().sm_count()
            << " multiprocessors\n";
  SAFECU_TRY(urgent.wait(bulk));
  return SAFECU_TRY(small.to_vector(urgent)).back() == n - 1 &&
         SAFECU_TRY(large.to_vector(urgent)).back() == n - 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: green_contexts green_contexts_kernels.fatbin\n";
    return 2;
  }
  const auto right = run(argv[1]);
  if (!right) std::cerr << right.error() << '\n';
  if (!right && right.error().code() == cu::Errc::not_supported) return 77;
  return right.value_or(false) ? 0 : 1;
}
