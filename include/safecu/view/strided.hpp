/// \file
/// Memory seen as an array of several dimensions.
#pragma once

#include <array>
#include <safecu/graph/graph.hpp>

namespace safecu {

/// One number for each dimension, outermost first: `{rows, columns}` or a range, of any integer
/// types.
class Dims {
 public:
  /// The most dimensions that a view can have.
  static constexpr std::size_t max_size = 8;

  /// Those listed.
  template <std::integral... Numbers>
    requires(sizeof...(Numbers) <= max_size)
  constexpr Dims(Numbers... numbers) noexcept
      : numbers_{Dim3(numbers).x...}, state_(sizeof...(Numbers)) {}

  /// Those of a vector, array or span. Whatever takes them refuses more than `max_size`.
  template <class Range>
    requires(!std::same_as<Range, Dims>) && std::integral<typename Range::value_type>
  constexpr Dims(const Range& range) noexcept {
    for (const auto number : range) {
      if (state_++ < max_size) numbers_[state_ - 1] = Dim3(number).x;
    }
  }

  /// How many there are.
  constexpr std::size_t size() const noexcept { return state_ < max_size ? state_ : max_size; }
  /// The number for dimension `index`, which must be below `size()`.
  constexpr std::int64_t operator[](std::size_t index) const noexcept { return numbers_[index]; }
  /// The first number.
  constexpr const std::int64_t* begin() const noexcept { return numbers_.data(); }
  /// The end of the numbers.
  constexpr const std::int64_t* end() const noexcept { return begin() + size(); }

  /// Compares the counts and the numbers.
  friend constexpr bool operator==(const Dims&, const Dims&) = default;

 private:
  friend detail::Access;
  std::array<std::int64_t, max_size> numbers_{};
  std::size_t state_ = 0;  // How many were given.
};

namespace detail {

/// A view without its element type. `bytes` reaches from its first element to its last.
struct SAFECU_API Strided {
  Bytes bytes;
  std::size_t element = 1;
  Dims shape;
  Dims strides;

  static Result<Strided> create(const Bytes& bytes, std::size_t element, const Dims& shape,
                                const Dims& strides);
  /// A view of other code's memory: see `unsafe::borrow_memory`.
  static Result<Strided> borrow(const Device& device, CUdeviceptr address, std::size_t element,
                                const Dims& shape, const Dims& strides, KeepAlive keep);
  Result<Strided> slice(std::size_t dimension, std::size_t first, std::size_t count) const;
  Result<void> copy_from(const Stream& stream, const Strided& source) const;
  Result<void> fill(const Stream& stream, const void* value) const;
  /// The memory outlives the result, and all work that anybody has queued on `consumer` by then.
  Result<Ref<Shared>> lend_to(const Stream& producer, const Stream& consumer) const;
};

}  // namespace detail

/// Elements of a slice at regular distances, such as a block of a matrix or one head of a cache. It
/// is copyable, keeps the whole allocation alive, and is read-only when `T` is const.
///
///     auto matrix = SAFECU_TRY(cu::StridedView<float>::create(buffer, {rows, columns}));
///     SAFECU_TRY(SAFECU_TRY(matrix.slice(1, 0, 16)).fill(stream, 0));  // The first 16 columns.
template <DeviceValue T>
class StridedView {
 public:
  /// The element type without const.
  using value_type = std::remove_const_t<T>;

  /// A view whose element (i, j, ...) is `memory`'s element `i * strides[0] + j * strides[1] +
  /// ...`. Without strides it is row-major, with no gaps. Fails with `out_of_range` if a number is
  /// negative or an element lies outside `memory`.
  [[nodiscard]] static Result<StridedView> create(const BufferSlice<T>& memory, const Dims& shape,
                                                  const Dims& strides = {}) {
    return StridedView(SAFECU_DETAIL_TRY(
        detail::Strided::create(detail::Access::state(memory), sizeof(T), shape, strides)));
  }

  /// A read-only view of a writable one.
  template <class U>
    requires std::same_as<const U, T> && (!std::is_const_v<U>)
  StridedView(const StridedView<U>& other) noexcept : state_(detail::Access::state(other)) {}

  /// The number of elements along each dimension.
  const Dims& shape() const noexcept { return state_.shape; }

  /// The distance between neighbours along each dimension, in elements.
  const Dims& strides() const noexcept { return state_.strides; }

  /// The memory from the first element to the last, gaps included. It is what a kernel takes.
  BufferSlice<T> memory() const noexcept {
    return detail::Access::make<BufferSlice<T>>(state_.bytes);
  }

  /// The same elements, read-only.
  StridedView<const T> as_const() const noexcept { return *this; }

  /// The `count` indices from `first` along one dimension. Fails with `out_of_range`.
  [[nodiscard]] Result<StridedView> slice(std::size_t dimension, std::size_t first,
                                          std::size_t count) const {
    return StridedView(SAFECU_DETAIL_TRY(state_.slice(dimension, first, count)));
  }

  /// Queues a copy from a view of the same shape, with any strides. No two elements of this view
  /// may share a byte, with each other or with `source`.
  template <detail::SameElement<T> U>
  [[nodiscard]] Result<void> copy_from(const Stream& stream, const StridedView<U>& source) const
    requires(!std::is_const_v<T>)
  {
    return state_.copy_from(stream, detail::Access::state(source));
  }

  /// The same from this view to `target`.
  [[nodiscard]] Result<void> copy_to(const Stream& stream,
                                     const StridedView<value_type>& target) const {
    return target.copy_from(stream, *this);
  }

  /// Queues setting every element to `value`, which has at most 64 bytes. The gaps stay as they
  /// are.
  [[nodiscard]] Result<void> fill(const Stream& stream, const value_type& value) const
    requires(!std::is_const_v<T>)
  {
    return state_.fill(stream, &value);
  }

 private:
  friend detail::Access;
  explicit StridedView(detail::Strided state) noexcept : state_(std::move(state)) {}

  detail::Strided state_;
};

}  // namespace safecu
