// What is this device, and what is its state right now?
#include <iostream>
#include <safecu/safecu.hpp>

namespace cu = safecu;

namespace {

cu::Result<bool> run() {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto [major, minor] = device.compute_capability();
  std::cout << SAFECU_TRY(device.name()) << ", sm_" << major << minor << '\n';
  std::cout << SAFECU_TRY(device.uuid()) << " at " << SAFECU_TRY(device.pci_bus_id()) << '\n';
  std::cout << "Driver " << SAFECU_TRY(cu::driver_version()) << '\n';

  const cu::DeviceProperties properties = device.properties();
  std::cout << SAFECU_TRY(properties.multiprocessor_count()) << " multiprocessors\n";
  for (const auto& [attribute, name, value] : SAFECU_TRY(properties.list())) {
    if (name.starts_with("max_shared")) std::cout << name << ": " << value << '\n';
  }

  constexpr std::size_t heap = 32 << 20;
  SAFECU_TRY(device.set_limit(cu::ContextLimit::malloc_heap_size, heap));
  SAFECU_TRY(device.set_cache_config(cu::FunctionCache::prefer_shared));

  const cu::MemoryInfo before = SAFECU_TRY(device.memory_info());
  const auto buffer = SAFECU_TRY(cu::Buffer<char>::allocate_plain(device, 64 << 20));
  const cu::MemoryInfo after = SAFECU_TRY(device.memory_info());
  std::cout << "Free: " << before.free_bytes << " bytes, then " << after.free_bytes << '\n';

  // Other processes change the free bytes too, so only their bound can be checked.
  return after.free_bytes + buffer.size() <= after.total_bytes &&
         SAFECU_TRY(device.limit(cu::ContextLimit::malloc_heap_size)) >= heap &&
         SAFECU_TRY(device.cache_config()) == cu::FunctionCache::prefer_shared;
}

}  // namespace

int main() {
  const auto right = run();
  if (!right) std::cerr << right.error().message() << '\n';
  return right.value_or(false) ? 0 : 1;
}
