// What optional_entry_points.inc needs and older headers lack, so that a library built with those
// still uses all that a newer driver has.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstddef>

#if CUDA_VERSION < 12050
using PFN_cuGreenCtxStreamCreate_v12050 = CUresult (*)(CUstream*, CUgreenCtx, unsigned, int);
#endif

#if CUDA_VERSION < 12080
enum CUmemcpySrcAccessOrder : unsigned { CU_MEMCPY_SRC_ACCESS_ORDER_STREAM = 1 };
inline constexpr unsigned CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE = 1;

struct CUmemcpyAttributes {
  CUmemcpySrcAccessOrder srcAccessOrder;
  CUmemLocation srcLocHint;
  CUmemLocation dstLocHint;
  unsigned flags;
};
#endif

#if CUDA_VERSION < 13000
inline constexpr auto CU_MEM_ALLOCATION_TYPE_MANAGED = static_cast<CUmemAllocationType>(2);

using PFN_cuMemcpyBatchAsync_v13000 = CUresult (*)(CUdeviceptr*, CUdeviceptr*, std::size_t*,
                                                   std::size_t, CUmemcpyAttributes*, std::size_t*,
                                                   std::size_t, CUstream);
using PFN_cuMemPrefetchBatchAsync_v13000 = CUresult (*)(CUdeviceptr*, std::size_t*, std::size_t,
                                                        CUmemLocation*, std::size_t*, std::size_t,
                                                        unsigned long long, CUstream);
using PFN_cuMemDiscardBatchAsync_v13000 = CUresult (*)(CUdeviceptr*, std::size_t*, std::size_t,
                                                       unsigned long long, CUstream);
using PFN_cuMemDiscardAndPrefetchBatchAsync_v13000 = PFN_cuMemPrefetchBatchAsync_v13000;
#endif
