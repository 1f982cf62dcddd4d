/// \file
/// Everything that a kernel uses, in one value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <safecu/launch/arguments.hpp>
#include <string>
#include <vector>

namespace safecu {

/// A snapshot of a kernel on one device. `KernelAttributes` describes the fields named after it.
struct KernelInfo {
  std::string name;            ///< As the binary has it.
  std::string demangled_name;  ///< As C++ spells it, with its parameters; else the same as `name`.
  int device_ordinal = 0;      ///< The ordinal that the values are for.

  int max_threads_per_block = 0;                   ///< The largest block.
  std::size_t shared_size_bytes = 0;               ///< Static shared memory for a block.
  std::size_t const_size_bytes = 0;                ///< The user's constant memory.
  std::size_t local_size_bytes = 0;                ///< Local memory for a thread.
  int num_regs = 0;                                ///< Registers for a thread.
  int ptx_version = 0;                             ///< The virtual architecture.
  int binary_version = 0;                          ///< The real architecture.
  bool cache_mode_ca = false;                      ///< Compiled with `--dlcm=ca`.
  std::size_t max_dynamic_shared_size_bytes = 0;   ///< The limit on dynamic shared memory.
  int preferred_shared_memory_carveout = 0;        ///< In percent, or -1.
  bool cluster_size_must_be_set = false;           ///< It runs only in clusters.
  int required_cluster_width = 0;                  ///< In blocks, or 0.
  int required_cluster_height = 0;                 ///< In blocks, or 0.
  int required_cluster_depth = 0;                  ///< In blocks, or 0.
  bool non_portable_cluster_size_allowed = false;  ///< Clusters may be larger than is portable.
  int cluster_scheduling_policy_preference = 0;    ///< 0, 1 or 2.

  /// The device memory that its local memory needs: a frame for every thread that could be
  /// resident, whatever the grid. All of a context's kernels share one such reservation, which is
  /// never below that of `ContextLimit::stack_size`.
  std::uint64_t estimated_local_reservation_bytes = 0;
  /// How much of that the context has not reserved yet: what a launch would take from the free
  /// memory now.
  std::uint64_t estimated_local_growth_bytes = 0;

  std::vector<KernelParamInfo> params;  ///< Its parameter layout.
};

/// The snapshot as aligned lines.
SAFECU_API std::string to_string(const KernelInfo& info);

}  // namespace safecu
