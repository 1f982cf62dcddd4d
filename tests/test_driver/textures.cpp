// Arrays, texture objects and surface objects.
//
// Each is an allocation of plain memory, so leaks and stale uses show as they do for that, and an
// object's handle is its address. No destroy waits for work, so an early one shows too.
#include <algorithm>

#include "test_driver/memory.hpp"
#include "test_driver/texture.hpp"

namespace test_driver {
namespace {

struct Array {
  static constexpr const char* noun = "array";
  static constexpr CUresult bad_handle = CUDA_ERROR_INVALID_HANDLE;

  CUarray handle = nullptr;
  CUDA_ARRAY3D_DESCRIPTOR shape{};
  CUdeviceptr address = 0;
  bool is_level = false;

  std::size_t row_bytes() const {
    const std::map<CUarray_format, std::size_t> channel_bytes{
        {CU_AD_FORMAT_UNSIGNED_INT8, 1},  {CU_AD_FORMAT_UNSIGNED_INT16, 2},
        {CU_AD_FORMAT_UNSIGNED_INT32, 4}, {CU_AD_FORMAT_SIGNED_INT8, 1},
        {CU_AD_FORMAT_SIGNED_INT16, 2},   {CU_AD_FORMAT_SIGNED_INT32, 4},
        {CU_AD_FORMAT_HALF, 2},           {CU_AD_FORMAT_FLOAT, 4}};
    return shape.Width * shape.NumChannels * channel_bytes.at(shape.Format);
  }
  std::size_t rows() const { return std::max<std::size_t>(shape.Height, 1); }
  std::size_t planes() const { return std::max<std::size_t>(shape.Depth, 1); }
  std::size_t size() const { return row_bytes() * rows() * planes(); }
};

struct Mipmap {
  static constexpr const char* noun = "mipmapped array";
  static constexpr CUresult bad_handle = CUDA_ERROR_INVALID_HANDLE;

  CUmipmappedArray handle = nullptr;
  std::vector<Ref<Array>> levels;
};

CUdeviceptr take_opaque(std::size_t bytes) {
  CUdeviceptr address = 0;
  api::MemAlloc(&address, bytes);
  return address;
}

CUresult end_opaque(CUdeviceptr address) {
  Allocation* allocation = allocation_at(address);
  if (allocation == nullptr || !allocation->outstanding) {
    refuse("a stale or unknown object", CUDA_ERROR_INVALID_VALUE);
  }
  allocation->outstanding = false;
  allocation->end();
  return CUDA_SUCCESS;
}

CUdeviceptr storage_of(const CUDA_RESOURCE_DESC& resource) {
  require(resource.flags == 0);
  const auto& res = resource.res;
  if (resource.resType == CU_RESOURCE_TYPE_ARRAY) return get<Array>(res.array.hArray)->address;
  if (resource.resType == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY) {
    return get<Mipmap>(res.mipmap.hMipmappedArray)->levels[0]->address;
  }
  return resource.resType == CU_RESOURCE_TYPE_LINEAR ? res.linear.devPtr : res.pitch2D.devPtr;
}

CUdeviceptr new_object(const CUDA_RESOURCE_DESC& resource) {
  const CUdeviceptr storage = storage_of(resource);
  require(operand_at(storage, 1) != nullptr);
  const CUdeviceptr object = take_opaque(sizeof storage);
  *reinterpret_cast<CUdeviceptr*>(object) = storage;
  return object;
}

}  // namespace

void* first_texel(std::uint64_t object) {
  const CUdeviceptr storage = *reinterpret_cast<const CUdeviceptr*>(object);
  const bool is_there = may_touch("a texture or surface", nullptr, storage, 1);
  return is_there ? reinterpret_cast<void*>(storage) : nullptr;
}

CUresult copy_with_array(const CUDA_MEMCPY3D& copy, CUstream stream) {
  const bool to_array = copy.dstMemoryType == CU_MEMORYTYPE_ARRAY;
  const Ref<Array> array = get<Array>(to_array ? copy.dstArray : copy.srcArray);
  const bool is_whole = copy.WidthInBytes == array->row_bytes() && copy.Height == array->rows() &&
                        copy.Depth == array->planes();
  require(is_whole && (to_array ? copy.srcPitch : copy.dstPitch) == copy.WidthInBytes &&
          (to_array ? copy.srcHeight : copy.dstHeight) == copy.Height);
  const auto address = [&](CUmemorytype type, const void* host, CUdeviceptr device) {
    if (type == CU_MEMORYTYPE_ARRAY) return array->address;
    return type == CU_MEMORYTYPE_HOST ? reinterpret_cast<CUdeviceptr>(host) : device;
  };
  return api::MemcpyAsync(address(copy.dstMemoryType, copy.dstHost, copy.dstDevice),
                          address(copy.srcMemoryType, copy.srcHost, copy.srcDevice), array->size(),
                          stream);
}

CUresult api::Array3DCreate(CUarray* handle, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  const auto array = std::make_shared<Array>(Array{.shape = at(shape)});
  array->address = take_opaque(array->size());
  at(handle) = publish(array)->handle;
  return CUDA_SUCCESS;
}

CUresult api::ArrayDestroy(CUarray handle) {
  const Ref<Array> array = get<Array>(handle);
  if (array->is_level) refuse("a level belongs to its mipmap", CUDA_ERROR_INVALID_VALUE);
  retire(*array);
  return end_opaque(array->address);
}

CUresult api::MipmappedArrayCreate(CUmipmappedArray* handle, const CUDA_ARRAY3D_DESCRIPTOR* shape,
                                   unsigned count) {
  const auto mipmap = std::make_shared<Mipmap>();
  Array level{.shape = at(shape), .is_level = true};
  while (mipmap->levels.size() < count) {
    mipmap->levels.push_back(std::make_shared<Array>(level));
    level.address += level.size();
    for (std::size_t* extent : {&level.shape.Width, &level.shape.Height, &level.shape.Depth}) {
      if (*extent > 1) *extent /= 2;
    }
  }
  const CUdeviceptr first = take_opaque(level.address);
  for (const Ref<Array>& each : mipmap->levels) publish(each)->address += first;
  at(handle) = publish(mipmap)->handle;
  return CUDA_SUCCESS;
}

CUresult api::MipmappedArrayGetLevel(CUarray* level, CUmipmappedArray handle, unsigned index) {
  const Ref<Mipmap> mipmap = get<Mipmap>(handle);
  require(index < mipmap->levels.size());
  at(level) = mipmap->levels[index]->handle;
  return CUDA_SUCCESS;
}

CUresult api::MipmappedArrayDestroy(CUmipmappedArray handle) {
  const Ref<Mipmap> mipmap = get<Mipmap>(handle);
  for (const Ref<Array>& level : mipmap->levels) retire(*level);
  retire(*mipmap);
  return end_opaque(mipmap->levels[0]->address);
}

CUresult api::TexObjectCreate(CUtexObject* object, const CUDA_RESOURCE_DESC* resource,
                              const CUDA_TEXTURE_DESC* sampling,
                              const CUDA_RESOURCE_VIEW_DESC* view) {
  require(sampling != nullptr && view == nullptr);
  at(object) = new_object(at(resource));
  return CUDA_SUCCESS;
}

CUresult api::SurfObjectCreate(CUsurfObject* object, const CUDA_RESOURCE_DESC* resource) {
  require(at(resource).resType == CU_RESOURCE_TYPE_ARRAY);
  at(object) = new_object(*resource);
  return CUDA_SUCCESS;
}

CUresult api::TexObjectDestroy(CUtexObject object) { return end_opaque(object); }

CUresult api::SurfObjectDestroy(CUsurfObject object) { return end_opaque(object); }

CUresult api::DeviceGetTexture1DLinearMaxWidth(std::size_t* width, CUarray_format /*format*/,
                                               unsigned /*channels*/, CUdevice device) {
  at(width) = attribute(device, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH);
  return CUDA_SUCCESS;
}

}  // namespace test_driver
