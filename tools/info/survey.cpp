#include "survey.hpp"

#include <algorithm>
#include <safecu/library/library.hpp>

namespace info {
namespace {

using safecu::Device;
using safecu::Result;

Result<DeviceFacts> survey_device(const Device& device, bool attributes) {
  DeviceFacts facts;
  facts.ordinal = device.ordinal();
  facts.name = SAFECU_TRY(device.name());
  facts.uuid = SAFECU_TRY(device.uuid());
  facts.pci_bus_id = SAFECU_TRY(device.pci_bus_id());
  facts.compute_capability = device.compute_capability();
  facts.multiprocessors = SAFECU_TRY(device.properties().multiprocessor_count());
  facts.memory = SAFECU_TRY(device.memory_info());
  if (attributes) facts.attributes = SAFECU_TRY(device.properties().list());
  return facts;
}

Result<BestLaunch> best_launch(const safecu::KernelOccupancy& queries, const Device& device) {
  const int block = SAFECU_TRY(queries.max_potential_block_size(0, 0, device)).max_block_size;
  const int blocks = SAFECU_TRY(queries.max_active_blocks_per_multiprocessor(block, 0, device));
  const int warp = SAFECU_TRY(device.properties().warp_size());
  const int room = SAFECU_TRY(device.properties().max_threads_per_multiprocessor());
  const int warps = blocks * ((block + warp - 1) / warp);
  return BestLaunch{block, blocks, static_cast<double>(warps * warp) / room};
}

}  // namespace

Result<Machine> survey_machine(std::optional<int> ordinal, bool attributes) {
  Machine machine;
  machine.driver_version = SAFECU_TRY(safecu::driver_version());
  const int count = ordinal ? 1 : SAFECU_TRY(Device::count());
  for (int index = 0; index < count; ++index) {
    const Device device = SAFECU_TRY(Device::open(ordinal.value_or(index)));
    machine.devices.push_back(SAFECU_TRY(survey_device(device, attributes)));
  }
  return machine;
}

Result<Image> survey_image(const std::filesystem::path& file, int ordinal) {
  const Device device = SAFECU_TRY(Device::open(ordinal));
  const auto library = SAFECU_TRY(safecu::Library::load_file(device, file));
  const auto kernels = SAFECU_TRY(library.kernels());
  Image image;
  image.file = file.string();
  image.device = SAFECU_TRY(survey_device(device, false));
  for (const safecu::LibraryKernel& kernel : kernels) {
    KernelFacts& facts = image.kernels.emplace_back();
    facts.info = SAFECU_TRY(kernel.info(device));
    if (const auto best = best_launch(kernel.occupancy(), device)) facts.best = *best;
  }
  std::ranges::sort(image.kernels, [](const KernelFacts& left, const KernelFacts& right) {
    return left.info.demangled_name < right.info.demangled_name;
  });
  return image;
}

std::string dotted(safecu::ComputeCapability capability) {
  return std::to_string(capability.major) + "." + std::to_string(capability.minor);
}

std::string dotted(int cuda_version) {
  return std::to_string(cuda_version / 1000) + "." + std::to_string(cuda_version % 1000 / 10);
}

}  // namespace info
