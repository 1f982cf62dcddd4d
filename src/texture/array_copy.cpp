// Copies to and from arrays.
//
// The driver cannot update such a node, so a replay's body does not hold one back: it splits the
// step, and the copy goes straight to the stream.
#include "operation/watched.hpp"
#include "operation/work.hpp"
#include "texture/element_format.hpp"

namespace safecu::detail {
namespace {

/// One checked copy between an array and memory that has addresses.
class ArrayTransfer {
 public:
  ArrayTransfer(ArrayState array, ArrayCopy way)
      : array_(std::move(array)), to_array_(way == ArrayCopy::to_array) {}

  Result<void> with_buffer(const Stream& stream, const Bytes& buffer, StoredType type) {
    SAFECU_TRY(state_of(buffer));
    SAFECU_TRY(prepare(buffer.size, type));
    (to_array_ ? native_.srcMemoryType : native_.dstMemoryType) = CU_MEMORYTYPE_UNIFIED;
    (to_array_ ? native_.srcDevice : native_.dstDevice) = buffer.address;
    operation_.accesses.push_back(access_to(buffer, !to_array_));
    return run(stream, [&](const Work& work) -> Result<void> {
      if (work.in_conditional_body()) {
        return fail(Errc::not_supported, "the body of a conditional node cannot copy an array");
      }
      return check_reach(*buffer.allocation, work.context(), work.graph_id());
    });
  }

  Result<void> with_host(const Stream& stream, std::span<const std::byte> host, StoredType type) {
    SAFECU_TRY(prepare(host.size(), type));
    if (to_array_) {
      native_.srcHost = host.data();
    } else {
      native_.dstHost = const_cast<std::byte*>(host.data());
    }
    (to_array_ ? native_.srcMemoryType : native_.dstMemoryType) = CU_MEMORYTYPE_HOST;
    Result<void> synced = run(stream, [](const Work& work) {
      return work.refuse_capture(
          "a graph would use this host memory after the call has returned (use a PinnedBuffer)");
    });
    if (!is_queued_) return synced;
    if (synced) synced = stream.sync();
    // Even after a failure, the caller must be free to let its memory go.
    if (!synced) static_cast<void>(handle().bytes.allocation->wait_idle());
    return synced;
  }

  const char* name() const { return to_array_ ? "copy to an array" : "copy from an array"; }

 private:
  const Reached& handle() const { return array_.reached[0]; }

  /// Checks the other side's type and size, and describes all but its place.
  Result<void> prepare(std::size_t size, StoredType type) {
    SAFECU_TRY(opaque_state_of(handle()));
    const ElementFormat element = ElementFormat::of(array_.options);
    SAFECU_TRY(element.check_stored_as(type));
    if (size != handle().bytes.size) {
      return fail(Errc::out_of_range, "the array has ", handle().bytes.size, " bytes (",
                  handle().bytes.size / element.bytes(), " elements of ", element.to_text(),
                  "), and the ", to_array_ ? "source " : "target ", size);
    }
    const ArrayShape& shape = array_.options.shape;
    native_.WidthInBytes = shape.width() * element.bytes();
    native_.Height = shape.height();
    native_.Depth = shape.depth();
    (to_array_ ? native_.dstMemoryType : native_.srcMemoryType) = CU_MEMORYTYPE_ARRAY;
    (to_array_ ? native_.dstArray : native_.srcArray) = array_.native;
    (to_array_ ? native_.srcPitch : native_.dstPitch) = native_.WidthInBytes;
    (to_array_ ? native_.srcHeight : native_.dstHeight) = native_.Height;
    operation_.accesses.push_back(access_to(handle().bytes, to_array_));
    return {};
  }

  /// `check_other(work)` says whether that stream can take the other side.
  template <class Check>
  Result<void> run(const Stream& stream, Check check_other) {
    const auto queue = [&]() -> Result<void> {
      Work work(*SAFECU_TRY(state_of(stream)));
      SAFECU_TRY(work.begin("a copy to or from an array"));
      SAFECU_TRY(check_opaque_reach(handle(), work.context()));
      SAFECU_TRY(check_other(work));
      SAFECU_TRY(work.retain(operation_));
      SAFECU_TRY(work.scope().relax());
      SAFECU_TRY(check(api().Memcpy3DAsync(&native_, work.native())));
      is_queued_ = true;
      work.queued(Operation(operation_));
      return {};
    };
    return watched(stream, queue, [&] { return Queued::of(text("a ", name()), operation_); });
  }

  const ArrayState array_;  // A copy, as a sync can run a destructor that assigns to the handle.
  const bool to_array_;
  CUDA_MEMCPY3D native_{};
  Operation operation_;
  bool is_queued_ = false;
};

}  // namespace

Result<void> ArrayState::copy(const Stream& stream, ArrayCopy way, const Bytes& buffer,
                              StoredType type) const {
  ArrayTransfer transfer(*this, way);
  return during(transfer.with_buffer(stream, buffer, type), transfer.name(),
                name_of(buffer.allocation, way == ArrayCopy::to_array ? " from " : " to "),
                on_named(stream));
}

Result<void> ArrayState::copy(const Stream& stream, ArrayCopy way, std::span<const std::byte> host,
                              StoredType type) const {
  ArrayTransfer transfer(*this, way);
  return during(transfer.with_host(stream, host, type), transfer.name(),
                way == ArrayCopy::to_array ? " from the host" : " to the host", on_named(stream));
}

}  // namespace safecu::detail
