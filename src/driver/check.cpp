#include "driver/check.hpp"

#include <safecu/core/check.hpp>

#include "debug/modes.hpp"

namespace safecu::detail {
namespace {

Errc classify(CUresult result) {
  switch (result) {
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_HANDLE:
    case CUDA_ERROR_INVALID_DEVICE:
    case CUDA_ERROR_INVALID_CLUSTER_SIZE:
      return Errc::invalid_argument;
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
    case CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE:
      return Errc::out_of_range;
    case CUDA_ERROR_OUT_OF_MEMORY:
      return Errc::out_of_memory;
    case CUDA_ERROR_NOT_FOUND:
      return Errc::not_found;
    case CUDA_ERROR_NOT_SUPPORTED:
    case CUDA_ERROR_UNSUPPORTED_LIMIT:
    case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED:
      return Errc::not_supported;
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_INVALID_SOURCE:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    case CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND:
      return Errc::invalid_image;
    case CUDA_ERROR_FILE_NOT_FOUND:
    case CUDA_ERROR_OPERATING_SYSTEM:
      return Errc::io_error;
    case CUDA_ERROR_STREAM_CAPTURE_INVALIDATED:
    case CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED:
    case CUDA_ERROR_STREAM_CAPTURE_MERGE:
    case CUDA_ERROR_STREAM_CAPTURE_UNJOINED:
    case CUDA_ERROR_STREAM_CAPTURE_ISOLATION:
      return Errc::capture_invalidated;
    case CUDA_ERROR_STREAM_CAPTURE_UNMATCHED:
    case CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
    case CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD:
    case CUDA_ERROR_CAPTURED_EVENT:
    case CUDA_ERROR_ILLEGAL_STATE:
    case CUDA_ERROR_NOT_PERMITTED:
    case CUDA_ERROR_NOT_READY:
    case CUDA_ERROR_DEINITIALIZED:
      return Errc::invalid_state;
    case CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE:
      return Errc::update_refused;
    default:
      return is_fatal(result) ? Errc::context_lost : Errc::driver_error;
  }
}

/// Empty if the driver does not know the code.
std::string meaning_of(CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (api().GetErrorName != nullptr && api().GetErrorString != nullptr) {
    api().GetErrorName(result, &name);
    api().GetErrorString(result, &meaning);
  }
  return name != nullptr && meaning != nullptr ? text(meaning, " (", name, ")") : "";
}

Failure explained(CUresult result, std::string message, const char* origin) {
  if (!message.empty()) message += ": ";
  const std::string meaning = meaning_of(result);
  message += !meaning.empty() ? meaning : text("driver error ", static_cast<int>(result));
  if (result == CUDA_ERROR_LAUNCH_FAILED) {
    message +=
        "; a kernel has trapped or faulted, as one does that synchronizes its grid and was not "
        "launched with `cooperative`";
  }
  message += origin;
  if (is_fatal(result)) {
    message += "; this is fatal to the context, and the process must restart to use it again";
  }
  return Failure(Status(classify(result), std::move(message), result));
}

}  // namespace

bool is_fatal(CUresult result) {
  constexpr int tensor_memory_leak = 721;  // Neither is named in the CUDA 12.4 headers.
  constexpr int contained = 226;
  switch (static_cast<int>(result)) {
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case tensor_memory_leak:
    case contained:
      return true;
    default:
      return false;
  }
}

bool is_kernel_fault(CUresult result) {
  return is_fatal(result) && result != CUDA_ERROR_ECC_UNCORRECTABLE &&
         result != CUDA_ERROR_NVLINK_UNCORRECTABLE && result != CUDA_ERROR_EXTERNAL_DEVICE &&
         result != CUDA_ERROR_CONTEXT_IS_DESTROYED && result != CUDA_ERROR_MPS_CLIENT_TERMINATED;
}

Failure driver_failure(CUresult result, Pieces action) {
  if (!is_kernel_fault(result)) return explained(result, join(action), "");
  return explained(result, join(action),
                   debug_modes().sync
                       ? "; the fault is of earlier work that safecu has not waited for, such as a "
                         "raw launch, or that it has reported already"
                       : "; the fault is of earlier work on the device, which SAFECU_DEBUG=sync or "
                         "compute-sanitizer will name");
}

Failure fault_of(CUresult result, std::string_view culprit) {
  return explained(result, text(culprit, " faulted"), "");
}

Status raw_failure(std::int64_t status, std::string_view type, std::string_view what) {
  // The runtime has the driver's numbers for the errors that they share.
  const bool is_cudas = type == type_name<CUresult>() || type == "cudaError";
  if (type == type_name<CUresult>()) type = "CUresult";
  if (is_cudas && status > 0 && status <= CUDA_ERROR_UNKNOWN) {
    const auto result = static_cast<CUresult>(status);
    if (type != "cudaError" || !meaning_of(result).empty()) {
      return driver_failure(result, {what}).value();
    }
  }
  return {Errc::raw_call_failed, text(what, what.empty() ? "" : ": ", "it returned ", status,
                                      type == "int" ? "" : text(" (", type, ")"))};
}

}  // namespace safecu::detail
