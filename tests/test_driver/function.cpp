// The attributes, parameters and occupancy of kernels and functions.
#include <algorithm>

#include "test_driver/code.hpp"
#include "test_driver/green.hpp"

namespace test_driver {
namespace {

constexpr int cluster_width = CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH;

int read_attribute(const Kernel& kernel, CUdevice device, CUfunction_attribute which) {
  const KernelImage& image = kernel.image(device);
  const Module& module = kernel.library->module_for(device);
  require(which < Settings().size());
  const int by_registers = 65536 / static_cast<int>(round_up(std::max(1, image.registers), 8));
  const std::array<int, 16> defaults{
      std::min(image.max_threads > 0 ? image.max_threads : 1024, by_registers / 128 * 128),
      image.shared_bytes,
      module.constant_bytes,
      image.local_bytes,
      image.registers,
      module.ptx_version,
      module.binary_version,
      0,
      attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK) - image.shared_bytes,
      -1,
      image.needs_cluster,
      static_cast<int>(image.cluster[0]),
      static_cast<int>(image.cluster[1]),
      static_cast<int>(image.cluster[2]),
      0,
      0};
  return kernel.settings[device][which].value_or(defaults[which]);
}

CUresult set_attribute(Settings& settings, const KernelImage& image, CUdevice device,
                       CUfunction_attribute which, int value) {
  const auto between = [&](int least, int most) { require(value >= least && value <= most); };
  switch (which) {
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      between(0, attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) -
                     image.shared_bytes);
      break;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
      between(-1, 100);
      break;
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH:
      require(image.cluster[0] == 0, CUDA_ERROR_NOT_PERMITTED);
      require(value >= 0);
      break;
    case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED:
      between(0, 1);
      break;
    case CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
      between(0, CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING);
      break;
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
  settings[which] = value;
  return CUDA_SUCCESS;
}

CUresult parameter_info(const KernelImage& image, std::size_t index, std::size_t* offset,
                        std::size_t* size) {
  if (index >= image.parameters.size()) return CUDA_ERROR_INVALID_VALUE;
  at(offset) = image.parameters[index].offset;
  if (size != nullptr) *size = image.parameters[index].size;
  return CUDA_SUCCESS;
}

// A live CUkernel in the place of a CUfunction is an error but no violation: callers that are given
// either may try one and then the other.
Ref<Function> function_of(CUfunction handle) {
  require(find<Kernel>(reinterpret_cast<CUkernel>(handle)) == nullptr, Function::bad_handle);
  return get<Function>(handle);
}

Ref<Kernel> kernel_of(CUkernel handle) {
  require(find<Function>(reinterpret_cast<CUfunction>(handle)) == nullptr, Kernel::bad_handle);
  return get<Kernel>(handle);
}

KernelCall call_for_clusters(CUfunction handle, const CUlaunchConfig& config) {
  KernelCall call;
  call.function = function_or_kernel(handle, stream_of(config.hStream)->context);
  require(attribute(call.function->context->device, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0,
          CUDA_ERROR_NOT_SUPPORTED);
  call.shape.grid = {config.gridDimX, config.gridDimY, config.gridDimZ};
  call.shape.block = {config.blockDimX, config.blockDimY, config.blockDimZ};
  call.shape.shared_bytes = config.sharedMemBytes;
  for (const CUlaunchAttribute& given : std::span(config.attrs, config.numAttrs)) {
    set_launch_attribute(call, given.id, given.value);
  }
  return call;
}

}  // namespace

const KernelImage& Kernel::image(CUdevice device) const {
  const auto& all = library->module_for(device).kernels;
  const auto entry = all.find(name);
  require(entry != all.end(), CUDA_ERROR_NOT_FOUND);
  return entry->second;
}

int Function::attribute(CUfunction_attribute which) const {
  const int inherited = read_attribute(*kernel, context->device, which);
  return settings[which].value_or(inherited);
}

Dim Function::required_cluster() const {
  Dim size = image->cluster;
  for (int i = 0; i < 3; ++i) {
    const auto& inherited = kernel->settings[context->device][cluster_width + i];
    size[i] = settings[cluster_width + i].value_or(inherited.value_or(size[i]));
  }
  return size;
}

int Function::largest_cluster() const {
  return attribute(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) != 0 ? 16 : 8;
}

int Function::blocks_per_multiprocessor(std::size_t threads,
                                        std::size_t dynamic_shared_bytes) const {
  const auto limit = [&](CUfunction_attribute which) -> std::size_t { return attribute(which); };
  if (threads > limit(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) ||
      dynamic_shared_bytes > limit(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)) {
    return 0;
  }
  const std::size_t lanes = round_up(threads, 32);
  const std::size_t shared = round_up(image->shared_bytes + dynamic_shared_bytes + 1024, 128);
  const std::size_t all_shared = test_driver::attribute(
      context->device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  const std::size_t registers = round_up(std::max(1, image->registers), 8);
  return static_cast<int>(
      std::min({std::size_t{32}, 2048 / lanes, 65536 / (lanes * registers), all_shared / shared}));
}

Ref<Function> function_in(const Ref<Context>& context, const Ref<Kernel>& kernel) {
  kernel->library->load_into(context);
  if (const auto known = kernel->functions.find(context->id); known != kernel->functions.end()) {
    return known->second;
  }
  const KernelImage& image = kernel->image(context->device);
  Ref<Function> function = kernel->functions[context->id] = publish<Function>();
  function->kernel = kernel;
  function->context = context;
  function->image = &image;
  return function;
}

Ref<Function> function_or_kernel(CUfunction handle, const Ref<Context>& context) {
  const Ref<Kernel> kernel = find<Kernel>(reinterpret_cast<CUkernel>(handle));
  return kernel != nullptr ? function_in(context, kernel) : get<Function>(handle);
}

CUresult api::KernelGetName(const char** name, CUkernel kernel) {
  at(name) = kernel_of(kernel)->name.c_str();
  return CUDA_SUCCESS;
}

CUresult api::KernelGetFunction(CUfunction* function, CUkernel kernel) {
  at(function) = function_in(current_context(), kernel_of(kernel))->handle;
  return CUDA_SUCCESS;
}

CUresult api::KernelGetAttribute(int* value, CUfunction_attribute which, CUkernel kernel,
                                 CUdevice device) {
  at(value) = read_attribute(*kernel_of(kernel), device, which);
  return CUDA_SUCCESS;
}

CUresult api::KernelSetAttribute(CUfunction_attribute which, int value, CUkernel handle,
                                 CUdevice device) {
  const Ref<Kernel> kernel = kernel_of(handle);
  const KernelImage& image = kernel->image(device);
  return set_attribute(kernel->settings[device], image, device, which, value);
}

CUresult api::KernelSetCacheConfig(CUkernel kernel, CUfunc_cache /*config*/, CUdevice device) {
  kernel_of(kernel)->image(device);
  return CUDA_SUCCESS;
}

CUresult api::KernelGetParamInfo(CUkernel kernel, std::size_t index, std::size_t* offset,
                                 std::size_t* size) {
  return parameter_info(kernel_of(kernel)->image(current_context()->device), index, offset, size);
}

CUresult api::FuncGetName(const char** name, CUfunction function) {
  at(name) = function_of(function)->kernel->name.c_str();
  return CUDA_SUCCESS;
}

CUresult api::FuncGetAttribute(int* value, CUfunction_attribute which, CUfunction function) {
  at(value) = function_of(function)->attribute(which);
  return CUDA_SUCCESS;
}

CUresult api::FuncSetAttribute(CUfunction handle, CUfunction_attribute which, int value) {
  const Ref<Function> function = function_of(handle);
  return set_attribute(function->settings, *function->image, function->context->device, which,
                       value);
}

CUresult api::FuncSetCacheConfig(CUfunction function, CUfunc_cache /*config*/) {
  function_of(function);
  return CUDA_SUCCESS;
}

CUresult api::FuncGetParamInfo(CUfunction function, std::size_t index, std::size_t* offset,
                               std::size_t* size) {
  return parameter_info(*function_of(function)->image, index, offset, size);
}

CUresult api::FuncLoad(CUfunction function) {
  function_of(function);
  return CUDA_SUCCESS;
}

CUresult api::OccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function,
                                                        int threads, std::size_t shared_bytes) {
  require(threads > 0);
  at(blocks) = function_or_kernel(function, current_context())
                   ->blocks_per_multiprocessor(threads, shared_bytes);
  return CUDA_SUCCESS;
}

CUresult api::OccupancyMaxPotentialBlockSize(int* grid, int* block, CUfunction handle,
                                             CUoccupancyB2DSize shared_for,
                                             std::size_t shared_bytes, int limit) {
  const Ref<Function> function = function_or_kernel(handle, current_context());
  require(limit >= 0);
  const int most = function->attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  int best_blocks = 0;
  at(block) = 0;
  for (int threads = limit > 0 ? std::min(limit, most) : most; threads > 0;
       threads = (threads - 1) / 32 * 32) {
    if (shared_for != nullptr) {
      the<Driver>().mutex.unlock();
      shared_bytes = shared_for(threads);
      the<Driver>().mutex.lock();
    }
    const int blocks = function->blocks_per_multiprocessor(threads, shared_bytes);
    if (blocks * threads <= best_blocks * *block) continue;
    best_blocks = blocks;
    *block = threads;
  }
  at(grid) =
      best_blocks * attribute(function->context->device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  return CUDA_SUCCESS;
}

CUresult api::OccupancyMaxPotentialClusterSize(int* size, CUfunction function,
                                               const CUlaunchConfig* config) {
  const KernelCall call = call_for_clusters(function, at(config));
  const std::size_t required = volume(call.function->required_cluster());
  at(size) = required > 0 ? static_cast<int>(required) : call.function->largest_cluster();
  return CUDA_SUCCESS;
}

CUresult api::OccupancyMaxActiveClusters(int* clusters, CUfunction function,
                                         const CUlaunchConfig* config) {
  const KernelCall call = call_for_clusters(function, at(config));
  check_shape(call);
  const auto size = static_cast<int>(volume(cluster_of(call)));
  require(size > 0, CUDA_ERROR_INVALID_CLUSTER_SIZE);
  const Ref<Green> green = stream_of(config->hStream)->green;
  at(clusters) = resident_blocks(call, green.get()) / size;
  return CUDA_SUCCESS;
}

}  // namespace test_driver
