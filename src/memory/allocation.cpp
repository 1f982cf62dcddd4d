#include "memory/allocation.hpp"

#include "memory/usage.hpp"

namespace safecu::detail {
namespace {

// Reuse would hide a dangling pointer from AddressSanitizer.
#if defined(__SANITIZE_ADDRESS__)
constexpr bool reuse_blocks = false;
#elif defined(__clang__)
constexpr bool reuse_blocks = !__has_feature(address_sanitizer);
#else
constexpr bool reuse_blocks = true;
#endif

/// Frees pool memory that no work uses any more, without waiting for any. After cuMemFree, driver
/// 580 can go on counting it among its pool's used bytes.
CUresult free_idle_pool_memory(CUdeviceptr address, CUstream idle) {
  const CUresult result = api().MemFreeAsync(address, idle);
  // Only a synchronization makes the pool count it as free.
  if (result == CUDA_SUCCESS) undo([&] { return api().StreamSynchronize(idle); }, "ending a free");
  return result;
}

}  // namespace

Blocking blocking_kind(MemoryKind kind) {
  if (kind == MemoryKind::pinned) return Blocking::pinned;
  return kind == MemoryKind::managed ? Blocking::managed : Blocking::plain;
}

Allocation::Allocation(Ref<Context> context, const Memory& memory)
    : Resource(std::move(context)), memory_(memory) {
  if (memory.kind == MemoryKind::pinned || memory.kind == MemoryKind::managed) set_host_visible();
}

Allocation::Allocation(Timeline& allocated_on, CUdeviceptr address, std::size_t size,
                       PoolState* pool)
    : Resource(allocated_on),
      memory_{address, size, MemoryKind::pool},
      owned_(true),
      pool_(Ref<PoolState>::share(pool)) {
  count(1);
}

void* Allocation::operator new(std::size_t size) {
  void* spare = std::exchange(ThreadCounters::of_this_thread().spare_block, nullptr);
  return spare != nullptr ? spare : ::operator new(size);
}

void Allocation::operator delete(void* object) noexcept {
  if (reuse_blocks) object = std::exchange(ThreadCounters::of_this_thread().spare_block, object);
  if (object != nullptr) ::operator delete(object);
}

Allocation::~Allocation() { count(-1); }

void Allocation::count(int sign) const {
  if (owned_ && !host_visible())
    ThreadCounters::of_this_thread().count(context()->ordinal(), memory_.kind, memory_.size, sign);
}

Ref<Allocation> Allocation::owning(Ref<Context> context, const Memory& memory, Ref<PoolState> pool,
                                   Ref<Resource> keeper) {
  auto allocation = Ref<Allocation>::adopt(new Allocation(std::move(context), memory));
  allocation->owned_ = memory.address != 0;
  allocation->pool_ = std::move(pool);
  allocation->keeper_ = std::move(keeper);
  allocation->count(1);
  return allocation;
}

Ref<Allocation> Allocation::in_order(Timeline& allocated_on, CUdeviceptr address, std::size_t size,
                                     PoolState* pool) {
  return Ref<Allocation>::adopt(new Allocation(allocated_on, address, size, pool));
}

Ref<Allocation> Allocation::borrowing(Ref<Context> context, const Memory& memory,
                                      Ref<Resource> keeper) {
  auto allocation = Ref<Allocation>::adopt(new Allocation(std::move(context), memory));
  allocation->keeper_ = std::move(keeper);
  return allocation;
}

Ref<Allocation> Allocation::in_graph(Ref<Context> context, const Memory& memory,
                                     std::uint64_t graph) {
  auto allocation = borrowing(std::move(context), memory, {});
  allocation->set_graph(graph);
  return allocation;
}

bool Allocation::reachable_from(const Context& other) const {
  if (memory_.address == 0 || host_visible() || other.id() == context()->id()) return true;
  if (memory_.kind == MemoryKind::plain) return other.has_peer(*context());
  if (other.ordinal() == context()->ordinal()) return true;  // Pools belong to devices.
  if (pool_ && other.ordinal() < 64 && (pool_->open_to >> other.ordinal() & 1) != 0) return true;
  const bool current_pool = graph() == 0 && (!pool_ || !pool_->owned);
  return current_pool && other.has_peer_device(context()->ordinal());
}

CUresult Allocation::release() noexcept {
  if (!owned_) return CUDA_SUCCESS;
  // Freed on the stream that allocated it, pool memory is ready for that stream's next allocation.
  Timeline* origin = allocation_timeline();
  if (origin != nullptr && may_record_on(*origin) && release_in_order(*origin)) return CUDA_SUCCESS;
  if (memory_.from_pool) return free_idle_pool_memory(memory_.address, context()->pool_stream());
  if (memory_.kind != MemoryKind::pinned) return api().MemFree(memory_.address);
  return api().MemFreeHost(reinterpret_cast<void*>(memory_.address));
}

// cuMemFree and cuMemFreeHost synchronize with the device.
Blocking Allocation::blocking() const noexcept {
  return owned_ && !memory_.from_pool ? blocking_kind(memory_.kind) : Blocking::no;
}

bool Allocation::release_in_order(Timeline& timeline) noexcept {
  const bool queued = owned_ && memory_.kind == MemoryKind::pool && !keeper_ &&
                      timeline.context()->ordinal() == context()->ordinal() &&
                      timeline.free_in_order(memory_.address);
  if (queued && pool_ && pool_->owned) pool_->note_use(timeline);  // See PoolState::release.
  return queued;
}

}  // namespace safecu::detail
