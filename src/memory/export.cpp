// Naming a slice for another process.
#include <bit>

#include "device/ipc_descriptor.hpp"
#include "device/lease.hpp"
#include "memory/pool_state.hpp"
#include "memory/virtual_range.hpp"

namespace safecu::detail {
namespace {

/// Another process cannot wait for a stream of ours.
Result<void> wait_for_allocation(const Allocation& allocation) {
  const Fence* fence = allocation.pending_allocation();
  if (fence == nullptr) return {};
  Split split;
  SAFECU_TRY(split.add(*fence->timeline, "ipc_descriptor"));
  if (SAFECU_TRY(fence->timeline->wait(fence->position))) return {};
  return fail(Errc::invalid_state,
              "it was allocated on a stream that has since begun a capture; end that first");
}

/// Unlike the system's number, it is the same in every container, and never given out again.
Result<std::uint64_t> id_of_process() {
  static constinit std::atomic<std::uint64_t> id{0};
  std::uint64_t none = 0;
  std::uint64_t drawn = 0;
  if (getentropy(&drawn, sizeof drawn) != 0) return errno_failure("numbering the process");
  id.compare_exchange_strong(none, drawn);
  return id.load();
}

Result<IpcDescriptor> export_plain(Allocation& allocation, IpcSubject subject) {
  CUipcMemHandle handle{};
  SAFECU_TRY(check(api().IpcGetMemHandle(&handle, allocation.memory().address)));
  subject.kind = IpcSubject::Kind::plain;
  subject.pool = SAFECU_TRY(id_of_process());
  subject.allocation = allocation.identity();
  subject.handle = std::bit_cast<decltype(subject.handle)>(handle);
  return DescriptorState::make(subject, SAFECU_TRY(grant_lease(hold(allocation))));
}

Result<IpcDescriptor> export_from_pool(Allocation& allocation, const PoolState& pool,
                                       IpcSubject subject) {
  SAFECU_TRY(wait_for_allocation(allocation));
  CUmemPoolPtrExportData handle{};
  SAFECU_TRY(check(api().MemPoolExportPointer(&handle, allocation.memory().address)));
  const bool pinned = pool.kind() == MemoryKind::pinned;
  subject.kind = pinned ? IpcSubject::Kind::pinned_pool : IpcSubject::Kind::device_pool;
  subject.handle = std::bit_cast<decltype(subject.handle)>(handle);
  subject.pool = pool.ipc_id();
  subject.allocation = allocation.identity();
  std::vector<IpcFile> files(2);
  files[1].file = SAFECU_TRY(OwnedFile::duplicate(pool.ipc_file()));
  files[0].file = SAFECU_TRY(grant_lease(hold(allocation)));
  return DescriptorState::make(subject, std::move(files));
}

/// The driver counts who has a chunk's file, so this needs no lease.
Result<IpcDescriptor> export_chunks(VirtualRange& range, AddressRange slice, IpcSubject subject) {
  const auto [chunks, first] = range.chunks_of(slice);
  subject.kind = IpcSubject::Kind::virtual_memory;
  subject.offset = slice.first - first;
  subject.whole_size = 0;
  std::vector<IpcFile> files;
  for (const Ref<PhysicalChunk>& chunk : chunks) {
    int fd = -1;
    SAFECU_TRY(check(api().MemExportToShareableHandle(&fd, chunk->handle,
                                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
                     "opening a file for chunk ", files.size(), " of ", chunks.size(),
                     " (see ulimit -n)"));
    files.push_back({OwnedFile(fd), chunk->size});
    subject.whole_size += chunk->size;
  }
  return DescriptorState::make(subject, std::move(files));
}

Result<IpcDescriptor> export_slice(const Bytes& bytes, bool writable) {
  Allocation& allocation = *SAFECU_TRY(state_of(bytes));
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(allocation.context()->native()));
  IpcSubject subject = SAFECU_TRY(subject_on(*allocation.context(), IpcSubject::Kind::empty));
  subject.writable = writable ? 1 : 0;
  if (bytes.size == 0) return DescriptorState::make(subject, std::vector<IpcFile>());
  subject.whole_size = allocation.memory().size;
  subject.offset = bytes.address - allocation.memory().address;
  subject.size = bytes.size;

  const Allocation::Source source = allocation.source();
  if (source.is_plain) return export_plain(allocation, subject);
  if (source.pool != nullptr && source.pool->ipc_file() >= 0) {
    return export_from_pool(allocation, *source.pool, subject);
  }
  if (source.range != nullptr && source.range->options().ipc_enabled) {
    return export_chunks(*source.range, {bytes.address, bytes.size}, subject);
  }
  return fail(Errc::invalid_argument,
              "it must come from allocate_plain, or from a MemoryPool or VirtualBuffer with "
              "ipc_enabled, in this process");
}

}  // namespace

Result<IpcDescriptor> Bytes::ipc_descriptor(bool writable) const {
  const Bytes kept = *this;  // Granting a lease can run a user's destructor.
  return during(export_slice(kept, writable), "sharing a buffer", name_of(kept.allocation));
}

}  // namespace safecu::detail
