/// \file
/// The fastest way for a launch into a replay's step. Nothing here is public.
#pragma once

#include <safecu/detail/address_bounds.hpp>
#include <safecu/launch/config.hpp>
#include <safecu/launch/uses.hpp>

namespace safecu::detail {

class KernelState;

/// A slice, or a value of at most one word.
template <class T>
concept ShortArgument = Slice<T> || (PlainValue<T> && !Address<T> && sizeof(T) <= word_size);

/// A number that stands for the sizes, types and offsets of a call's arguments. One comparison of
/// it replaces their checks, once a call with the same number has passed those.
struct Signature {
  constexpr void add(std::size_t offset, std::size_t size, std::uint32_t type) {
    value = (value ^ value >> 29 ^ (std::uint64_t{type} << 32 | size << 16 | offset)) *
            0x9e3779b97f4a7c15;
  }
  std::uint64_t value = 1;
};

/// How many threads are in the body of a replay.
struct RunningBodies : std::atomic<int> {};
SAFECU_API extern RunningBodies running_bodies;

/// `words` has the argument block, and then the address of each slice's `Bytes`. Returns false if
/// the caller must take the general path.
SAFECU_API bool try_short_launch(const Ref<KernelState>& kernel, const Stream& stream,
                                 const LaunchConfig& config, std::uint64_t signature,
                                 const std::uint64_t* words);

/// Where the compiler puts the parameters that arguments of these types stand for.
template <class... Ts>
struct ShortLayout {
  constexpr ShortLayout() { (add<Ts>(), ...); }

  template <class T>
  constexpr void add() {
    if constexpr (Slice<T>) {
      place(word_size, word_size, type_of<decltype(detail::pointer_type(std::declval<T>()))>());
      ++slices;
    } else {
      place(sizeof(T), alignof(T), type_of<T>());
    }
  }
  constexpr void place(std::size_t size, std::size_t alignment, ArgType type) {
    end = (end + alignment - 1) / alignment * alignment;
    signature.add(offsets[count++] = end, size, type_bits(type));
    end += size;
  }

  std::array<std::size_t, sizeof...(Ts) + 1> offsets{};
  std::size_t count = 0;
  std::size_t end = 0;
  std::size_t slices = 0;
  Signature signature;
};

template <ShortArgument... Ts>
[[gnu::always_inline]] inline bool try_replay(const Ref<KernelState>& kernel, const Stream& stream,
                                              const LaunchConfig& config, const Ts&... args) {
  if (running_bodies.load(std::memory_order_relaxed) == 0) return false;
  constexpr ShortLayout<Ts...> layout;
  constexpr std::size_t block_words = (layout.end + word_size - 1) / word_size;
  std::array<std::uint64_t, block_words + layout.slices + 1> words{};
  std::size_t index = 0;
  std::size_t next_slice = block_words;
  bool hides = false;
  [[maybe_unused]] const auto write = [&]<class T>(const T& arg) {
    const std::size_t offset = layout.offsets[index++];
    if constexpr (Slice<T>) {
      const Bytes& bytes = detail::bytes_of_slice(arg);
      words[offset / word_size] = bytes.address;
      words[next_slice++] = reinterpret_cast<std::uintptr_t>(&bytes);
    } else {
      std::memcpy(reinterpret_cast<std::byte*>(words.data()) + offset,
                  static_cast<const void*>(std::addressof(arg)), sizeof(T));
      hides |= has_likely_address(std::addressof(arg), sizeof(T), offset);
    }
  };
  (write(args), ...);
  return !hides && try_short_launch(kernel, stream, config, layout.signature.value, words.data());
}

}  // namespace safecu::detail
