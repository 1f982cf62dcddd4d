// Compiles a kernel template from a string, runs it and checks the result.
#include <algorithm>
#include <iostream>
#include <safecu/safecu.hpp>

namespace cu = safecu;

namespace {

constexpr const char* source = R"(
namespace ns {
template <class T>
__global__ void scale(T* values, T factor, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) values[i] *= factor;
}
})";

cu::Result<bool> six_times_seven(int n) {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto program = SAFECU_TRY(cu::Program::create(source, {.arch = device}));
  const auto cubin = SAFECU_TRY(program.compile(cu::CodeType::cubin, {"ns::scale<float>"}));
  const auto library = SAFECU_TRY(cubin.load(device));
  const auto scale = SAFECU_TRY(library.kernel("ns::scale<float>"));

  const auto cache = cu::ProgramCache::in_memory();
  for (int use = 0; use < 3; ++use) {
    SAFECU_TRY(program.compile_cached(cu::CodeType::cubin, {"ns::scale<double>"}, cache));
  }
  if (cache.statistics().hits != 2) return false;

  const auto stream = SAFECU_TRY(cu::Stream::create(device));
  const auto values = SAFECU_TRY(cu::Buffer<float>::allocate(stream, n));
  SAFECU_TRY(values.fill(stream, 6.0F));
  SAFECU_TRY(scale.launch(stream, cu::LaunchConfig::for_elements(n), values, 7.0F, n));
  return std::ranges::count(SAFECU_TRY(values.to_vector(stream)), 42.0F) == n;
}

}  // namespace

int main() {
  const auto right = six_times_seven(1000);
  if (!right) {
    std::cerr << right.error().message() << '\n';
    return right.error().code() == cu::Errc::no_compiler ? 77 : 1;  // 77 skips it as a test.
  }
  std::cout << (*right ? "all values are 6 * 7\n" : "some values are wrong\n");
  return *right ? 0 : 1;
}
