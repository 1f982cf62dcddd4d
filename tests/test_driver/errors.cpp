// The names of the result codes that the test driver returns, or that tests make it return.
#include "test_driver/core.hpp"

namespace test_driver {
namespace {

struct ErrorText {
  CUresult code;
  const char* name;
  const char* meaning;
};

#define ERROR_TEXT(name, meaning) \
  ErrorText { CUDA_ERROR_##name, "CUDA_ERROR_" #name, meaning }
constexpr std::array error_texts{
    ErrorText{CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR_TEXT(INVALID_VALUE, "invalid argument"),
    ERROR_TEXT(OUT_OF_MEMORY, "out of memory"),
    ERROR_TEXT(NOT_INITIALIZED, "initialization error"),
    ERROR_TEXT(DEINITIALIZED, "driver shutting down"),
    ERROR_TEXT(STUB_LIBRARY, "the driver is a stub library"),
    ERROR_TEXT(NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR_TEXT(INVALID_DEVICE, "invalid device ordinal"),
    ERROR_TEXT(INVALID_IMAGE, "device kernel image is invalid"),
    ERROR_TEXT(INVALID_CONTEXT, "invalid device context"),
    ERROR_TEXT(NO_BINARY_FOR_GPU, "no kernel image is available for the device"),
    ERROR_TEXT(UNSUPPORTED_LIMIT, "limit is not supported on this architecture"),
    ERROR_TEXT(PEER_ACCESS_UNSUPPORTED, "no peer access between these devices"),
    ERROR_TEXT(INVALID_PTX, "a PTX JIT compilation failed"),
    ERROR_TEXT(UNSUPPORTED_PTX_VERSION, "the PTX comes from an unsupported toolchain"),
    ERROR_TEXT(FILE_NOT_FOUND, "file not found"),
    ERROR_TEXT(OPERATING_SYSTEM, "an OS call failed"),
    ERROR_TEXT(INVALID_HANDLE, "invalid resource handle"),
    ERROR_TEXT(ILLEGAL_STATE, "not possible in the present state"),
    ERROR_TEXT(LOSSY_QUERY, "the query would lose information"),
    ERROR_TEXT(NOT_FOUND, "named symbol not found"),
    ERROR_TEXT(NOT_READY, "device not ready"),
    ERROR_TEXT(ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR_TEXT(LAUNCH_OUT_OF_RESOURCES, "too many resources requested for launch"),
    ERROR_TEXT(PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
    ERROR_TEXT(CONTEXT_IS_DESTROYED, "context is destroyed"),
    ERROR_TEXT(HOST_MEMORY_ALREADY_REGISTERED, "the memory is already mapped"),
    ERROR_TEXT(LAUNCH_FAILED, "unspecified launch failure"),
    ERROR_TEXT(COOPERATIVE_LAUNCH_TOO_LARGE, "too many blocks in cooperative launch"),
    ERROR_TEXT(NOT_PERMITTED, "operation not permitted"),
    ERROR_TEXT(NOT_SUPPORTED, "operation not supported"),
    ERROR_TEXT(SYSTEM_DRIVER_MISMATCH, "the display and CUDA drivers do not match"),
    ERROR_TEXT(STREAM_CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing"),
    ERROR_TEXT(STREAM_CAPTURE_INVALIDATED, "a previous error invalidated the capture"),
    ERROR_TEXT(STREAM_CAPTURE_MERGE, "operation would merge separate captures"),
    ERROR_TEXT(STREAM_CAPTURE_UNMATCHED, "the capture was not begun in this stream"),
    ERROR_TEXT(STREAM_CAPTURE_UNJOINED, "capturing stream has unjoined work"),
    ERROR_TEXT(STREAM_CAPTURE_ISOLATION, "dependency on uncaptured work in another stream"),
    ERROR_TEXT(STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capturing stream"),
    ERROR_TEXT(CAPTURED_EVENT, "the event was last recorded in a capturing stream"),
    ERROR_TEXT(STREAM_CAPTURE_WRONG_THREAD, "the capture was begun on another thread"),
    ERROR_TEXT(TIMEOUT, "wait operation timed out"),
    ERROR_TEXT(GRAPH_EXEC_UPDATE_FAILURE, "the graph update was not performed"),
    ERROR_TEXT(INVALID_CLUSTER_SIZE, "the cluster size is invalid"),
    ERROR_TEXT(UNKNOWN, "unknown error"),
};
#undef ERROR_TEXT

CUresult describe(CUresult code, const char* ErrorText::* field, const char** text) {
  at(text) = nullptr;
  for (const ErrorText& error : error_texts) {
    if (error.code == code) *text = error.*field;
  }
  return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

CUresult api::GetErrorName(CUresult code, const char** text) {
  return describe(code, &ErrorText::name, text);
}

CUresult api::GetErrorString(CUresult code, const char** text) {
  return describe(code, &ErrorText::meaning, text);
}

}  // namespace test_driver
