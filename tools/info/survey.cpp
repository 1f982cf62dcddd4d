#include "survey.hpp"

namespace info {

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

std::string dotted(safecu::ComputeCapability capability) {
  return std::to_string(capability.major) + "." + std::to_string(capability.minor);
}

std::string dotted(int cuda_version) {
  return std::to_string(cuda_version / 1000) + "." + std::to_string(cuda_version % 1000 / 10);
}

}  // namespace info
