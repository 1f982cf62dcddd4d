// The device memory that kernels' stack frames take.
#pragma once

#include "launch/kernel_state.hpp"

namespace safecu::detail {

/// The kernel's local memory for a thread.
[[nodiscard]] Result<std::size_t> frame_bytes(KernelState& kernel, const Context& context);

/// What such frames take on the device: one for every thread that could be resident.
std::uint64_t local_reservation(std::size_t frame_bytes, const Context& context);

/// The sentence that gives that reservation, or nothing if the default stack holds the frames.
std::string local_memory_note(std::size_t frame_bytes, const Context& context);

/// For updates of an executable, which the driver leaves half done if the frames do not fit. It
/// makes room or fails with the numbers. No lock may be held.
[[nodiscard]] Result<void> make_room_for_frames(std::size_t frame_bytes, const Context& context);

}  // namespace safecu::detail
