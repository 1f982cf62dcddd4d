// What does this kernel use?
//
//     kernel_usage kernel_usage_kernels.fatbin
#include <iostream>
#include <safecu/safecu.hpp>

namespace cu = safecu;

namespace {

cu::Result<bool> run(const char* path) {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto library = SAFECU_TRY(cu::Library::load_file(device, path));
  const auto smooth = SAFECU_TRY(library.kernel("smooth"));

  const cu::KernelInfo info = SAFECU_TRY(smooth.info());
  std::cout << to_string(info) << '\n';

  const int registers = SAFECU_TRY(smooth.attributes().num_regs(device));
  const cu::KernelParamInfo second = SAFECU_TRY(smooth.param_info(1));

  // The kernel declares 256 shared floats, three constant ones and two pointers.
  return info.shared_size_bytes == 256 * sizeof(float) &&
         info.const_size_bytes >= 3 * sizeof(float) && info.max_threads_per_block == 256 &&
         info.num_regs == registers && second == cu::KernelParamInfo{8, 8};
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: kernel_usage kernel_usage_kernels.fatbin\n";
    return 2;
  }
  const auto right = run(argv[1]);
  if (!right) std::cerr << right.error().message() << '\n';
  return right.value_or(false) ? 0 : 1;
}
