/// \file
/// Ranges of memory that the GPU can reach.
#pragma once

#include <concepts>
#include <cstddef>
#include <safecu/device/stream.hpp>
#include <span>
#include <type_traits>
#include <vector>

namespace safecu {

/// A type whose bytes can be copied to the GPU. Beside the trivially copyable ones, this admits
/// types such as `__half2`, whose copy constructor is written out but which own nothing.
template <class T>
concept DeviceValue = std::is_trivially_copyable_v<T> ||
                      (std::is_class_v<T> && std::is_trivially_destructible_v<T> &&
                       std::is_standard_layout_v<T> && std::is_copy_constructible_v<T>);

namespace detail {

class Allocation;

/// A slice without its element type. `allocation` is null by default and once moved from.
struct SAFECU_API Bytes {
  Ref<Allocation> allocation;
  CUdeviceptr address = 0;  // Zero whenever `size` is.
  std::size_t size = 0;

  Result<Bytes> slice(std::size_t offset, std::size_t count, std::size_t element) const;
  Result<Bytes> cast(std::size_t element, std::size_t alignment) const;
  /// The address, for the user. From now on safecu finds the allocation by any address in it.
  CUdeviceptr hand_out() const noexcept;
  Result<void> set_name(std::string_view name) const;
  Result<void> fill(const Stream& stream, const void* value, std::size_t element) const;
  Result<void> copy_from(const Stream& stream, const Bytes& source, std::size_t element) const;
  Result<void> upload(const Stream& stream, std::span<const std::byte> source,
                      std::size_t element) const;
  Result<void> download(const Stream& stream, std::span<std::byte> target,
                        std::size_t element) const;
  Result<IpcDescriptor> ipc_descriptor(bool writable) const;
};

/// What an imported buffer is going to be used as.
struct ImportAs {
  std::size_t element;
  std::size_t alignment;
  bool writable;
  bool pinned = false;
};

SAFECU_API Result<Bytes> import_memory(const Device& device, const IpcDescriptor& descriptor,
                                       const ImportAs& use);

template <class From, class To>
concept SameElement = std::same_as<std::remove_const_t<From>, std::remove_const_t<To>>;

}  // namespace detail

/// A copyable range of a buffer, which keeps the whole allocation alive. Every kind of buffer is
/// one. Like `std::span`, it is read-only when `T` is const, not when the slice is.
template <DeviceValue T>
class BufferSlice {
 public:
  /// The element type without const.
  using value_type = std::remove_const_t<T>;

  /// A slice of no buffer, to be assigned later. Like a moved-from one it is empty and its `data()`
  /// is null, and any call that returns a `Result` refuses it with `expired`, a launch too. To give
  /// a kernel a null pointer, pass `nullptr` or a buffer of no elements.
  BufferSlice() noexcept = default;

  /// A read-only view of a writable slice or buffer.
  template <class U>
    requires std::same_as<const U, T> && (!std::is_const_v<U>)
  BufferSlice(const BufferSlice<U>& other) noexcept : state_(detail::Access::state(other)) {}

  /// The number of elements; 0 if default-constructed or moved from.
  std::size_t size() const noexcept { return size_bytes() / sizeof(T); }

  /// The number of bytes.
  std::size_t size_bytes() const noexcept { return state_.allocation ? state_.size : 0; }

  /// Whether there are no elements. An empty slice of a buffer is a null pointer to a kernel.
  bool empty() const noexcept { return size_bytes() == 0; }

  /// The device address of the first element, for a struct's field or a table; null if empty. A
  /// launch or node whose arguments point into the buffer keeps it alive. See `uses` for a table.
  T* data() const noexcept { return reinterpret_cast<T*>(native_handle()); }

  /// The same elements, read-only.
  BufferSlice<const T> as_const() const noexcept { return *this; }

  /// The `count` elements from `offset`. Fails with `out_of_range`.
  [[nodiscard]] Result<BufferSlice> slice(std::size_t offset, std::size_t count) const {
    return typed<T>(state_.slice(offset, count, sizeof(T)));
  }

  /// The same bytes as elements of `U`. Fails unless the size and the address suit `U`.
  template <DeviceValue U>
    requires(std::is_const_v<U> || !std::is_const_v<T>)
  [[nodiscard]] Result<BufferSlice<U>> as() const {
    return typed<U>(state_.cast(sizeof(U), alignof(U)));
  }

  /// Queues setting every element to `value`.
  [[nodiscard]] Result<void> fill(const Stream& stream, const value_type& value) const
    requires(!std::is_const_v<T>)
  {
    return state_.fill(stream, &value, sizeof(T));
  }

  /// Queues a copy from a slice or buffer of the same size, which is read when the copy executes.
  /// The two must not overlap. Between two pinned slices, the driver may wait for the stream.
  template <detail::SameElement<T> U>
  [[nodiscard]] Result<void> copy_from(const Stream& stream, const BufferSlice<U>& source) const
    requires(!std::is_const_v<T>)
  {
    return state_.copy_from(stream, detail::Access::state(source), sizeof(T));
  }

  /// Copies from ordinary host memory of the same size, and is done with it on return, for which
  /// it may wait for the stream. Refused in a capture: use a `PinnedBuffer` there.
  [[nodiscard]] Result<void> copy_from(const Stream& stream,
                                       std::span<const value_type> source) const
    requires(!std::is_const_v<T>)
  {
    return state_.upload(stream, std::as_bytes(source), sizeof(T));
  }

  /// Queues a copy to a slice or buffer of the same size.
  template <class = void>  // So that a target of `{}` is a span, and not ambiguous.
  [[nodiscard]] Result<void> copy_to(const Stream& stream,
                                     const BufferSlice<value_type>& target) const {
    return target.copy_from(stream, *this);
  }

  /// Copies to ordinary host memory of the same size, and waits as `Stream::sync` does.
  /// Refused in a capture: use a `PinnedBuffer` there.
  [[nodiscard]] Result<void> copy_to(const Stream& stream, std::span<value_type> target) const {
    return state_.download(stream, std::as_writable_bytes(target), sizeof(T));
  }

  /// The elements after the stream's queued work, as `copy_to` gives them.
  [[nodiscard]] Result<std::vector<value_type>> to_vector(const Stream& stream) const {
    if constexpr (std::is_same_v<value_type, bool>) {
      const auto bytes = SAFECU_DETAIL_TRY(SAFECU_DETAIL_TRY(as<const char>()).to_vector(stream));
      return std::vector<bool>(bytes.begin(), bytes.end());
    } else {
      std::vector<value_type> values(size());
      SAFECU_DETAIL_TRY(copy_to(stream, std::span(values)));
      return values;
    }
  }

  /// Names the whole buffer in messages, races and DOT output. A name is one line of at most 255
  /// bytes, and an empty one takes it away.
  [[nodiscard]] Result<void> set_name(std::string_view name) const { return state_.set_name(name); }

  /// Names this slice for another process, which may only read it if `T` is const. It takes plain
  /// memory, and that of a pool or a `VirtualBuffer` with `ipc_enabled`. It waits for a pool's
  /// allocation to take effect, but not for the work that writes the elements.
  [[nodiscard]] Result<IpcDescriptor> ipc_descriptor() const {
    return state_.ipc_descriptor(!std::is_const_v<T>);
  }

  /// The slice that another process has named, for `device`: the one that has the memory, or a peer
  /// of it. Neither process frees it while this one uses it. Plain and pool memory is `expired`
  /// once its process has exited, and cannot be imported by that process itself.
  [[nodiscard]] static Result<BufferSlice> from_ipc_descriptor(const Device& device,
                                                               const IpcDescriptor& descriptor) {
    return typed<T>(
        detail::import_memory(device, descriptor, {sizeof(T), alignof(T), !std::is_const_v<T>}));
  }

  /// `data()` as the driver takes it.
  CUdeviceptr native_handle() const noexcept { return state_.hand_out(); }

 protected:
  /// For the kinds of buffer.
  explicit BufferSlice(detail::Bytes bytes) noexcept : state_(std::move(bytes)) {}

 private:
  friend detail::Access;

  template <class U>
  static Result<BufferSlice<U>> typed(Result<detail::Bytes> bytes) {
    return detail::Access::make<BufferSlice<U>>(SAFECU_DETAIL_TRY(std::move(bytes)));
  }

  detail::Ref<detail::Resource> kept() const noexcept {
    return detail::Ref<detail::Resource>::share(state_.allocation.shared());
  }

  detail::Bytes state_;
};

}  // namespace safecu
