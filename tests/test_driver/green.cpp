#include "test_driver/green.hpp"

#include <span>
#include <unordered_map>

#include "test_driver/stream.hpp"

namespace test_driver {
namespace {

constexpr unsigned sm_group = 8;

/// The multiprocessors in each description. No call destroys one.
struct SmCounts : std::unordered_map<CUdevResourceDesc, int> {};

CUdevResource sm_resource(unsigned sm_count) {
  CUdevResource resource{};
  resource.type = CU_DEV_RESOURCE_TYPE_SM;
  resource.sm.smCount = sm_count;
  return resource;
}

}  // namespace

Ref<Green> green_of(CUcontext handle) {
  for (const auto& [green_handle, green] : the<Table<Green>>()) {
    if (green->as_context == handle) return green;
  }
  return nullptr;
}

CUresult api::DeviceGetDevResource(CUdevice device, CUdevResource* out, CUdevResourceType type) {
  require(type == CU_DEV_RESOURCE_TYPE_SM);
  at(out) = sm_resource(attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  return CUDA_SUCCESS;
}

CUresult api::DevSmResourceSplitByCount(CUdevResource* groups, unsigned* group_count,
                                        const CUdevResource* input, CUdevResource* rest,
                                        unsigned /*flags*/, unsigned least) {
  const auto each = static_cast<unsigned>(round_up(std::max(least, 1U), sm_group));
  at(group_count) = std::min(at(group_count), at(input).sm.smCount / each);
  std::fill_n(groups, *group_count, sm_resource(each));
  at(rest) = sm_resource(input->sm.smCount - *group_count * each);
  return CUDA_SUCCESS;
}

CUresult api::DevResourceGenerateDesc(CUdevResourceDesc* out, CUdevResource* resources,
                                      unsigned resource_count) {
  require(resources != nullptr && resource_count > 0);
  // Driver 595 does not join the rest of a split with its groups.
  require(resources[resource_count - 1].sm.smCount == resources[0].sm.smCount,
          CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION);
  at(out) = new_handle<CUdevResourceDesc>();
  for (const CUdevResource& each : std::span(resources, resource_count)) {
    the<SmCounts>()[*out] += static_cast<int>(each.sm.smCount);
  }
  return CUDA_SUCCESS;
}

CUresult api::GreenCtxCreate(CUgreenCtx* handle, CUdevResourceDesc description, CUdevice device,
                             unsigned flags) {
  require(handle != nullptr && flags == CU_GREEN_CTX_DEFAULT_STREAM);
  require(the<SmCounts>().contains(description));
  CUcontext primary = nullptr;
  DevicePrimaryCtxRetain(&primary, device);
  const Ref<Green> green = publish<Green>();
  green->primary = live_context(primary);
  green->sm_count = the<SmCounts>().at(description);
  *handle = green->handle;
  return CUDA_SUCCESS;
}

CUresult api::GreenCtxDestroy(CUgreenCtx handle) {
  const Ref<Green> green = get<Green>(handle);
  for (const auto& [stream_handle, stream] : the<Table<Stream>>()) {
    if (stream->green == green) violation("a green context was destroyed before its stream");
  }
  retire(*green);
  return DevicePrimaryCtxRelease(green->primary->device);
}

CUresult api::CtxFromGreenCtx(CUcontext* context, CUgreenCtx handle) {
  at(context) = get<Green>(handle)->as_context;
  return CUDA_SUCCESS;
}

CUresult api::GreenCtxStreamCreate(CUstream* handle, CUgreenCtx green_handle, unsigned flags,
                                   int priority) {
  const Ref<Green> green = get<Green>(green_handle);
  require(flags == CU_STREAM_NON_BLOCKING);
  StreamCreateWithPriority(handle, flags, priority);
  const Ref<Stream> stream = get<Stream>(*handle);
  stream->context = green->primary;
  stream->green = green;
  return CUDA_SUCCESS;
}

}  // namespace test_driver
