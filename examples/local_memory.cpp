// How much local memory does a kernel take, for a thread and in total, and how do I get it back?
//
//     local_memory local_memory_kernels.fatbin
#include <iostream>
#include <safecu/safecu.hpp>

namespace cu = safecu;

namespace {

cu::Result<void> print_free(const cu::Device& device, const char* when) {
  std::cout << (SAFECU_TRY(device.memory_info()).free_bytes >> 20) << " MiB free " << when << '\n';
  return {};
}

cu::Result<bool> run(const char* path) {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));
  const auto library = SAFECU_TRY(cu::Library::load_file(device, path));
  const auto kernel = SAFECU_TRY(library.kernel("look_up_square"));
  const auto out = SAFECU_TRY(cu::Buffer<int>::allocate(stream, 1));

  const cu::KernelInfo info = SAFECU_TRY(kernel.info());
  std::cout << info.local_size_bytes << " bytes a thread, about "
            << (info.estimated_local_reservation_bytes >> 20) << " MiB in total\n";

  const std::size_t stack = SAFECU_TRY(device.limit(cu::ContextLimit::stack_size));
  SAFECU_TRY(print_free(device, "at first"));
  SAFECU_TRY(kernel.launch(stream, {.grid = 1, .block = 1}, 12, out));
  const int square = SAFECU_TRY(out.to_vector(stream))[0];
  SAFECU_TRY(print_free(device, "after one thread has run"));
  const std::size_t raised = SAFECU_TRY(device.limit(cu::ContextLimit::stack_size));

  SAFECU_TRY(device.set_limit(cu::ContextLimit::stack_size, stack));  // Returns the memory.
  SAFECU_TRY(print_free(device, "with the stack limit set back"));

  return square == 144 && info.local_size_bytes >= 4000 && raised >= info.local_size_bytes &&
         SAFECU_TRY(device.limit(cu::ContextLimit::stack_size)) == stack;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: local_memory local_memory_kernels.fatbin\n";
    return 2;
  }
  const auto right = run(argv[1]);
  if (!right) std::cerr << right.error().message() << '\n';
  return right.value_or(false) ? 0 : 1;
}
