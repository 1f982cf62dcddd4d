// Where is my memory? A dropped buffer goes back to its pool, and a trim returns it to the device.
#include <iostream>
#include <safecu/safecu.hpp>

namespace cu = safecu;

namespace {

constexpr std::size_t mib = 1 << 20;

cu::Result<bool> run() {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));
  const auto table = SAFECU_TRY(cu::Buffer<char>::allocate_plain(device, 16 * mib));

  const auto pool = SAFECU_TRY(cu::MemoryPool::create(device, {.release_threshold = 256 * mib}));
  {
    const auto scratch = SAFECU_TRY(cu::Buffer<char>::allocate(stream, 64 * mib, pool));
    SAFECU_TRY(scratch.fill(stream, 0));
  }
  SAFECU_TRY(stream.sync());
  const auto kept = SAFECU_TRY(pool.statistics());  // Nothing used, 64 MiB reserved.

  const cu::MemoryReport report = SAFECU_TRY(cu::memory_report(device));
  std::cout << to_string(report) << '\n';

  SAFECU_TRY(pool.trim());
  const auto trimmed = SAFECU_TRY(pool.statistics());
  std::cout << "The trim returned " << (kept.reserved_bytes - trimmed.reserved_bytes) / mib
            << " MiB\n";

  return report.buffer_count == 1 && report.plain_buffer_bytes == table.size() &&
         report.pools.reserved_bytes >= 64 * mib && kept.used_bytes == 0 &&
         trimmed.reserved_bytes == 0;
}

}  // namespace

int main() {
  const auto right = run();
  if (!right) std::cerr << right.error().message() << '\n';
  return right.value_or(false) ? 0 : 1;
}
