/// \file
/// Contexts, streams and events that other code made.
#pragma once

#include <safecu/device/stream.hpp>

namespace safecu::detail {
/// Runs `callback` with the device's context current, hidden from captures.
SAFECU_API Result<void> in_context(const Device& device, const Callback& callback);
}  // namespace safecu::detail

/// Everything that rests on the caller's word. `borrow_` leaves a handle with its owner. `adopt_`
/// takes it over, unless it fails. Either destroys its keep-alive once safecu is done with the
/// handle.
namespace safecu::unsafe {

/// A `Device` over `context`. A primary context is retained, which makes this safe.
/// \par Safety
/// Any other context must outlive all that is made through the `Device`, drops in the queue
/// included: pass its owner as `keep`, or call `collect()` before destroying it.
[[nodiscard]] SAFECU_API Result<Device> borrow_context(CUcontext context, KeepAlive keep = {});

/// A `Device` that destroys `context`, which must come from `cuCtxCreate`.
/// \par Safety
/// Nobody else may destroy it, or use it after safecu has.
[[nodiscard]] SAFECU_API Result<Device> adopt_context(CUcontext context, KeepAlive keep = {});

/// A `Stream` over `stream`, which must be of `device`'s context. Null and `CU_STREAM_LEGACY` mean
/// the legacy default stream, however the caller is compiled; `CU_STREAM_PER_THREAD` means the
/// default stream of whichever thread makes each call.
/// \par Safety
/// The stream must outlive the wrapper, and a `GraphCapture` begun on it.
[[nodiscard]] SAFECU_API Result<Stream> borrow_stream(const Device& device, CUstream stream,
                                                      KeepAlive keep = {});

/// A `Stream` that destroys `stream`, which must be of `device`'s context.
/// \par Safety
/// Nobody else may destroy it.
[[nodiscard]] SAFECU_API Result<Stream> adopt_stream(const Device& device, CUstream stream,
                                                     KeepAlive keep = {});

/// An `Event` over `event`.
/// \par Safety
/// It must be of `device`'s context, and outlive the wrapper and the graphs that name it.
[[nodiscard]] SAFECU_API Result<Event> borrow_event(const Device& device, CUevent event,
                                                    KeepAlive keep = {});

/// An `Event` that destroys `event`.
/// \par Safety
/// It must be of `device`'s context, and nobody else may destroy it.
[[nodiscard]] SAFECU_API Result<Event> adopt_event(const Device& device, CUevent event,
                                                   KeepAlive keep = {});

}  // namespace safecu::unsafe
