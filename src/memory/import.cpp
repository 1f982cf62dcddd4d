// Opening memory that another process has named.
#include <bit>
#include <map>
#include <safecu/resource/drop.hpp>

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

  CUmemoryPool native() const { return native_; }

 private:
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
};

/// The plain and pool allocations of other processes that this one has open. Each is opened once,
/// with one lease, however often it is imported: the driver's first free of a pool's would unmap
/// them all, and dropped imports that wait for their release must not use up the process's files.
class OpenImports {
 public:
  using Key = std::pair<std::uint64_t, std::uint64_t>;

  /// `pool` is null for plain memory. These two need a relaxed scope.
  Result<CUdeviceptr> add(const Context& context, const IpcSubject& subject, OwnedFile lease,
                          const ImportedPool* pool) {
    const std::lock_guard lock(mutex_);
    if (const auto found = open_.find(key_of(subject)); found != open_.end()) {
      Opened& opened = found->second;
      if (opened.context != context.id()) {
        return fail(Errc::invalid_state, "it is open in another context, on device ",
                    opened.ordinal, " (drop those imports and call collect())");
      }
      ++opened.imports;
      return opened.address;
    }
    CUdeviceptr address = 0;
    auto in_pool = std::bit_cast<CUmemPoolPtrExportData>(subject.handle);
    SAFECU_TRY(
        check(pool != nullptr
                  ? api().MemPoolImportPointer(&address, pool->native(), &in_pool)
                  : api().IpcOpenMemHandle(&address, std::bit_cast<CUipcMemHandle>(subject.handle),
                                           CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)));
    open_.emplace(key_of(subject),
                  Opened{address, 1, context.id(), context.ordinal(), std::move(lease)});
    return address;
  }

  /// The free has ended on return, as it must before the exporter's.
  CUresult remove(const Key& key, bool is_from_pool) {
    const std::lock_guard lock(mutex_);
    Opened& opened = open_.at(key);
    CUresult closed = CUDA_SUCCESS;
    if (opened.imports == 1) {
      closed =
          is_from_pool ? api().MemFree(opened.address) : api().IpcCloseMemHandle(opened.address);
    }
    if ((closed == CUDA_SUCCESS || is_fatal(closed)) && --opened.imports == 0) open_.erase(key);
    return is_fatal(closed) ? CUDA_SUCCESS : closed;
  }

  static Key key_of(const IpcSubject& subject) { return {subject.pool, subject.allocation}; }

 private:
  struct Opened {
    CUdeviceptr address;
    std::size_t imports;
    std::uint64_t context;
    int ordinal;
    OwnedFile lease;
  };

  std::mutex mutex_;
  std::map<Key, Opened> open_;
};

/// Plain or pool memory of another process.
class ImportedBacking final : public Backing {
 public:
  /// `pool` is null for plain memory.
  ImportedBacking(Ref<ImportedPool> pool, const IpcSubject& subject)
      : pool_(std::move(pool)),
        key_(OpenImports::key_of(subject)),
        is_pinned_(subject.kind == IpcSubject::Kind::pinned_pool) {}

  bool reachable_from(const Allocation& allocation, const Context& other) const override {
    return pool_ && other.ordinal() == allocation.context()->ordinal();
  }
  bool host_visible() const override { return is_pinned_; }
  CountedAs counted_as() const override { return CountedAs::imported; }

  CUresult free(const Allocation& /*allocation*/) noexcept override {
    return immortal<OpenImports>().remove(key_, static_cast<bool>(pool_));
  }
  Blocking blocking() const noexcept override { return Blocking::plain; }

 private:
  Ref<ImportedPool> pool_;
  OpenImports::Key key_;
  bool is_pinned_;
};

Result<Ref<Allocation>> import_leased(const Ref<Context>& context, const DescriptorState& from,
                                      bool is_home) {
  const IpcSubject& subject = from.subject;
  OwnedFile lease = SAFECU_TRY(take_lease(from.fds[0]));
  Allocation::Memory memory{0, subject.whole_size, MemoryKind::plain};
  Ref<ImportedPool> pool;
  if (subject.kind != IpcSubject::Kind::plain) {
    pool = SAFECU_TRY(ImportedPool::open(context, subject.pool, from.fds[1], !is_home));
    const bool pinned = subject.kind == IpcSubject::Kind::pinned_pool;
    memory.kind = pinned ? MemoryKind::pinned : MemoryKind::pool;
  }
  memory.address =
      SAFECU_TRY(immortal<OpenImports>().add(*context, subject, std::move(lease), pool.get()));
  return make_allocation(ImportedBacking(std::move(pool), subject), context, memory);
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
  Ref<Allocation> whole = SAFECU_TRY(subject.kind == IpcSubject::Kind::virtual_memory
                                         ? import_chunks(context, from)
                                         : import_leased(context, from, is_home));
  const CUdeviceptr address = whole->memory().address + subject.offset;
  return Bytes{std::move(whole), address, subject.size}.cast(use.element, use.alignment);
}

}  // namespace

Result<Bytes> import_memory(const Device& device, const IpcDescriptor& descriptor,
                            const ImportAs& use) {
  // Earlier imports that were dropped keep their exporters' memory.
  serve_drops({.blocking = WaitPolicy::when_idle, .only = Blocking::plain});
  const auto open = [&] { return import_slice(context_of(device), contents_of(descriptor), use); };
  Result<Bytes> imported = with_room(*context_of(device), open);
  if (!imported && imported.error().code() == Errc::io_error) {  // They keep a file each, too.
    static_cast<void>(collect());
    imported = open();
  }
  return during(std::move(imported), "importing a buffer of ", descriptor.size_bytes(),
                " bytes on device ", device.ordinal());
}

}  // namespace safecu::detail
