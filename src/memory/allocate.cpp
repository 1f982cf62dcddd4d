// Allocating each kind of memory.
#include <bit>
#include <safecu/memory/host_buffer.hpp>
#include <safecu/memory/query.hpp>

#include "memory/address_index.hpp"
#include "memory/managed_backing.hpp"
#include "memory/pinned_backing.hpp"
#include "memory/plain_backing.hpp"
#include "memory/pool_backing.hpp"
#include "resource/room.hpp"

namespace safecu::detail {
namespace {

bool is_host_pool(const PoolState* pool) {
  return pool != nullptr && pool->kind() != MemoryKind::pool;
}

/// `where` is a context or a timeline.
template <class Where>
[[gnu::noinline]] Bytes host_pool_bytes(PoolState& pool, Where& where, CUdeviceptr address,
                                        std::size_t size) {
  return bytes_of(
      make_allocation(HostPoolBacking(pool.kind(), &pool), where, {address, size, pool.kind()}));
}

/// Allocates without a stream of the user's, for use on any.
Result<Bytes> on_pool_stream(const Ref<Context>& context, PoolState* pool, std::size_t size) {
  const CUstream stream = context->pool_stream();
  CUdeviceptr address = 0;
  SAFECU_TRY(check(pool != nullptr
                       ? api().MemAllocFromPoolAsync(&address, size, pool->native, stream)
                       : api().MemAllocAsync(&address, size, stream)));
  undo([&] { return api().StreamSynchronize(stream); }, "waiting for an allocation");
  if (is_host_pool(pool)) return host_pool_bytes(*pool, context, address, size);
  return bytes_of(make_allocation(PoolBacking(pool), context, {address, size, MemoryKind::pool}));
}

/// On a capturing stream the driver would make an allocation node.
[[gnu::noinline]] Result<Bytes> beside_capture(const Ref<Context>& context, PoolState* pool,
                                               std::size_t size) {
  Scope scope;
  SAFECU_TRY(scope.enter(context->native()));
  return on_pool_stream(context, pool, size);
}

Result<Bytes> from_pool(StreamState& stream, PoolState* pool, std::size_t size) {
  const Ref<Context>& context = stream.context();
  Timeline& timeline = stream.timeline();
  Scope scope;
  SAFECU_TRY(scope.enter_for(stream.native(), context->native()));
  SAFECU_TRY(scope.relax());
  std::optional<StreamGate::Queuing> at_gate;  // So that no replay begins a capture meanwhile.
  if (timeline.may_capture()) {
    at_gate.emplace(timeline.gate());
    if (SAFECU_TRY(timeline.capturing())) {
      at_gate.reset();
      return beside_capture(context, pool, size);
    }
  }
  CUdeviceptr address = 0;
  const CUresult result =
      pool != nullptr ? api().MemAllocFromPoolAsync(&address, size, pool->native, stream.native())
                      : api().MemAllocAsync(&address, size, stream.native());
  at_gate.reset();
  if (result != CUDA_SUCCESS) [[unlikely]] {
    const bool capped = pool != nullptr && result == CUDA_ERROR_OUT_OF_MEMORY;
    return driver_failure(result, {capped ? "the pool may have its own limit" : ""});
  }
  if (is_host_pool(pool)) [[unlikely]]
    return host_pool_bytes(*pool, timeline, address, size);
  return bytes_of(make_allocation(PoolBacking(pool), timeline, {address, size, MemoryKind::pool}));
}

/// Allocates with one of the driver's calls that take no stream.
template <class Kind>
Result<Ref<Allocation>> outside_pools(const Ref<Context>& context, std::size_t size) {
  // Copies and kernel arguments take every kind of memory by its one address.
  SAFECU_TRY(require_attribute(context->limits().unified_addressing, "unified_addressing"));
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context->native()));
  const CUdeviceptr address = SAFECU_TRY(Kind::allocate(*context, size));
  return make_allocation(Kind(), context, {address, size, Kind::kind});
}

/// The first `size` bytes of a dropped block of at most `most`, if one is waiting to be freed.
std::optional<Bytes> reuse_block(const Context& context, Blocking kind, std::size_t size,
                                 std::size_t most) {
  auto block = revive_dropped(kind, context, size, most).as<Allocation>();
  if (!block) return std::nullopt;
  const CUdeviceptr address = block->memory().address;
  return Bytes{std::move(block), address, size};
}

/// Memory whose free blocks, and which a later allocation can therefore take over. While dropped
/// blocks have to wait, new ones come in four sizes to each power of two, so that they fit more
/// requests and their number stays bounded.
template <class Kind>
Result<Bytes> reusable_block(const Ref<Context>& context, std::size_t size) {
  const Blocking kind = Kind().blocking();
  if (auto reused = reuse_block(*context, kind, size, 2 * size)) return std::move(*reused);
  const std::size_t step = std::max<std::size_t>(std::bit_floor(size) / 4, 1);
  const bool round = has_blocked_drops(kind);
  Ref<Allocation> block =
      SAFECU_TRY(outside_pools<Kind>(context, round ? (size + step - 1) / step * step : size));
  block->allow_reuse();
  const CUdeviceptr address = block->memory().address;
  return Bytes{std::move(block), address, size};
}

void release_if_idle(Blocking kind) {
  serve_drops({.blocking = WaitPolicy::when_idle, .only = kind});
}

template <class Kind>
[[gnu::noinline]] Result<Bytes> allocate_reusable(const Ref<Context>& context, std::size_t size) {
  SAFECU_TRY(may_call_driver());
  serve_drops();
  const Blocking kind = Kind().blocking();
  if (auto reused = reuse_block(*context, kind, size, size)) return std::move(*reused);
  release_if_idle(kind);
  return with_room(*context, [&] { return reusable_block<Kind>(context, size); });
}

/// A new allocation of exactly `size` bytes.
template <class Kind>
Result<Bytes> allocate_exact(const Ref<Context>& context, std::size_t size) {
  release_if_idle(Kind().blocking());
  return with_room(*context, [&] { return outside_pools<Kind>(context, size); }).map(bytes_of);
}

/// The piece of a message that tells of memory which making room cannot free.
constexpr auto kept_by_captures = [] {
  const std::size_t bytes = may_call_driver() ? AddressIndex::get().watched_bytes() : 0;
  return bytes == 0 ? std::string()
                    : text(", while a running capture keeps ", bytes, " bytes of dropped buffers");
};

Result<Bytes> allocate_in(const Ref<Context>& context, MemoryKind kind, std::size_t size) {
  if (size == 0) return empty_bytes(context);
  if (kind == MemoryKind::pinned) return allocate_reusable<PinnedBacking>(context, size);
  if (kind == MemoryKind::managed) return allocate_exact<ManagedBacking>(context, size);
  return allocate_exact<PlainBacking>(context, size);
}

}  // namespace

[[gnu::flatten]] Result<Bytes> allocate_from_pool(const Stream& stream, const MemoryPool* pool,
                                                  std::size_t count, std::size_t element) {
  serve_drops_before(stream);
  const Context& first = *SAFECU_TRY(during(state_of(stream), "allocation"))->context();
  const int ordinal = first.ordinal();
  const std::size_t size = SAFECU_TRY(during(byte_count(count, element), "allocation"));
  const auto allocate = [&]() -> Result<Bytes> {
    StreamState& state = *SAFECU_TRY(state_of(stream));
    const Context& context = *state.context();
    PoolState* from = nullptr;
    if (pool != nullptr) from = SAFECU_TRY(live(Access::state(*pool), "MemoryPool"));
    if (from != nullptr && from->context()->ordinal() != context.ordinal()) {
      return fail(Errc::invalid_argument, "the pool is of device ", from->context()->ordinal());
    }
    if (size == 0) return empty_bytes(state.context());
    SAFECU_TRY(may_call_driver());
    return from_pool(state, from, size);
  };
  // A device without pools has no `MemoryPool`.
  const bool has_no_pools = first.limits().memory_pools == 0 && pool == nullptr && size != 0;
  return during(
      has_no_pools
          ? allocate_reusable<PlainBacking>(Ref<Context>(Access::state(stream)->context()), size)
          : with_room(first, allocate),
      "allocation of ", size, " bytes on device ", ordinal, on_named(stream), kept_by_captures);
}

Result<Bytes> allocate_now(const Device& device, MemoryKind kind, std::size_t count,
                           std::size_t element) {
  const Ref<Context> context = context_of(device);
  const std::size_t size = SAFECU_TRY(during(byte_count(count, element), "allocation"));
  return during(allocate_in(context, kind, size), "allocation of ", size, " bytes of ",
                to_string(kind), " memory on device ", device.ordinal(), kept_by_captures);
}

Result<Bytes> allocate_for_host(const MemoryPool& pool, MemoryKind kind, std::size_t count,
                                std::size_t element) {
  serve_drops();
  const Context& context = *SAFECU_TRY(live(Access::state(pool), "MemoryPool"))->context();
  const std::size_t size = SAFECU_TRY(during(byte_count(count, element), "allocation"));
  const auto allocate = [&]() -> Result<Bytes> {
    PoolState& from = *SAFECU_TRY(live(Access::state(pool), "MemoryPool"));
    if (from.kind() != kind) {
      return fail(Errc::invalid_argument, "the pool's kind is ", to_string(from.kind()));
    }
    if (size == 0) return empty_bytes(from.context());
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(from.context()->native()));
    Result<Bytes> made = on_pool_stream(from.context(), &from, size);
    if (made || made.error().code() != Errc::out_of_memory) return made;
    return driver_failure(CUDA_ERROR_OUT_OF_MEMORY, {"the pool may have its own limit"});
  };
  return during(with_room(context, allocate), "allocation of ", size, " bytes of ", to_string(kind),
                " memory from a pool");
}

Result<Bytes> allocate_helper(const Ref<Context>& context, MemoryKind kind, std::size_t size) {
  if (kind == MemoryKind::pinned) return reusable_block<PinnedBacking>(context, size);
  if (context->limits().memory_pools == 0) return reusable_block<PlainBacking>(context, size);
  SAFECU_TRY(context->prepare_pools());
  return on_pool_stream(context, nullptr, size);
}

}  // namespace safecu::detail
