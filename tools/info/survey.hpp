// What safecu-info finds out, and the two ways in which it prints that.
#pragma once

#include <filesystem>
#include <optional>
#include <safecu/device/properties.hpp>
#include <safecu/library/kernel_info.hpp>
#include <string>
#include <vector>

namespace info {

struct DeviceFacts {
  int ordinal = 0;
  std::string name;
  std::string uuid;
  std::string pci_bus_id;
  safecu::ComputeCapability compute_capability;
  int multiprocessors = 0;
  safecu::MemoryInfo memory;
  std::vector<safecu::DeviceAttributeValue> attributes;  ///< Empty unless asked for.
};

struct Machine {
  int driver_version = 0;
  std::vector<DeviceFacts> devices;
};

/// The launch with the highest occupancy, with no dynamic shared memory.
struct BestLaunch {
  int block_size = 0;
  int blocks_per_multiprocessor = 0;
  double occupancy = 0;  ///< The share of a multiprocessor's warps that are resident.
};

struct KernelFacts {
  safecu::KernelInfo info;
  std::optional<BestLaunch> best;  ///< Empty where the driver has no answer.
};

struct Image {
  std::string file;
  DeviceFacts device;
  std::vector<KernelFacts> kernels;  ///< Sorted by demangled name.
};

/// One device, or all of them.
[[nodiscard]] safecu::Result<Machine> survey_machine(std::optional<int> ordinal, bool attributes);

/// Loads the file's kernels on one device, and launches none.
[[nodiscard]] safecu::Result<Image> survey_image(const std::filesystem::path& file, int ordinal);

/// "9.0".
std::string dotted(safecu::ComputeCapability capability);

/// "13.0" for 13000.
std::string dotted(int cuda_version);

std::string as_text(const Machine& machine);
std::string as_text(const Image& image, bool params);
std::string as_json(const Machine& machine);
std::string as_json(const Image& image);

}  // namespace info
