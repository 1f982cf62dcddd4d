/// \file
/// Having a stream wait for a value in memory, or write one.
#pragma once

#include <cstdint>
#include <optional>
#include <safecu/memory/slice.hpp>

namespace safecu {

/// What a wait for a value waits for. The values are the driver's.
enum class ValueCondition {
  at_least,   ///< `word - value` is not negative as a signed number, so a counter may wrap around.
  equal,      ///< `word == value`.
  any_set,    ///< One of the value's bits is set in the word.
  any_clear,  ///< A bit that is clear in the value is clear in the word.
};

/// An integer of 4 or 8 bytes, const or not.
template <class T>
concept StreamWord = std::integral<T> && (sizeof(T) == 4 || sizeof(T) == 8);

namespace detail {

/// A wait, or without a condition a write.
struct ValueRequest {
  template <StreamWord T>
  ValueRequest(const BufferSlice<T>& slice, std::remove_const_t<T> number,
               std::optional<ValueCondition> awaited = std::nullopt) noexcept
      : word(&Access::state(slice)),
        size(sizeof(T)),
        value(static_cast<std::make_unsigned_t<T>>(number)),
        condition(awaited) {}

  const Bytes* word;
  std::size_t size;
  std::uint64_t value;
  std::optional<ValueCondition> condition;
};

SAFECU_API Result<void> queue_value(const Stream& stream, const ValueRequest& request);

}  // namespace detail

/// Makes later work on `stream` wait until the one element of `word` meets `condition`. The word
/// cannot be managed memory or come from a pool. CUDA does not see this order, so work that is to
/// write the word can get stuck behind the wait: queue it first, or write from the host.
template <StreamWord T>
[[nodiscard]] Result<void> wait_value(const Stream& stream, const BufferSlice<T>& word,
                                      std::remove_const_t<T> value,
                                      ValueCondition condition = ValueCondition::at_least) {
  return detail::queue_value(stream, {word, value, condition});
}

/// Queues writing `value` to the one element of `word`. Whoever sees it also sees what the stream's
/// earlier work has written. The word cannot be managed memory or come from a pool.
template <StreamWord T>
  requires(!std::is_const_v<T>)
[[nodiscard]] Result<void> write_value(const Stream& stream, const BufferSlice<T>& word,
                                       std::type_identity_t<T> value) {
  return detail::queue_value(stream, {word, value});
}

}  // namespace safecu
