/// \file
/// Tensor maps, which tell the Tensor Memory Accelerator (TMA) how to cut a view into tiles.
#pragma once

#include <safecu/launch/uses.hpp>
#include <safecu/view/strided.hpp>

namespace safecu {

/// The element type that the hardware is told. The values are the driver's.
enum class TensorMapDataType {
  uint8,         ///< Any element of 1 byte.
  uint16,        ///< Any element of 2 bytes.
  uint32,        ///< Any element of 4 bytes.
  int32,         ///< A signed integer of 4 bytes.
  uint64,        ///< Any element of 8 bytes.
  int64,         ///< A signed integer of 8 bytes.
  float16,       ///< `__half`.
  float32,       ///< `float`.
  float64,       ///< `double`.
  bfloat16,      ///< `__nv_bfloat16`.
  float32_ftz,   ///< `float`, with subnormal values flushed to zero.
  tfloat32,      ///< `float`, rounded to TF32.
  tfloat32_ftz,  ///< Both of those.
};

/// How a tile's 16-byte pieces are shuffled in shared memory, to avoid bank conflicts.
enum class TensorMapSwizzle {
  none,       ///< They are not.
  bytes_32,   ///< Within 32 bytes.
  bytes_64,   ///< Within 64 bytes.
  bytes_128,  ///< Within 128 bytes.
};

/// The size in which the L2 cache fetches for a tensor map.
enum class TensorMapL2Promotion {
  none,       ///< As for other loads.
  bytes_64,   ///< 64 bytes.
  bytes_128,  ///< 128 bytes.
  bytes_256,  ///< 256 bytes.
};

/// What a load gives for the part of a tile that lies outside the view.
enum class TensorMapOobFill {
  none,                  ///< Zeros.
  nan_request_zero_fma,  ///< A NaN that tensor cores take as zero. Only for floats.
};

/// How to make a tensor map. Dimensions are in the view's order, outermost first, which is the
/// reverse of the order of a kernel's coordinates.
struct TensorMapOptions {
  Dims box_dim{};                                ///< A tile's shape, each from 1 to 256.
  Dims element_strides{};                        ///< Takes every nth element, up to 8; none is 1.
  std::optional<TensorMapDataType> data_type{};  ///< By default, that of the view's elements.
  TensorMapSwizzle swizzle = TensorMapSwizzle::none;               ///< The layout of a tile.
  TensorMapL2Promotion l2_promotion = TensorMapL2Promotion::none;  ///< The size of fetches.
  TensorMapOobFill oob_fill = TensorMapOobFill::none;              ///< What lies outside.
};

class TensorMap;

namespace detail {

template <>
inline constexpr bool is_uses<TensorMap> = true;

struct MappedElement {
  ArgType type;
  bool is_signed;
  bool is_writable;
};

SAFECU_API Result<void> encode_tensor_map(CUtensorMap& map, const Strided& view,
                                          const MappedElement& element,
                                          const TensorMapOptions& options);
/// Moves `map` from `reached` to `next`, and sets `reached` to the part that it now covers.
SAFECU_API Result<void> move_tensor_map(CUtensorMap& map, Reached& reached, const Reached& next,
                                        bool has_same_type);

}  // namespace detail

/// A tiled tensor map that keeps its buffer alive. It is a kernel argument for a parameter of type
/// `const __grid_constant__ CUtensorMap`, and counts as a read if its view is const. A launch or a
/// node takes a copy of it.
class TensorMap {
 public:
  /// Maps `view`, whose last stride must be 1. A shape that the hardware cannot take is
  /// `invalid_argument` with the rule that it breaks. Needs compute capability 9.0.
  template <class T>
  [[nodiscard]] static Result<TensorMap> create(const StridedView<T>& view,
                                                const TensorMapOptions& options) {
    TensorMap made;
    SAFECU_DETAIL_TRY(detail::encode_tensor_map(
        made.state_.argument, detail::Access::state(view),
        {detail::type_of<T>(), std::is_signed_v<T>, !std::is_const_v<T>}, options));
    made.state_.reached = {detail::reached_by(view.memory())};
    made.type_ = detail::type_of<T>();
    made.element_ = sizeof(T);
    return made;
  }

  /// Maps the same shape from the start of `memory` instead, which must be long enough and of the
  /// same type, and can be const only if the view was. Launches and nodes that have taken the map
  /// keep the old buffer.
  template <class T>
  [[nodiscard]] Result<void> replace_address(const BufferSlice<T>& memory) {
    return detail::move_tensor_map(state_.argument, state_.reached[0], detail::reached_by(memory),
                                   detail::type_of<T>() == type_ && sizeof(T) == element_);
  }

  /// The map, for a struct's field. A launch or node whose arguments have a copy of it keeps the
  /// buffer alive, as it does for `BufferSlice::data`.
  const CUtensorMap& native_handle() const noexcept SAFECU_LIFETIMEBOUND {
    static_cast<void>(state_.reached[0].bytes.hand_out());
    return state_.argument;
  }

 private:
  friend detail::Access;
  TensorMap() = default;

  detail::Uses<CUtensorMap, std::array<detail::Reached, 1>> state_{};
  detail::ArgType type_;
  std::size_t element_ = 0;
};

}  // namespace safecu
