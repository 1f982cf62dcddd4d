// Kernels that the CUDA runtime has registered for the program.
#include <dlfcn.h>
#include <link.h>

#include <safecu/core/check.hpp>
#include <safecu/library/unsafe.hpp>

#include "core/fail.hpp"

namespace safecu::detail {
namespace {

constexpr std::string_view finding_a_function = "finding the kernel of a function";
constexpr int insufficient_driver = 35;  // The driver has no name for it.

// Whether it is an answer of some release of the runtime to an address that it does not know.
bool means_unregistered(int error) {
  constexpr int invalid_symbol = 13;  // The driver has no names for these two.
  constexpr int invalid_device_function = 98;
  return error == invalid_device_function || error == invalid_symbol ||
         error == CUDA_ERROR_INVALID_HANDLE || error == CUDA_ERROR_NOT_FOUND ||
         error == CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

Result<Kernel<>> find_runtime_kernel(const Device& device, const void* function,
                                     GetKernel get_kernel) {
  if (function == nullptr) return fail(Errc::not_found, finding_a_function, ": it is null");
  CUkernel kernel = nullptr;
  int error = 0;
  // With no context current, the runtime would make one current and leave it so.
  SAFECU_TRY(in_context(device, erase([&] { error = get_kernel(&kernel, function); })));
  if (means_unregistered(error)) {
    return fail(Errc::not_found, finding_a_function, ": the one at ", function,
                " is not a __global__ function; a host function cannot be launched");
  }
  if (error == insufficient_driver) {
    return fail(Errc::not_supported, finding_a_function,
                ": the driver is too old for the program's CUDA runtime "
                "(cudaErrorInsufficientDriver)");
  }
  if (error != 0) return Failure(raw_failure(error, "cudaError", finding_a_function));
  return unsafe::borrow_kernel(device, kernel);
}

// For good: to close it with the last handle could unmap the code that is dropping that handle.
Result<void> pin_shared_object(const void* function) {
  Dl_info info{};
  void* found = nullptr;
  if (dladdr1(function, &info, &found, RTLD_DL_LINKMAP) == 0) return {};  // A static program.
  const char* const name = static_cast<const link_map*>(found)->l_name;
  if (*name == '\0') return {};  // The program itself.
  if (dlopen(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) != nullptr) return {};
  return fail(Errc::invalid_state, finding_a_function, ": ", name, " cannot be kept loaded");
}

}  // namespace safecu::detail
