// Fills, copies and prefetches on a stream.
#include <safecu/memory/host_buffer.hpp>

#include "memory/host_access.hpp"
#include "operation/fill.hpp"
#include "operation/watched.hpp"
#include "operation/work.hpp"
#include "resource/room.hpp"

namespace safecu::detail {
namespace {

/// Work that writes and reads those bytes. Either may be null.
Queued describe_transfer(const char* what, const Bytes* written, const Bytes* read) {
  Operation operation;
  if (written != nullptr) operation.accesses.push_back(access_to(*written, true));
  if (read != nullptr) operation.accesses.push_back(access_to(*read, false));
  return Queued::of(what, operation);
}

Result<void> queue_fill(const Stream& handle, const Bytes& target, const void* value,
                        std::size_t element) {
  StreamState& stream = *SAFECU_TRY(state_of(handle));
  const Allocation& allocation = *SAFECU_TRY(state_of(target));
  FillPlan plan;  // Its helpers are dropped after the work has left the stream's gate.
  Work work(stream);
  SAFECU_TRY(work.begin_deferrable());
  if (target.size == 0) return {};
  SAFECU_TRY(check_reach(allocation, work.context(), work.graph_id()));
  SAFECU_TRY(work.scope().relax());
  if (const std::optional<Memset> set = single_memset(target, value, element)) {
    return work.submit(fill_operation(target, *set));
  }
  const bool is_node = work.capturing() || work.step() != nullptr;
  const auto use = is_node ? FillPlan::For::graph : FillPlan::For::stream;
  plan = SAFECU_TRY(FillPlan::make(stream.context(), use, target, value, element));
  SAFECU_TRY(work.retain(plan.steps.front()));
  for (Operation& step : plan.steps) SAFECU_TRY(work.queue(std::move(step)));
  return {};
}

Result<void> queue_copy(const Stream& stream, const Bytes& target, const Bytes& source,
                        std::size_t element) {
  Work work(*SAFECU_TRY(state_of(stream)));
  SAFECU_TRY(work.begin_deferrable());
  Operation copy = SAFECU_TRY(copy_operation(target, source, element, work.graph_id()));
  if (target.size == 0) return {};
  SAFECU_TRY(work.scope().relax());
  return work.submit(std::move(copy));
}

/// The driver stages pageable memory before the copy call returns. Memory that it knows, which a
/// span can point into as well, it reads only when the copy executes.
Result<bool> driver_stages(const Context& context, CUdeviceptr host) {
  return context.limits().reads_host_pages == 0 && SAFECU_TRY(is_pageable(host));
}

/// Returns true if a replay's body has taken the upload.
Result<bool> defer_upload(StreamState& stream, const Bytes& target,
                          std::span<const std::byte> source) {
  if (DeferralSlot::of_this_thread() == nullptr || StepRecorder::on(stream.timeline()) == nullptr)
    return false;
  Work work(stream);
  SAFECU_TRY(work.begin_deferrable());
  if (work.step() == nullptr) return false;
  if (target.size == 0) return true;
  SAFECU_TRY(check_graph(*target.allocation, 0));
  SAFECU_TRY(work.retain(*target.allocation));
  SAFECU_TRY(work.scope().relax());
  return SAFECU_TRY(driver_stages(work.context(), reinterpret_cast<CUdeviceptr>(source.data()))) &&
         SAFECU_TRY(work.step()->upload(target, source));
}

Result<void> copy_with_host(const Stream& stream, const Bytes& buffer,
                            std::span<const std::byte> host, bool upload, std::size_t element) {
  Allocation& allocation = *SAFECU_TRY(state_of(buffer));
  SAFECU_TRY(upload ? check_copy_sizes(buffer.size, host.size(), element)
                    : check_copy_sizes(host.size(), buffer.size, element));
  const auto address = reinterpret_cast<CUdeviceptr>(host.data());
  bool is_done_with_host = true;
  const auto queue = [&]() -> Result<void> {
    StreamState& state = *SAFECU_TRY(state_of(stream));
    if (upload && SAFECU_TRY(defer_upload(state, buffer, host))) return {};
    Work work(state);
    SAFECU_TRY(work.begin(upload ? "a copy from a span that is large, pinned or managed"
                                 : "a copy to ordinary host memory"));
    SAFECU_TRY(work.refuse_capture(
        "a graph would use this host memory after the call has returned (use a PinnedBuffer)"));
    if (buffer.size == 0) return {};
    SAFECU_TRY(check_graph(allocation, 0));
    SAFECU_TRY(work.retain(allocation));
    SAFECU_TRY(work.scope().relax());
    const bool staged = upload && SAFECU_TRY(driver_stages(work.context(), address));
    SAFECU_TRY(
        check(api().MemcpyAsync(upload ? buffer.address : address,
                                upload ? address : buffer.address, buffer.size, work.native())));
    work.queued();
    is_done_with_host = staged;
    return {};
  };
  Result<void> synced = watched(stream, queue, [&] {
    return upload ? describe_transfer("a copy from the host", &buffer, nullptr)
                  : describe_transfer("a copy to the host", nullptr, &buffer);
  });
  if (is_done_with_host) return synced;
  if (synced) synced = stream.sync();
  // Even after a failure, the caller must be free to let its memory go.
  if (!synced) static_cast<void>(allocation.wait_idle());
  return synced;
}

Result<void> queue_prefetch(const Stream& stream, const Bytes& bytes, bool to_host) {
  Allocation& allocation = *SAFECU_TRY(state_of(bytes));
  Work work(*SAFECU_TRY(state_of(stream)));
  SAFECU_TRY(work.begin("a prefetch"));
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

Result<void> Bytes::fill(const Stream& stream, const void* value, std::size_t element) const {
  const auto run = [&]() -> Result<void> {
    // The plan for a wide value leaves drops behind, which a loop of fills must not pile up.
    if (!single_memset(*this, value, element)) serve_drops_before(stream);
    const Context& context = *SAFECU_TRY(state_of(stream))->context();
    return with_room(context, [&] { return queue_fill(stream, *this, value, element); });
  };
  return during(watched(stream, run, [&] { return describe_transfer("a fill", this, nullptr); }),
                "fill of ", size, " bytes", name_of(allocation, " of buffer "), on_named(stream));
}

Result<void> Bytes::copy_from(const Stream& stream, const Bytes& source,
                              std::size_t element) const {
  const auto run = [&] { return queue_copy(stream, *this, source, element); };
  return during(watched(stream, run, [&] { return describe_transfer("a copy", this, &source); }),
                "copy between buffers", name_of(source.allocation, " from "),
                name_of(allocation, " to "), on_named(stream));
}

Result<void> Bytes::upload(const Stream& stream, std::span<const std::byte> source,
                           std::size_t element) const {
  return during(copy_with_host(stream, *this, source, true, element), "copy from the host",
                name_of(allocation, " to buffer "), on_named(stream));
}

Result<void> Bytes::download(const Stream& stream, std::span<std::byte> target,
                             std::size_t element) const {
  return during(copy_with_host(stream, *this, target, false, element), "copy to the host",
                name_of(allocation, " from buffer "), on_named(stream));
}

Result<void> prefetch(const Stream& stream, const Bytes& bytes, bool to_host) {
  return during(queue_prefetch(stream, bytes, to_host), "prefetch of ", bytes.size, " bytes",
                name_of(bytes.allocation, " of buffer "), on_named(stream));
}

}  // namespace safecu::detail
