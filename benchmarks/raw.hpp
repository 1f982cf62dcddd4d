// The baselines' side: the driver, and handles that safecu has never seen. Asking safecu's objects
// for their native handles would switch off the caches under measurement.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <array>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

namespace bench {

/// The entry points without their "cu".
struct Driver {
#define SAFECU_ENTRY_POINT(name, version) PFN_cu##name##_v##version name = nullptr;
#include "driver/entry_points.inc"
#include "test_driver/extra_entry_points.inc"
#undef SAFECU_ENTRY_POINT
};

extern Driver driver;

/// Fills `driver`, once safecu has opened a device. Returns whether it is the test driver.
bool load_driver();

[[noreturn, gnu::cold]] void fail(CUresult result);

[[gnu::always_inline]] inline void must(CUresult result) {
  if (result != CUDA_SUCCESS) [[unlikely]]
    fail(result);
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

Owned<CUlibrary> load_library(const std::string& path);
CUkernel find_kernel(const Owned<CUlibrary>& library, const char* name);
CUfunction resolve(CUkernel kernel);
Owned<CUstream> create_stream();
Owned<CUgraphExec> instantiate(CUgraph graph);

/// What a baseline needs to run one of the accumulating kernels.
class RawJob {
 public:
  /// The number of cells that `accumulate_from` can read. Cell `i` holds `i`.
  static constexpr unsigned inputs = 16;

  RawJob(const std::string& path, const char* kernel);
  RawJob(const RawJob&) = delete;
  RawJob& operator=(const RawJob&) = delete;
  ~RawJob();

  CUstream stream() const { return stream_.get(); }
  CUdeviceptr input(unsigned index) const { return total_ + (1 + index) * sizeof(unsigned); }

  /// Launches the kernel with the total and `*argument`.
  void launch(void* argument) {
    std::array<void*, 2> arguments{&total_, argument};
    must(driver.LaunchKernel(function_, 1, 1, 1, 1, 1, 1, 0, stream(), arguments.data(), nullptr));
  }

  /// Sets a node to the same.
  void update(CUgraphExec executable, CUgraphNode node, void* argument) {
    arguments_[1] = argument;
    must(driver.GraphExecKernelNodeSetParams(executable, node, &params_));
  }

  /// A chain of `nodes.size()` such launches, whose nodes it writes there.
  Owned<CUgraph> build_chain(std::vector<CUgraphNode>& nodes, void* argument);

  unsigned read_total() const;

 private:
  Owned<CUlibrary> library_;
  Owned<CUstream> stream_;
  CUfunction function_;
  CUdeviceptr total_ = 0;
  std::array<void*, 2> arguments_{&total_, nullptr};
  CUDA_KERNEL_NODE_PARAMS params_{};
};

}  // namespace bench
