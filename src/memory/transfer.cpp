#include "memory/transfer.hpp"

#include <cstring>
#include <safecu/memory/host_buffer.hpp>

namespace safecu::detail {
namespace {

Result<void> check_sizes(std::size_t target, std::size_t source, std::size_t element) {
  if (target == source) return {};
  return fail(Errc::out_of_range, "the source has ", source / element, " elements and the target ",
              target / element, " (slice the longer one)");
}

CUresult set_units(const Bytes& target, const Pattern& pattern, std::size_t index,
                   CUstream stream) {
  const CUdeviceptr first = target.address + index * pattern.unit_size;
  const std::size_t count = target.size / pattern.period;
  const unsigned value = pattern.unit(index);
  const auto byte = static_cast<unsigned char>(value);
  const auto half = static_cast<unsigned short>(value);
  if (pattern.period == pattern.unit_size) {
    if (pattern.unit_size == 1) return api().MemsetD8Async(first, byte, count, stream);
    if (pattern.unit_size == 2) return api().MemsetD16Async(first, half, count, stream);
    return api().MemsetD32Async(first, value, count, stream);
  }
  // Seen as rows of one period each, every unit of the run is a column.
  const std::size_t pitch = pattern.period;
  if (pattern.unit_size == 1) return api().MemsetD2D8Async(first, pitch, byte, 1, count, stream);
  if (pattern.unit_size == 2) return api().MemsetD2D16Async(first, pitch, half, 1, count, stream);
  return api().MemsetD2D32Async(first, pitch, value, 1, count, stream);
}

Result<void> queue_fill(const Stream& stream, const Bytes& target, const void* value,
                        std::size_t element) {
  Allocation& allocation = *SAFECU_TRY(state_of(target));
  Work work(*SAFECU_TRY(state_of(stream)));
  SAFECU_TRY(work.begin());
  if (target.size == 0) return {};
  SAFECU_TRY(check_reach(allocation, work.context(), work.graph_id()));
  SAFECU_TRY(work.retain(allocation));
  SAFECU_TRY(work.scope().relax());
  const Pattern pattern(target, value, element);
  for (std::size_t unit = 0; unit < pattern.period / pattern.unit_size; ++unit) {
    SAFECU_TRY(check(set_units(target, pattern, unit, work.native())));
    work.queued();
  }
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

Result<void> queue_prefetch(const Stream& stream, const Bytes& bytes, bool to_host) {
  Allocation& allocation = *SAFECU_TRY(state_of(bytes));
  Work work(*SAFECU_TRY(state_of(stream)));
  SAFECU_TRY(work.begin());
  SAFECU_TRY(work.refuse_capture("a prefetch cannot be a node"));
  if (bytes.size == 0) return {};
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

Pattern::Pattern(const Bytes& target, const void* value, std::size_t element)
    : bytes(static_cast<const std::byte*>(value)), period(element) {
  // A value of 1, 2 or 4 bytes keeps its size, so that a node's shape does not depend on the value.
  for (const std::size_t length : {4, 2, 1}) {
    if (element % length == 0 && target.address % length == 0 &&
        std::memcmp(bytes, bytes + length, element - length) == 0) {
      period = length;
      break;
    }
  }
  while (period % unit_size != 0 || target.address % unit_size != 0) unit_size /= 2;
}

unsigned Pattern::unit(std::size_t index) const {
  unsigned value = 0;
  std::memcpy(&value, bytes + index * unit_size, unit_size);
  return value;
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
  return during(queue_fill(stream, *this, value, element), "fill of ", size, " bytes");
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
  return during(SAFECU_TRY(state_of(bytes))->wait_idle(), "waiting for a buffer");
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
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(allocation->context()->native()));
  return check(
      api().MemAdvise(bytes.address, bytes.size, static_cast<CUmem_advise>(advice),
                      location_of(device != nullptr ? context_of(*device).get() : nullptr)),
      "advice on ", bytes.size, " bytes of managed memory");
}

}  // namespace safecu::detail
