// How big is the allocation behind this pointer? Asked of each kind of buffer.
#include <iostream>
#include <safecu/safecu.hpp>
#include <vector>

namespace cu = safecu;

namespace {

cu::Result<bool> describe(const cu::BufferSlice<float>& buffer, cu::MemoryKind kind) {
  const CUdeviceptr inside = buffer.native_handle() + 100;
  const cu::AllocationInfo info = SAFECU_TRY(cu::allocation_info(inside));
  std::cout << "byte " << info.offset << " of " << info.size << ", " << to_string(info.kind)
            << " memory of device " << info.device_ordinal << '\n';
  return info.base == buffer.native_handle() && info.offset == 100 &&
         info.size == buffer.size_bytes() && info.kind == kind;
}

cu::Result<bool> run() {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));

  const auto pooled = SAFECU_TRY(cu::Buffer<float>::allocate(stream, 1000));
  const auto plain = SAFECU_TRY(cu::Buffer<float>::allocate_plain(device, 2000));
  const auto pinned = SAFECU_TRY(cu::PinnedBuffer<float>::allocate(device, 3000));
  const auto managed = SAFECU_TRY(cu::ManagedBuffer<float>::allocate(device, 4000));
  SAFECU_TRY(stream.sync());

  const std::vector<float> ordinary(10);
  const auto unknown = cu::allocation_info(ordinary.data());
  if (unknown || unknown.error().code() != cu::Errc::not_found) return false;
  std::cout << unknown.error().message() << '\n';

  return SAFECU_TRY(describe(pooled, cu::MemoryKind::pool)) &&
         SAFECU_TRY(describe(plain, cu::MemoryKind::plain)) &&
         SAFECU_TRY(describe(pinned, cu::MemoryKind::pinned)) &&
         SAFECU_TRY(describe(managed, cu::MemoryKind::managed));
}

}  // namespace

int main() {
  const auto right = run();
  if (!right) std::cerr << right.error().message() << '\n';
  return right.value_or(false) ? 0 : 1;
}
