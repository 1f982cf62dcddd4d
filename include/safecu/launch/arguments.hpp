/// \file
/// What can be passed to a kernel.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <safecu/detail/arg_type.hpp>
#include <safecu/memory/unsafe.hpp>
#include <span>
#include <type_traits>
#include <vector>

namespace safecu {

/// Where a parameter lies in a kernel's argument block.
struct KernelParamInfo {
  std::size_t offset = 0;  ///< Its first byte.
  std::size_t size = 0;    ///< Its size in bytes.

  /// Compares both.
  friend constexpr bool operator==(KernelParamInfo, KernelParamInfo) = default;
};

namespace detail {

/// An argument's type as bits, all of which its parameter must accept: one of the first 24 for the
/// form and the scalar, and one of the next 7 if it is special.
constexpr std::uint32_t type_bits(ArgType type) {
  const auto special = static_cast<unsigned>(type.special);
  return 1U << (static_cast<unsigned>(type.form) * 8 + static_cast<unsigned>(type.scalar)) |
         (special != 0 ? 1U << (23 + special) : 0);
}

/// Stands for the type of a moved-from buffer. Nothing accepts it.
inline constexpr std::uint32_t moved_from_type = UINT32_MAX;

/// A slice that `uses` names, or a part of a handle whose memory has no address.
struct Reached {
  /// What it came from. A texture or surface object is followed by its `storage`.
  enum class Kind : std::uint8_t { slice, array, mipmap, texture, surface, storage };

  Bytes bytes;
  bool writes = false;
  Kind kind = Kind::slice;
};

/// One argument on its way to the validator. It points into the caller's expression.
struct Arg {
  const void* data;
  Shared* resource;  ///< What must outlive the work, or null.
  std::uint32_t size;
  std::uint32_t type;      ///< Its `type_bits`, or `moved_from_type`.
  std::size_t extent = 0;  ///< A slice's length in bytes.
  std::span<const Reached> reached{};

  bool is_address() const { return (type & 0xff * type_bits({Form::value})) == 0; }
};

/// A parameter as the validator needs it.
struct ParamSpec {
  static constexpr std::uint32_t read_only = 1U << 31;  ///< It is a pointer to const.
  static constexpr std::uint32_t writable_pointers = 0xff * type_bits({Form::pointer});

  std::uint16_t offset = 0;
  std::uint16_t size = 0;
  std::uint32_t accepts = 0;  ///< The `type_bits` that it takes, and `read_only`.

  bool takes(const Arg& arg) const { return arg.size == size && (arg.type & ~accepts) == 0; }
  bool may_write(const Arg& arg) const {
    return (arg.type & writable_pointers) != 0 && (accepts & read_only) == 0;
  }
};

inline constexpr CUdeviceptr null_address = 0;

template <class T>
Arg address_arg(const BufferSlice<T>& slice) noexcept {
  const Bytes& bytes = Access::state(slice);
  return {&bytes.address, bytes.allocation.shared(), sizeof(CUdeviceptr),
          bytes.allocation ? type_bits(type_of<T*>()) : moved_from_type, bytes.size};
}

template <class T>
Arg address_arg(const unsafe::Pointer<T>& pointer) noexcept {
  const auto& state = Access::state(pointer);
  return {&state.address, state.keep.shared(), sizeof(CUdeviceptr), type_bits(type_of<T*>())};
}

template <std::same_as<std::nullptr_t> Null>
Arg address_arg(const Null& /*null*/) noexcept {
  return {&null_address, nullptr, sizeof(CUdeviceptr), type_bits(type_of<void*>())};
}

/// The pointer type that an address argument stands for.
template <class T>
T* pointer_type(const BufferSlice<T>&);
template <class T>
T* pointer_type(const unsafe::Pointer<T>&);
template <std::same_as<std::nullptr_t> Null>
Null pointer_type(const Null&);

template <class T>
concept Address = requires(const T& value) { detail::pointer_type(value); };

/// What `uses` returns. `List` holds a `Reached` for each slice.
template <class T, class List>
struct Uses {
  T argument;
  List reached;
};

template <class T>
inline constexpr bool is_uses = false;
template <class T, class List>
inline constexpr bool is_uses<Uses<T, List>> = true;

/// The `Uses` that `value` is or, as a `TensorMap` does, has.
template <class T>
  requires is_uses<T>
const auto& uses_in(const T& value) noexcept {
  if constexpr (requires { value.reached; }) {
    return value;
  } else {
    return Access::state(value);
  }
}

template <class T>
using ArgumentIn = decltype(detail::uses_in(std::declval<T>()).argument);

template <class T>
concept PlainValue =
    DeviceValue<T> && !is_uses<T> && !std::is_pointer_v<T> && !std::is_array_v<T> &&
    !std::is_member_pointer_v<T> && !std::is_null_pointer_v<T>;

}  // namespace detail

/// A buffer or slice, `nullptr`, an `unsafe::pointer`, a plain value, one of these in `uses`, a
/// `TensorMap`, a `TextureObject` or a `SurfaceObject`. A bare pointer is none.
template <class T>
concept KernelArgument = detail::Address<T> || detail::PlainValue<T> || detail::is_uses<T>;

namespace detail {

template <KernelArgument T>
Arg make_arg(const T& value) noexcept {
  if constexpr (is_uses<T>) {
    Arg arg = detail::make_arg(detail::uses_in(value).argument);
    arg.reached = detail::uses_in(value).reached;
    return arg;
  } else if constexpr (Address<T>) {
    return detail::address_arg(value);
  } else {
    return {std::addressof(value), nullptr, sizeof(T), type_bits(type_of<T>())};
  }
}

/// Whether an address of type `From` suits `To`: untyped on either side, or no more than const
/// added.
template <class From, class To>
concept PointsTo = std::is_null_pointer_v<From> || std::same_as<From, void*> ||
                   (std::is_convertible_v<From, To> &&
                    (std::is_void_v<std::remove_pointer_t<To>> ||
                     SameElement<std::remove_pointer_t<From>, std::remove_pointer_t<To>>));

/// Whether a `From` can stand for a parameter or field of type `To` without narrowing.
template <class From, class To>
concept FitsAlone = (std::is_pointer_v<To> && Address<From> &&
                     PointsTo<decltype(detail::pointer_type(std::declval<From>())), To>) ||
                    (PlainValue<To> && PlainValue<From> && std::is_convertible_v<const From&, To> &&
                     (!std::is_arithmetic_v<To> || requires(const From& from) { To{from}; }));

/// The same, or `uses` around an address that fits or a value of exactly that type.
template <class From, class To>
concept Fits = FitsAlone<From, To> ||
               (is_uses<From> && FitsAlone<ArgumentIn<From>, To> &&
                (std::is_pointer_v<To> || std::same_as<ArgumentIn<From>, std::remove_cv_t<To>>));

/// `value` as a `To`; an address or an exact match is passed through.
template <class To, class From>
decltype(auto) convert(const From& value) {
  if constexpr (std::is_pointer_v<To> || is_uses<From> ||
                std::is_same_v<std::remove_cv_t<To>, From>) {
    return (value);
  } else {
    return static_cast<std::remove_cv_t<To>>(value);
  }
}

}  // namespace detail

/// Arguments put together at run time, for launchers that learn a signature late. Pass it in place
/// of all of a kernel's arguments; it is checked like any others. It copies values and keeps
/// buffer arguments alive; those that a struct points into must live until the pack is passed.
/// Refilling it after `clear()` allocates nothing.
class SAFECU_API ArgumentPack {
 public:
  /// An empty pack.
  ArgumentPack() = default;
  /// Leaves the source empty.
  ArgumentPack(ArgumentPack&&) noexcept = default;
  /// Leaves the source empty.
  ArgumentPack& operator=(ArgumentPack&&) noexcept = default;

  /// Appends an argument.
  template <KernelArgument T>
  ArgumentPack& add(const T& value) {
    return append(detail::make_arg(value));
  }

  /// Appends an argument given as bytes. Like a struct, it is checked by size alone.
  ArgumentPack& add_bytes(std::span<const std::byte> value);

  /// The number of arguments.
  std::size_t size() const noexcept { return state_.size(); }

  /// Removes all arguments.
  void clear() noexcept;

 private:
  friend detail::Access;
  ArgumentPack& append(detail::Arg arg);

  std::vector<detail::Arg> state_;  // Each points into bytes_, in order.
  std::vector<std::byte> bytes_;
  std::vector<detail::Ref<detail::Shared>> resources_;
  std::vector<detail::Reached> reached_;  // Those of state_ point into this, in order.
};

namespace detail {

template <KernelArgument... Args>
std::array<Arg, sizeof...(Args)> pack(const Args&... args) noexcept {
  return {detail::make_arg(args)...};
}

inline std::span<const Arg> pack(const ArgumentPack& args) noexcept { return Access::state(args); }

}  // namespace detail
}  // namespace safecu
