#include "debug/nvtx.hpp"

#include <array>
#include <safecu/debug/nvtx.hpp>

// A toolkit that was installed in parts may lack NVTX, and safecu needs only cuda.h.
#if __has_include(<nvtx3/nvToolsExtCuda.h>)
#include <nvtx3/nvToolsExtCuda.h>
#else
namespace {
void nvtxInitialize(const void* /*reserved*/) {}
void nvtxRangePushA(const char* /*name*/) {}
void nvtxRangePop() {}
void nvtxNameCuStreamA(CUstream /*stream*/, const char* /*name*/) {}
}  // namespace
#endif

namespace safecu {

NvtxRange::NvtxRange(std::string_view name) noexcept {
  std::array<char, 256> terminated;  // NOLINT(*-member-init): as far as it is used.
  terminated[name.copy(terminated.data(), terminated.size() - 1)] = '\0';
  nvtxRangePushA(terminated.data());
}

NvtxRange::~NvtxRange() { nvtxRangePop(); }

void detail::name_for_profiler(CUstream stream, const std::string& name) {
  // Left to initialize itself, NVTX calls its stub for this function through a pointer of another
  // type, which stops a program that is built with -fsanitize=undefined.
  nvtxInitialize(nullptr);
  nvtxNameCuStreamA(stream, name.c_str());
}

}  // namespace safecu
