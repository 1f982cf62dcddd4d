// Opening memory that another process has named.
#include <bit>
#include <map>

#include "device/ipc_descriptor.hpp"
#include "device/lease.hpp"
#include "memory/pool_backing.hpp"
#include "memory/virtual_range.hpp"
#include "resource/registry.hpp"
#include "resource/room.hpp"

namespace safecu::detail {
namespace {

/// The driver takes a file descriptor in place of a pointer.
void* as_os_handle(int fd) { return reinterpret_cast<void*>(static_cast<std::intptr_t>(fd)); }

/// Another process's pool, opened once for all its buffers in a context. Its calls need a relaxed
/// scope.
class ImportedPool final : public Resource {
 public:
  static Result<Ref<ImportedPool>> open(const Ref<Context>& context, std::uint64_t id, int fd,
                                        bool needs_access) {
    SAFECU_TRY(require_pools(*context, "a pool's buffer"));
    SAFECU_TRY(context->prepare_pools());
    auto pool = registry<ImportedPool>().find_or_add(
        [&](const ImportedPool& other) {
          return other.id_ == id && other.context().get() == context.get();
        },
        [&] { return new ImportedPool(context, id); });
    const std::lock_guard lock(pool->mutex_);
    if (pool->native_ == nullptr) {
      CUmemoryPool native = nullptr;
      SAFECU_TRY(check(api().MemPoolImportFromShareableHandle(
          &native, as_os_handle(fd), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0)));
      pool->native_ = native;
    }
    if (needs_access && !pool->has_access_) {
      SAFECU_TRY(grant_pool_access(pool->native_, context->ordinal()));
      pool->has_access_ = true;
    }
    return pool;
  }

  /// The driver does not count the imports of an allocation: its first free would unmap them all.
  Result<CUdeviceptr> add_import(const IpcSubject& subject) {
    const std::lock_guard lock(mutex_);
    if (const auto open = open_.find(subject.allocation); open != open_.end()) {
      ++open->second.imports;
      return open->second.address;
    }
    auto handle = std::bit_cast<CUmemPoolPtrExportData>(subject.handle);
    CUdeviceptr address = 0;
    SAFECU_TRY(check(api().MemPoolImportPointer(&address, native_, &handle)));
    open_.emplace(subject.allocation, Opened{address, 1});
    return address;
  }

  /// The free has ended on return, as it must before the exporter's.
  CUresult remove_import(std::uint64_t allocation) {
    const std::lock_guard lock(mutex_);
    Opened& opened = open_.at(allocation);
    if (opened.imports == 1) {
      if (const CUresult freed = api().MemFree(opened.address); freed != CUDA_SUCCESS) return freed;
    }
    if (--opened.imports == 0) open_.erase(allocation);
    return CUDA_SUCCESS;
  }

 private:
  struct Opened {
    CUdeviceptr address;
    std::size_t imports;
  };

  ImportedPool(Ref<Context> context, std::uint64_t id) : Resource(std::move(context)), id_(id) {}
  ~ImportedPool() override { registry<ImportedPool>().remove(*this); }

  // As for the pools that this process shares: see PoolState::release.
  CUresult release() noexcept override {
    return native_ != nullptr ? api().MemPoolDestroy(native_) : CUDA_SUCCESS;
  }
  Blocking blocking() const noexcept override { return Blocking::plain; }

  const std::uint64_t id_;
  std::mutex mutex_;
  CUmemoryPool native_ = nullptr;
  bool has_access_ = false;
  std::map<std::uint64_t, Opened> open_;
};

/// Plain or pool memory of another process, which keeps it until the lease is closed.
class ImportedBacking final : public Backing {
 public:
  /// `pool` is null for plain memory.
  ImportedBacking(OwnedFile lease, Ref<ImportedPool> pool, const IpcSubject& subject)
      : lease_(std::move(lease)),
        pool_(std::move(pool)),
        allocation_(subject.allocation),
        is_pinned_(subject.kind == IpcSubject::Kind::pinned_pool) {}

  bool reachable_from(const Allocation& allocation, const Context& other) const override {
    return pool_ && other.ordinal() == allocation.context()->ordinal();
  }
  bool host_visible() const override { return is_pinned_; }
  CountedAs counted_as() const override { return CountedAs::imported; }

  CUresult free(const Allocation& allocation) noexcept override {
    return pool_ ? pool_->remove_import(allocation_)
                 : api().IpcCloseMemHandle(allocation.memory().address);
  }
  Blocking blocking() const noexcept override { return Blocking::plain; }

 private:
  OwnedFile lease_;
  Ref<ImportedPool> pool_;
  std::uint64_t allocation_;
  bool is_pinned_;
};

Result<Ref<Allocation>> import_plain(const Ref<Context>& context, const DescriptorState& from) {
  OwnedFile lease = SAFECU_TRY(take_lease(from.fds[0]));
  Allocation::Memory memory{0, from.subject.whole_size, MemoryKind::plain};
  SAFECU_TRY(check(api().IpcOpenMemHandle(&memory.address,
                                          std::bit_cast<CUipcMemHandle>(from.subject.handle),
                                          CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)));
  return make_allocation(ImportedBacking(std::move(lease), {}, from.subject), context, memory);
}

Result<Ref<Allocation>> import_from_pool(const Ref<Context>& context, const DescriptorState& from,
                                         bool is_home) {
  const IpcSubject& subject = from.subject;
  OwnedFile lease = SAFECU_TRY(take_lease(from.fds[0]));
  Ref<ImportedPool> pool =
      SAFECU_TRY(ImportedPool::open(context, subject.pool, from.fds[1], !is_home));
  const bool pinned = subject.kind == IpcSubject::Kind::pinned_pool;
  const Allocation::Memory memory{SAFECU_TRY(pool->add_import(subject)), subject.whole_size,
                                  pinned ? MemoryKind::pinned : MemoryKind::pool};
  return make_allocation(ImportedBacking(std::move(lease), std::move(pool), subject), context,
                         memory);
}

Result<Ref<Allocation>> import_chunks(const Ref<Context>& context, const DescriptorState& from) {
  SAFECU_TRY(
      require_feature(*context, DeviceAttribute::handle_type_posix_file_descriptor_supported));
  PhysicalChunks chunks;
  for (const IpcFile& each : from.files) {
    CUmemGenericAllocationHandle handle = 0;
    SAFECU_TRY(check(api().MemImportFromShareableHandle(&handle, as_os_handle(each.file.fd()),
                                                        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)));
    chunks.push_back(make_ref<PhysicalChunk>(context, handle, each.size, CountedAs::imported));
  }
  const std::size_t size = from.subject.whole_size;
  return VirtualRange::create(context, {}, size, chunks, size);
}

Result<void> check_use(const IpcSubject& subject, const ImportAs& use) {
  using enum IpcSubject::Kind;
  if (subject.kind == event) return fail(Errc::invalid_argument, "the descriptor names an event");
  if (use.writable && subject.writable == 0) {
    return fail(Errc::invalid_argument,
                "it was shared read-only; import a slice of const elements");
  }
  if (use.pinned && subject.kind != pinned_pool && subject.kind != empty) {
    return fail(Errc::invalid_argument, "it is device memory; import it as a BufferSlice");
  }
  return {};
}

Result<Bytes> import_slice(const Ref<Context>& context, const DescriptorState& from,
                           const ImportAs& use) {
  const IpcSubject& subject = from.subject;
  SAFECU_TRY(check_use(subject, use));
  if (subject.size == 0) return empty_bytes(context);
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context->native()));
  bool is_home = false;  // Pinned memory's home is the host.
  if (subject.kind != IpcSubject::Kind::pinned_pool) {
    const int home = SAFECU_TRY(home_of(subject));
    is_home = home == context->ordinal();
    if (!is_home) SAFECU_TRY(require_peer(context->ordinal(), home));
  }
  const auto open = [&] {
    if (subject.kind == IpcSubject::Kind::plain) return import_plain(context, from);
    if (subject.kind == IpcSubject::Kind::virtual_memory) return import_chunks(context, from);
    return import_from_pool(context, from, is_home);
  };
  Ref<Allocation> whole = SAFECU_TRY(open());
  const CUdeviceptr address = whole->memory().address + subject.offset;
  return Bytes{std::move(whole), address, subject.size}.cast(use.element, use.alignment);
}

}  // namespace

Result<Bytes> import_memory(const Device& device, const IpcDescriptor& descriptor,
                            const ImportAs& use) {
  // Earlier imports that were dropped keep their exporters' memory.
  serve_drops({.blocking = WaitPolicy::when_idle, .only = Blocking::plain});
  const auto open = [&] { return import_slice(context_of(device), contents_of(descriptor), use); };
  return during(with_room(*context_of(device), open), "importing a buffer of ",
                descriptor.size_bytes(), " bytes on device ", device.ordinal());
}

}  // namespace safecu::detail
