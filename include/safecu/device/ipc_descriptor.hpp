/// \file
/// What one process gives another to share a buffer or an event.
#pragma once

#include <cstddef>
#include <safecu/core/result.hpp>
#include <safecu/detail/ref.hpp>
#include <span>

namespace safecu {

namespace detail {
class DescriptorState;
}

/// Names a buffer or an event for another process on this machine. It is a copyable value made of
/// bytes and file descriptors. While a copy exists in any process, what it names is not freed.
///
///     SAFECU_TRY(SAFECU_TRY(weights.ipc_descriptor()).send(socket));
///
///     const auto descriptor = SAFECU_TRY(IpcDescriptor::receive(socket));
///     const auto weights = SAFECU_TRY(BufferSlice<float>::from_ipc_descriptor(device,
///     descriptor));
///
/// None of its calls needs the driver.
class SAFECU_API IpcDescriptor {
 public:
  /// Rebuilds one from its `bytes()` and `fds()`. It duplicates `fds`, so the caller closes its
  /// own. Damaged bytes and other files are `invalid_argument`, and an unknown version of the
  /// format is `not_supported`.
  [[nodiscard]] static Result<IpcDescriptor> from_bytes(std::span<const std::byte> bytes,
                                                        std::span<const int> fds);

  /// Waits for one that `send` has written to a blocking Unix stream socket. Fails as `from_bytes`
  /// does, or with `io_error`.
  [[nodiscard]] static Result<IpcDescriptor> receive(int socket);

  /// Writes it to a blocking Unix stream socket. Fails with `io_error`, and never raises SIGPIPE.
  [[nodiscard]] Result<void> send(int socket) const;

  /// The part that any channel can carry, with the format's version and a checksum.
  std::span<const std::byte> bytes() const& noexcept SAFECU_LIFETIMEBOUND;
  /// The bytes of a temporary would dangle.
  void bytes() const&& = delete;

  /// The file descriptors, which it owns and which close on `exec`. Keep their order.
  std::span<const int> fds() const& noexcept SAFECU_LIFETIMEBOUND;
  /// Those of a temporary would be closed.
  void fds() const&& = delete;

  /// The size of the slice that it names; 0 for an event.
  std::size_t size_bytes() const noexcept;

 private:
  friend detail::Access;
  explicit IpcDescriptor(detail::Ref<detail::DescriptorState> state) noexcept
      : state_(std::move(state)) {}

  detail::Copied<detail::DescriptorState> state_;
};

}  // namespace safecu
