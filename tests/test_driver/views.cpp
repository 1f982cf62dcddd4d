// Pitched copies and tensor maps.
#include <algorithm>
#include <cstring>

#include "test_driver/memory.hpp"
#include "test_driver/task.hpp"
#include "test_driver/tensor_map.hpp"

namespace test_driver {

CUresult api::Memcpy3DAsync(const CUDA_MEMCPY3D* given, CUstream handle) {
  const Ref<Stream> stream = usable_stream(handle);
  const CUDA_MEMCPY3D& copy = at(given);
  if (copy.srcMemoryType == CU_MEMORYTYPE_ARRAY || copy.dstMemoryType == CU_MEMORYTYPE_ARRAY) {
    return copy_with_array(copy, handle);
  }
  if (stream->capture != nullptr) {
    refuse("a pitched copy was captured, and no executable could update it",
           CUDA_ERROR_NOT_SUPPORTED);
  }
  require(copy.srcMemoryType == CU_MEMORYTYPE_UNIFIED && copy.dstMemoryType == copy.srcMemoryType);
  require(std::min(copy.srcPitch, copy.dstPitch) >= copy.WidthInBytes);
  require(std::min(copy.srcHeight, copy.dstHeight) >= copy.Height);
  for (std::size_t z = 0; z < copy.Depth; ++z) {
    for (std::size_t y = 0; y < copy.Height; ++y) {
      submit(
          stream,
          copy_task(stream->context, copy.dstDevice + (z * copy.dstHeight + y) * copy.dstPitch,
                    copy.srcDevice + (z * copy.srcHeight + y) * copy.srcPitch, copy.WidthInBytes));
    }
  }
  return stream->context->fault;
}

// It checks nothing, so that the tests of safecu's rules show on a GPU which the driver has.
CUresult api::TensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType /*type*/, cuuint32_t rank,
                                   void* address, const cuuint64_t* extents,
                                   const cuuint64_t* strides, const cuuint32_t* /*box*/,
                                   const cuuint32_t* /*steps*/,
                                   CUtensorMapInterleave /*interleave*/,
                                   CUtensorMapSwizzle /*swizzle*/, CUtensorMapL2promotion /*l2*/,
                                   CUtensorMapFloatOOBfill /*fill*/) {
  const MappedMatrix matrix{address, extents[0], rank > 1 ? extents[1] : 1,
                            rank > 1 ? strides[0] : 0};
  at(map) = {};
  std::memcpy(map, &matrix, sizeof matrix);
  return CUDA_SUCCESS;
}

CUresult api::TensorMapReplaceAddress(CUtensorMap* map, void* address) {
  std::memcpy(&at(map), static_cast<void*>(&address), sizeof address);
  return CUDA_SUCCESS;
}

}  // namespace test_driver
