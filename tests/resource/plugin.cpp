// A shared object with its own copy of safecu, which leaves drops in the queue.
#include <optional>
#include <safecu/safecu.hpp>

namespace {

std::optional<safecu::Buffer<char>> in_a_static;

safecu::Result<void> run(CUdeviceptr* addresses) {
  const auto device = SAFECU_TRY(safecu::Device::open(0));
  const auto stream = SAFECU_TRY(safecu::Stream::create(device));
  const auto pinned = SAFECU_TRY(safecu::PinnedBuffer<char>::allocate(device, 64));
  const auto pooled = SAFECU_TRY(safecu::Buffer<char>::allocate(stream, 64));
  in_a_static = SAFECU_TRY(safecu::Buffer<char>::allocate_plain(device, 64));
  addresses[0] = pinned.native_handle();
  addresses[1] = in_a_static->native_handle();
  SAFECU_TRY(pooled.copy_from(stream, pinned));
  return stream.launch_host_callback([] {});
}

}  // namespace

/// Gives the addresses of two buffers, and returns how many drops are queued.
extern "C" [[gnu::visibility("default")]] std::size_t leave_drops(CUdeviceptr* addresses) {
  return run(addresses) ? safecu::pending_drops() : 0;
}
