// The calls of VirtualBuffer.
#include <safecu/memory/virtual_buffer.hpp>

#include "memory/virtual_range.hpp"
#include "resource/room.hpp"

namespace safecu::detail {
namespace {

/// Any slice can be assigned to a buffer through a reference to its base.
Result<VirtualRange*> range_behind(const Bytes& bytes) {
  VirtualRange* range = SAFECU_TRY(state_of(bytes))->source().range;
  if (range == nullptr || !range->is_buffer(bytes)) {
    return fail(Errc::invalid_state, "another slice has been assigned to the VirtualBuffer");
  }
  return range;
}

Bytes first_bytes(Ref<Allocation> view, std::size_t size) {
  const CUdeviceptr address = size == 0 ? 0 : view->memory().address;
  return {std::move(view), address, size};
}

void copy_name(const Resource& from, Resource& to) {
  const std::string quoted = from.quoted_name("");
  // It was a valid name before.
  if (!quoted.empty()) static_cast<void>(to.set_name(quoted.substr(1, quoted.size() - 2)));
}

Result<void> resize_to(Bytes& bytes, std::size_t size) {
  VirtualRange& range = *SAFECU_TRY(range_behind(bytes));
  if (size > range.capacity()) {
    return fail(Errc::out_of_range, "its capacity is ", range.capacity(), " bytes");
  }
  SAFECU_TRY(may_call_driver());
  Ref<Allocation> view;
  if (size < bytes.size) view = range.shrink(size);
  if (size > bytes.size) {
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(range.context()->native()));
    SAFECU_TRY(range.grow(size));
  }
  if (view) copy_name(*bytes.allocation, *view);
  // The old view is dropped last, when the buffer is whole again.
  const Ref<Allocation> before = bytes.allocation;
  bytes = first_bytes(view ? view : before, size);
  return {};
}

}  // namespace

Result<Bytes> reserve_virtual(const Device& device, std::size_t capacity, std::size_t element,
                              const VirtualBufferOptions& options) {
  serve_drops();
  const auto reserve = [&]() -> Result<Bytes> {
    const std::size_t size = SAFECU_TRY(byte_count(capacity, element));
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(device.native_handle()));
    return first_bytes(SAFECU_TRY(VirtualRange::create(context_of(device), options, size)), 0);
  };
  return during(with_room(*context_of(device), reserve), "reserving addresses on device ",
                device.ordinal());
}

Result<void> resize_virtual(Bytes& bytes, std::size_t count, std::size_t element) {
  const std::size_t size = SAFECU_TRY(during(byte_count(count, element), "resizing a buffer"));
  serve_drops();
  const Context& context = *SAFECU_TRY(during(state_of(bytes), "resizing a buffer"))->context();
  return during(with_room(context, [&] { return resize_to(bytes, size); }), "resizing a buffer",
                name_of(bytes.allocation), " from ", bytes.size, " to ", size, " bytes");
}

Result<Bytes> map_virtual_again(const Bytes& bytes, std::size_t capacity, std::size_t element) {
  serve_drops();
  const auto map = [&]() -> Result<Bytes> {
    VirtualRange& range = *SAFECU_TRY(range_behind(bytes));
    const std::size_t room = SAFECU_TRY(byte_count(capacity, element));
    if (room < bytes.size) {
      return fail(Errc::out_of_range, "a capacity of ", capacity, " is less than its ",
                  bytes.size / element, " elements");
    }
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(range.context()->native()));
    const PhysicalChunks chunks = range.chunks_of({range.base(), bytes.size}).first;
    return first_bytes(SAFECU_TRY(VirtualRange::create(range.context(), range.options(), room,
                                                       chunks, bytes.size)),
                       bytes.size);
  };
  return during(map(), "mapping a buffer", name_of(bytes.allocation), " again");
}

Result<void> open_virtual_to(const Bytes& bytes, const Device& peer) {
  const auto open = [&]() -> Result<void> {
    VirtualRange& range = *SAFECU_TRY(range_behind(bytes));
    const int home = range.context()->ordinal();
    if (peer.ordinal() == home) return {};
    if (peer.ordinal() >= 64) return fail(Errc::not_supported, "only devices 0 to 63 can be peers");
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(range.context()->native()));
    SAFECU_TRY(require_peer(peer.ordinal(), home));
    return range.open_to(peer.ordinal());
  };
  return during(open(), "opening a buffer", name_of(bytes.allocation), " to device ",
                peer.ordinal());
}

std::size_t virtual_capacity(const Bytes& bytes) noexcept {
  const VirtualRange* range = bytes.allocation ? bytes.allocation->source().range : nullptr;
  return range != nullptr ? range->capacity() : 0;
}

}  // namespace safecu::detail
