#include "memory/transfer.hpp"

#include <safecu/memory/host_buffer.hpp>

#include "memory/fill.hpp"
#include "resource/room.hpp"

namespace safecu::detail {
namespace {

Result<void> check_sizes(std::size_t target, std::size_t source, std::size_t element) {
  if (target == source) return {};
  return fail(Errc::out_of_range, "the source has ", source / element, " elements and the target ",
              target / element, " (slice the longer one)");
}

Result<void> queue_wide_fill(StreamState& stream, Work& work, const Bytes& target,
                             const void* value, std::size_t element, FillPlan& plan) {
  const auto use = work.capturing() ? FillPlan::For::graph : FillPlan::For::stream;
  plan = SAFECU_TRY(FillPlan::make(stream.context(), use, target, value, element));
  for (const Ref<Resource>& helper : plan.helpers) SAFECU_TRY(work.retain(*helper));
  for (const MemoryStep& step : plan.steps) {
    SAFECU_TRY(check(step.queue(work.native())));
    work.queued();
  }
  return {};
}

Result<void> queue_fill(StreamState& stream, const Bytes& target, const void* value,
                        std::size_t element) {
  Allocation& allocation = *SAFECU_TRY(state_of(target));
  FillPlan plan;  // Its helpers are dropped after the work has let go of the stream.
  Work work(stream);
  SAFECU_TRY(work.begin());
  if (target.size == 0) return {};
  SAFECU_TRY(check_reach(allocation, work.context(), work.graph_id()));
  SAFECU_TRY(work.retain(allocation));
  SAFECU_TRY(work.scope().relax());
  const std::optional<MemoryStep> memset = single_memset(target, value, element);
  if (!memset) return queue_wide_fill(stream, work, target, value, element, plan);
  SAFECU_TRY(check(memset->queue(work.native())));
  work.queued();
  return {};
}

Result<void> queue_copy(const Stream& stream, const Bytes& target, const Bytes& source,
                        std::size_t element) {
  Work work(*SAFECU_TRY(state_of(stream)));
  SAFECU_TRY(work.begin());
  SAFECU_TRY(check_copy(target, source, element, work.graph_id()));
  if (target.size == 0) return {};
  SAFECU_TRY(work.retain(*target.allocation));
  SAFECU_TRY(work.retain(*source.allocation));
  SAFECU_TRY(work.scope().relax());
  SAFECU_TRY(check(api().MemcpyAsync(target.address, source.address, target.size, work.native())));
  work.queued();
  return {};
}

/// The driver stages pageable memory before the copy call returns. Memory that it knows, which a
/// span can point into as well, it reads only when the copy executes.
Result<bool> is_pageable(CUdeviceptr address) {
  unsigned type = 0;
  CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  void* value = &type;
  SAFECU_TRY(check(api().PointerGetAttributes(1, &name, &value, address)));
  return type == 0;
}

Result<void> copy_with_host(const Stream& stream, const Bytes& buffer,
                            std::span<const std::byte> host, bool upload, std::size_t element) {
  Allocation& allocation = *SAFECU_TRY(state_of(buffer));
  SAFECU_TRY(upload ? check_sizes(buffer.size, host.size(), element)
                    : check_sizes(host.size(), buffer.size, element));
  const auto address = reinterpret_cast<CUdeviceptr>(host.data());
  {
    Work work(*SAFECU_TRY(state_of(stream)));
    SAFECU_TRY(work.begin());
    SAFECU_TRY(work.refuse_capture(
        "a graph would use this host memory after the call has returned (use a PinnedBuffer)"));
    if (buffer.size == 0) return {};
    SAFECU_TRY(check_graph(allocation, 0));
    SAFECU_TRY(work.retain(allocation));
    SAFECU_TRY(work.scope().relax());
    const bool staged =
        upload && work.context().limits().reads_host_pages == 0 && SAFECU_TRY(is_pageable(address));
    SAFECU_TRY(
        check(api().MemcpyAsync(upload ? buffer.address : address,
                                upload ? address : buffer.address, buffer.size, work.native())));
    work.queued();
    if (staged) return {};
  }
  Result<void> synced = stream.sync();
  // Even after a failure, the caller must be free to let its memory go.
  if (!synced) static_cast<void>(allocation.wait_idle());
  return synced;
}

CUmemLocation location_of(const Context* context) {
  CUmemLocation location{};
  location.type = context != nullptr ? CU_MEM_LOCATION_TYPE_DEVICE : CU_MEM_LOCATION_TYPE_HOST;
  location.id = context != nullptr ? context->ordinal() : 0;
  return location;
}

/// `feature` needs the device to share managed memory with the host while its kernels run.
Result<void> require_concurrent_access(const Context& context, const char* feature) {
  if (context.limits().concurrent_managed_access != 0) return {};
  return fail(Errc::not_supported, feature, " needs concurrent_managed_access, which device ",
              context.ordinal(), " lacks: its managed memory moves at each launch instead");
}

/// While a device without that runs any kernel, the host faults on touching any managed memory.
Result<void> wait_for_managed_access() {
  for (const Ref<Context>& context : Context::all()) {
    if (context->limits().concurrent_managed_access != 0) continue;
    SAFECU_TRY(during(synchronize(*context), "device ", context->ordinal(),
                      " lacks concurrent_managed_access, so all its work must end"));
  }
  return {};
}

Result<void> queue_prefetch(const Stream& stream, const Bytes& bytes, bool to_host) {
  Allocation& allocation = *SAFECU_TRY(state_of(bytes));
  Work work(*SAFECU_TRY(state_of(stream)));
  SAFECU_TRY(work.begin());
  SAFECU_TRY(work.refuse_capture("a prefetch cannot be a node"));
  if (bytes.size == 0) return {};
  SAFECU_TRY(require_concurrent_access(work.context(), "a prefetch"));
  SAFECU_TRY(work.retain(allocation));
  SAFECU_TRY(work.scope().relax());
  SAFECU_TRY(check(api().MemPrefetchAsync(bytes.address, bytes.size,
                                          location_of(to_host ? nullptr : &work.context()), 0,
                                          work.native())));
  work.queued();
  return {};
}

}  // namespace

Result<void> check_copy(const Bytes& target, const Bytes& source, std::size_t element,
                        std::uint64_t graph) {
  SAFECU_TRY(check_graph(*SAFECU_TRY(state_of(target)), graph));
  SAFECU_TRY(check_graph(*SAFECU_TRY(state_of(source)), graph));
  SAFECU_TRY(check_sizes(target.size, source.size, element));
  if (target.address < source.address + source.size &&
      source.address < target.address + target.size) {
    return fail(Errc::invalid_argument, "the source and the target overlap");
  }
  return {};
}

Result<Bytes> Bytes::slice(std::size_t offset, std::size_t count, std::size_t element) const {
  SAFECU_TRY(state_of(*this));
  const std::size_t have = size / element;
  if (offset > have || count > have - offset) {
    return fail(Errc::out_of_range, "slice of ", count, " elements at ", offset,
                ": the buffer has ", have);
  }
  return Bytes{allocation, count == 0 ? 0 : address + offset * element, count * element};
}

Result<Bytes> Bytes::cast(std::size_t element, std::size_t alignment) const {
  SAFECU_TRY(state_of(*this));
  if (size % element != 0) {
    return fail(Errc::invalid_argument, "viewing ", size, " bytes as elements of ", element,
                " bytes: ", size % element, " are left over");
  }
  if (address % alignment != 0) {
    return fail(Errc::invalid_argument, "viewing a slice as elements aligned to ", alignment,
                " bytes: it starts ", address % alignment, " past such a boundary");
  }
  return *this;
}

Result<void> Bytes::fill(const Stream& stream, const void* value, std::size_t element) const {
  const auto run = [&]() -> Result<void> {
    StreamState& on = *SAFECU_TRY(state_of(stream));
    // The plan for a wide value leaves drops behind, which a loop of fills must not pile up.
    if (!single_memset(*this, value, element) && may_call_driver()) {
      serve_drops({.callers = &on.timeline()});
    }
    return with_room(*on.context(), [&] { return queue_fill(on, *this, value, element); });
  };
  return during(run(), "fill of ", size, " bytes");
}

Result<void> Bytes::copy_from(const Stream& stream, const Bytes& source,
                              std::size_t element) const {
  return during(queue_copy(stream, *this, source, element), "copy between buffers");
}

Result<void> Bytes::upload(const Stream& stream, std::span<const std::byte> source,
                           std::size_t element) const {
  return during(copy_with_host(stream, *this, source, true, element), "copy from the host");
}

Result<void> Bytes::download(const Stream& stream, std::span<std::byte> target,
                             std::size_t element) const {
  return during(copy_with_host(stream, *this, target, false, element), "copy to the host");
}

bool host_visible(const Bytes& bytes) noexcept {
  return bytes.allocation && bytes.allocation->host_visible();
}

Result<void> wait_idle(const Bytes& bytes) {
  Allocation& allocation = *SAFECU_TRY(state_of(bytes));
  Result<void> idle = allocation.wait_idle();
  if (idle && allocation.memory().kind == MemoryKind::managed) idle = wait_for_managed_access();
  return during(std::move(idle), "waiting for a buffer");
}

Result<void> prefetch(const Stream& stream, const Bytes& bytes, bool to_host) {
  return during(queue_prefetch(stream, bytes, to_host), "prefetch of ", bytes.size, " bytes");
}

Result<void> advise(const Bytes& bytes, MemoryAdvice advice, const Device* device) {
  const Allocation* allocation = SAFECU_TRY(state_of(bytes));
  if (advice < MemoryAdvice::set_read_mostly || advice > MemoryAdvice::unset_accessed_by) {
    return fail(Errc::invalid_argument, static_cast<int>(advice), " is not a MemoryAdvice");
  }
  if (bytes.size == 0) return {};
  const bool names_place =
      advice == MemoryAdvice::set_preferred_location || advice == MemoryAdvice::set_accessed_by;
  if (device != nullptr && names_place) {
    SAFECU_TRY(require_concurrent_access(*context_of(*device), "advice about a device"));
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(allocation->context()->native()));
  return check(
      api().MemAdvise(bytes.address, bytes.size, static_cast<CUmem_advise>(advice),
                      location_of(device != nullptr ? context_of(*device).get() : nullptr)),
      "advice on ", bytes.size, " bytes of managed memory");
}

}  // namespace safecu::detail
