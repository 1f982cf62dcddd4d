// Stands in for a profiler: NVTX loads it, and it prints what arrives.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExtCuda.h>

#include <cstdio>

namespace {

int push(const char* name) { return std::printf("push %s\n", name); }
int pop() { return std::printf("pop\n"); }
void name_stream(CUstream stream, const char* name) {
  std::printf("stream %p %s\n", static_cast<void*>(stream), name);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks for this name.
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  const auto set = [&](NvtxCallbackModule module, int id, auto* function) {
    NvtxFunctionTable table = nullptr;
    unsigned size = 0;
    callbacks->GetModuleFunctionTable(module, &table, &size);
    *table[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  };
  set(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePushA, push);
  set(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePop, pop);
  set(NVTX_CB_MODULE_CUDA, NVTX_CBID_CUDA_NameCuStreamA, name_stream);
  return 1;
}
