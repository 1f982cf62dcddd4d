// The two simulated devices.
#include <cstdio>
#include <cstring>

#include "test_driver/context.hpp"

namespace test_driver {
namespace {

struct Values {
  CUdevice_attribute attribute;
  int first;
  int second;
};

// Texture and surface limits are all 16,384, and what else is missing here is 0.
constexpr std::array attribute_values{
    Values{CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024, 1024},
    Values{CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024, 1024},
    Values{CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024, 1024},
    Values{CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64, 64},
    Values{CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 2147483647, 2147483647},
    Values{CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535, 65535},
    Values{CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535, 65535},
    Values{CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 49152, 49152},
    Values{CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY, 65536, 65536},
    Values{CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32, 32},
    Values{CU_DEVICE_ATTRIBUTE_MAX_PITCH, 2147483647, 2147483647},
    Values{CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536, 65536},
    Values{CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1980000, 1410000},
    Values{CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, 512, 512},
    Values{CU_DEVICE_ATTRIBUTE_GPU_OVERLAP, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 132, 108},
    Values{CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_SURFACE_ALIGNMENT, 512, 512},
    Values{CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_ECC_ENABLED, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, 0x18, 0x2a},
    Values{CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 2619000, 1215000},
    Values{CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120, 5120},
    Values{CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 52428800, 41943040},
    Values{CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048, 2048},
    Values{CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT, 3, 3},
    Values{CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, 0, 0},
    Values{CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT, 32, 32},
    Values{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9, 8},
    Values{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0, 0},
    Values{CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 233472, 167936},
    Values{CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 65536, 65536},
    Values{CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO, 2, 2},
    Values{CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 232448, 166912},
    Values{CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 32, 32},
    Values{CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE, 32768000, 26214400},
    Values{CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE, 134213632, 134213632},
    Values{CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK, 1024, 1024},
    Values{CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, 1, 0},
    Values{CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT, 4, 1},
    Values{CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED, 1, 0},
    Values{CU_DEVICE_ATTRIBUTE_UNIFIED_FUNCTION_POINTERS, 1, 0},
    Values{CU_DEVICE_ATTRIBUTE_NUMA_ID, -1, -1},
    Values{CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 1, 0},
    Values{CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, 1, 1},
    Values{CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR, 1, 1},
#if CUDA_VERSION >= 12090
    Values{CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED, 1, 1},
#endif
};

constexpr auto attribute_table = [] {
  std::array<std::array<int, 2>, CU_DEVICE_ATTRIBUTE_MAX> table{};
  for (int i = 21; i <= 77; ++i) {
    if (i <= 29 || i >= 42) table[i] = {16384, 16384};
  }
  for (const Values& row : attribute_values) table[row.attribute] = {row.first, row.second};
  return table;
}();

}  // namespace

void check_device(CUdevice device) {
  require(device >= 0 && device < the<Driver>().device_count, CUDA_ERROR_INVALID_DEVICE);
}

int attribute(CUdevice device, CUdevice_attribute which) {
  check_device(device);
  return static_cast<int>(which) == the<Driver>().lacking_attribute
             ? 0
             : attribute_table[which][device];
}

int architecture(CUdevice device) {
  return 10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
}

std::size_t total_memory(CUdevice device) {
  check_device(device);
  return (device == 0 ? 81'000 : 40'000) * mebibyte;
}

CUresult api::DeviceGetCount(int* count) {
  at(count) = the<Driver>().device_count;
  return CUDA_SUCCESS;
}

CUresult api::DeviceGetName(char* name, int length, CUdevice device) {
  require(length > 0);
  std::snprintf(&at(name), length, "Simulated sm_%d GPU", architecture(device));
  return CUDA_SUCCESS;
}

CUresult api::DeviceGetUuid(CUuuid* uuid, CUdevice device) {
  check_device(device);
  int next = 0xa0 + 16 * device;
  for (char& byte : at(uuid).bytes) byte = static_cast<char>(next++);
  return CUDA_SUCCESS;
}

CUresult api::DeviceGetPCIBusId(char* text, int length, CUdevice device) {
  require(length > 0);
  std::snprintf(&at(text), length, "0000:%02X:00.0",
                attribute(device, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID));
  return CUDA_SUCCESS;
}

CUresult api::DeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  const int number = which;
  const int last_in_12_4 = 134;
  require(number > 0 && number < CU_DEVICE_ATTRIBUTE_MAX);
  require(number <= last_in_12_4 || the<Driver>().version > 12040);
  at(value) = attribute(device, which);
  return CUDA_SUCCESS;
}

CUresult api::DeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  check_device(device);
  check_device(peer);
  at(can) = device != peer;
  return CUDA_SUCCESS;
}

}  // namespace test_driver
