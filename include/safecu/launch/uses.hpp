/// \file
/// Declaring the memory that a kernel reaches through an argument.
#pragma once

#include <safecu/launch/arguments.hpp>

namespace safecu {

namespace detail {

template <class T>
BufferSlice<T> as_slice(const BufferSlice<T>& slice) noexcept {
  return slice;
}

template <class T>
const Bytes& bytes_of_slice(const BufferSlice<T>& slice) noexcept {
  return Access::state(slice);
}

template <class T>
concept Slice = requires(const T& value) { detail::as_slice(value); };

/// For an array, a texture object or a surface object: the length of its state's `reached`.
template <class T>
inline constexpr std::size_t opaque_parts = 0;

template <class T>
concept Opaque = opaque_parts<std::remove_cvref_t<T>> != 0;

template <class T>
concept SliceOrOpaque = Slice<T> || Opaque<T>;

template <class T>
concept ResourceRange = requires(T& range) {
  std::end(range);
  requires SliceOrOpaque<decltype(*std::begin(range))>;
};

template <class T>
Reached reached_by(const BufferSlice<T>& slice) noexcept {
  return {Access::state(slice), !std::is_const_v<T>};
}

/// Calls `add(Reached)` for each part of a slice, of an opaque handle or of a range of them.
template <class T, class Add>
void for_each_reached(T& resource, const Add& add) {
  if constexpr (Slice<T>) {
    add(detail::reached_by(resource));
  } else if constexpr (Opaque<T>) {
    for (const Reached& part : Access::state(resource).reached) add(part);
  } else {
    for (const auto& each : resource) detail::for_each_reached(each, add);
  }
}

/// A copy of an argument. That of a buffer is a slice.
template <class T>
auto own_copy(const T& argument) {
  if constexpr (Slice<T>) {
    return detail::as_slice(argument);
  } else {
    return argument;
  }
}

}  // namespace detail

/// A kernel argument that also reaches `resources`, as a table of pointers does. Each is a buffer,
/// a slice, an array, a texture or surface object, or a range of them such as a vector. They are
/// ordered, kept alive and replaced by an update just as buffer arguments are. A const slice and a
/// texture object are only read.
///
///     gather.launch(stream, config, cu::uses(table, pages.as_const()), out);
///
/// The result holds `resources`, so it can be kept for many launches. Only a range makes it
/// allocate.
template <KernelArgument T, class... Resources>
  requires(!detail::is_uses<T>) &&
          ((detail::SliceOrOpaque<Resources> || detail::ResourceRange<Resources>) && ...)
[[nodiscard]] auto uses(const T& argument, Resources&&... resources) {
  using Own = decltype(detail::own_copy(argument));
  if constexpr ((detail::Slice<Resources> && ...)) {
    using List = std::array<detail::Reached, sizeof...(Resources)>;
    return detail::Uses<Own, List>{detail::own_copy(argument), {detail::reached_by(resources)...}};
  } else if constexpr ((detail::SliceOrOpaque<Resources> && ...)) {
    constexpr std::size_t count =
        ((detail::Slice<Resources> ? 1 : detail::opaque_parts<std::remove_cvref_t<Resources>>)+...);
    detail::Uses<Own, std::array<detail::Reached, count>> made{detail::own_copy(argument), {}};
    std::size_t next = 0;
    const auto add = [&](detail::Reached part) { made.reached[next++] = std::move(part); };
    (detail::for_each_reached(resources, add), ...);
    return made;
  } else {
    std::vector<detail::Reached> list;
    const auto add = [&](detail::Reached part) { list.push_back(std::move(part)); };
    (detail::for_each_reached(resources, add), ...);
    return detail::Uses<Own, decltype(list)>{detail::own_copy(argument), std::move(list)};
  }
}

}  // namespace safecu
