// The rules of cuTensorMapEncodeTiled, which says only "invalid value" for each.
#include <safecu/view/tensor_map.hpp>

#include "memory/allocation.hpp"
#include "view/geometry.hpp"

namespace safecu::detail {
namespace {

using DataType = TensorMapDataType;

constexpr std::size_t max_map_rank = 5;
constexpr std::size_t map_alignment = 16;

struct DataTypeSpec {
  std::size_t size;
  bool is_float;
};
constexpr auto data_types = std::to_array<DataTypeSpec>({{1, false},
                                                         {2, false},
                                                         {4, false},
                                                         {4, false},
                                                         {8, false},
                                                         {8, false},
                                                         {2, true},
                                                         {4, true},
                                                         {8, true},
                                                         {2, true},
                                                         {4, true},
                                                         {4, true},
                                                         {4, true}});

template <class... Parts>
Failure broken(const Parts&... rule) {
  return fail(Errc::invalid_argument, rule...);
}

Result<DataType> data_type_for(ArgType type, bool is_signed, std::size_t size) {
  if (size == 1) return DataType::uint8;
  if (size == 2 && type.special == Special::float16) return DataType::float16;
  if (size == 2) return type.special == Special::bfloat16 ? DataType::bfloat16 : DataType::uint16;
  if (type.scalar == Scalar::float32) return DataType::float32;
  if (type.scalar == Scalar::float64) return DataType::float64;
  if (size == 4) return is_signed ? DataType::int32 : DataType::uint32;
  if (size == 8) return is_signed ? DataType::int64 : DataType::uint64;
  return broken("an element has ", size, " bytes, and must have 1, 2, 4 or 8");
}

template <class Enum>
Result<void> check_enumerator(Enum value, Enum last, const char* name) {
  if (static_cast<unsigned>(value) <= static_cast<unsigned>(last)) return {};
  return broken(static_cast<int>(value), " is not a ", name);
}

Result<void> check_options(DataType type, std::size_t element, const TensorMapOptions& options) {
  SAFECU_TRY(check_enumerator(type, DataType::tfloat32_ftz, "TensorMapDataType"));
  SAFECU_TRY(check_enumerator(options.swizzle, TensorMapSwizzle::bytes_128, "TensorMapSwizzle"));
  SAFECU_TRY(check_enumerator(options.l2_promotion, TensorMapL2Promotion::bytes_256,
                              "TensorMapL2Promotion"));
  SAFECU_TRY(check_enumerator(options.oob_fill, TensorMapOobFill::nan_request_zero_fma,
                              "TensorMapOobFill"));
  const DataTypeSpec spec = data_types[static_cast<std::size_t>(type)];
  if (spec.size != element) {
    return broken("data_type has ", spec.size, " bytes, and the view's elements have ", element);
  }
  if (options.oob_fill != TensorMapOobFill::none && !spec.is_float) {
    return broken("only a floating-point data_type can have NaN as its oob_fill");
  }
  return {};
}

Result<void> check_map_address(const Bytes& bytes) {
  if (bytes.address % map_alignment == 0) return {};
  return broken("the first element lies ", bytes.address % map_alignment,
                " bytes past a multiple of ", map_alignment, ", and must lie at one");
}

Result<void> check_mapped_view(const Strided& view, bool is_writable) {
  const std::size_t rank = view.shape.size();
  if (rank == 0 || rank > max_map_rank) {
    return broken("it has ", rank, " dimensions, and must have 1 to ", max_map_rank);
  }
  for (std::size_t i = 0; i < rank; ++i) {
    const std::int64_t extent = view.shape[i];
    if (extent == 0 || extent > std::int64_t{1} << 32) {
      return broken("dimension ", i, " has ", extent, " elements, and must have 1 to 2^32");
    }
    if (extent == 1) continue;
    const std::uint64_t stride = view.strides[i] * view.element;
    if (i == rank - 1 && view.strides[i] != 1) {
      return broken("its last stride is ", view.strides[i], ", and must be 1");
    }
    if (i != rank - 1 && (stride % map_alignment != 0 || stride >= std::uint64_t{1} << 40)) {
      return broken("the stride of dimension ", i, " is ", stride,
                    " bytes, and must be a multiple of ", map_alignment, " below 2^40");
    }
  }
  // The driver takes this, and on an H200 a store then overwrites what follows each row.
  const std::size_t row = view.shape[rank - 1] * view.element;
  if (is_writable && row % map_alignment != 0) {
    return broken("a row has ", row, " bytes, and must have a multiple of ", map_alignment,
                  " unless the view is const, as a store writes that many at a time");
  }
  return check_map_address(view.bytes);
}

/// `most` bounds each number.
Result<void> check_per_dimension(const Dims& dims, std::size_t rank, std::int64_t most,
                                 const char* name) {
  if (Access::state(dims) != rank) {
    return broken(name, " has ", Access::state(dims), " numbers, and the view ", rank,
                  " dimensions");
  }
  for (std::size_t i = 0; i < rank; ++i) {
    if (dims[i] < 1 || dims[i] > most) {
      return broken(name, "[", i, "] is ", dims[i], ", and must be 1 to ", most);
    }
  }
  return {};
}

Result<void> check_box(const Strided& view, const TensorMapOptions& options,
                       std::size_t shared_bytes) {
  const std::size_t rank = view.shape.size();
  const Dims& steps = options.element_strides;
  SAFECU_TRY(check_per_dimension(options.box_dim, rank, 256, "box_dim"));
  if (steps.size() != 0) SAFECU_TRY(check_per_dimension(steps, rank, 8, "element_strides"));
  if (steps.size() != 0 && steps[rank - 1] != 1) {
    return broken("the last of element_strides is ", steps[rank - 1], ", and must be 1");
  }
  const std::size_t row = options.box_dim[rank - 1] * view.element;
  if (row % map_alignment != 0) {
    return broken("a row of the box has ", row, " bytes, and must have a multiple of ",
                  map_alignment);
  }
  const std::size_t swizzled = map_alignment << static_cast<int>(options.swizzle);
  if (options.swizzle != TensorMapSwizzle::none && row > swizzled) {
    return broken("a row of the box has ", row, " bytes, and its swizzle allows ", swizzled);
  }
  std::size_t bytes = view.element;
  for (std::size_t i = 0; i < rank; ++i) {
    const std::int64_t step = steps.size() != 0 ? steps[i] : 1;
    bytes *= (options.box_dim[i] + step - 1) / step;
  }
  if (bytes <= shared_bytes) return {};
  return broken("the box has ", bytes, " bytes, and a multiprocessor's shared memory ",
                shared_bytes);
}

Result<int> attribute_of(const Context& context, CUdevice_attribute attribute) {
  int value = 0;
  SAFECU_TRY(check(api().DeviceGetAttribute(&value, attribute, context.ordinal())));
  return value;
}

Result<void> encode_map(CUtensorMap& map, const Strided& view, const MappedElement& element,
                        const TensorMapOptions& options) {
  const Context& context = *SAFECU_TRY(state_of(view.bytes))->context();
  Scope scope;
  SAFECU_TRY(scope.enter(context.native()));
  if (SAFECU_TRY(attribute_of(context, CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED)) == 0) {
    return fail(Errc::not_supported, "it needs compute capability 9.0, and device ",
                context.ordinal(), " has ", context.limits().major, ".", context.limits().minor);
  }
  const DataType type = options.data_type.value_or(
      SAFECU_TRY(data_type_for(element.type, element.is_signed, view.element)));
  SAFECU_TRY(check_options(type, view.element, options));
  SAFECU_TRY(check_mapped_view(view, element.is_writable));
  SAFECU_TRY(check_box(
      view, options,
      SAFECU_TRY(attribute_of(context, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR))));

  // The driver takes the innermost dimension first, and no stride for that.
  const std::size_t rank = view.shape.size();
  std::array<cuuint64_t, max_map_rank> extents{};
  std::array<cuuint64_t, max_map_rank> strides{};
  std::array<cuuint32_t, max_map_rank> box{};
  std::array<cuuint32_t, max_map_rank> steps{};
  for (std::size_t i = 0; i < rank; ++i) {
    const std::size_t from = rank - 1 - i;
    extents[i] = view.shape[from];
    strides[i] = extents[i] > 1 ? view.strides[from] * view.element : 0;
    box[i] = static_cast<cuuint32_t>(options.box_dim[from]);
    steps[i] = options.element_strides.size() != 0
                   ? static_cast<cuuint32_t>(options.element_strides[from])
                   : 1;
  }
  return check(api().TensorMapEncodeTiled(
      &map, static_cast<CUtensorMapDataType>(type), static_cast<cuuint32_t>(rank),
      reinterpret_cast<void*>(view.bytes.address), extents.data(), strides.data() + 1, box.data(),
      steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, static_cast<CUtensorMapSwizzle>(options.swizzle),
      static_cast<CUtensorMapL2promotion>(options.l2_promotion),
      static_cast<CUtensorMapFloatOOBfill>(options.oob_fill)));
}

}  // namespace

Result<void> encode_tensor_map(CUtensorMap& map, const Strided& view, const MappedElement& element,
                               const TensorMapOptions& options) {
  return during(
      encode_map(map, view, element, options), "a tensor map of shape ",
      [&] { return to_text(view.shape); }, name_of(view.bytes.allocation, " of buffer "));
}

Result<void> move_tensor_map(CUtensorMap& map, Reached& reached, const Reached& next,
                             bool has_same_type) {
  const auto move = [&]() -> Result<void> {
    const Context& context = *SAFECU_TRY(live(reached.bytes.allocation, "TensorMap"))->context();
    SAFECU_TRY(state_of(next.bytes));
    const auto& [memory, address, size] = next.bytes;
    if (!has_same_type) return broken("the slice's elements are of another type than the map's");
    if (reached.writes && !next.writes) return broken("the map is writable, and the slice const");
    if (size < reached.bytes.size) {
      return fail(Errc::out_of_range, "the map covers ", reached.bytes.size,
                  " bytes, and the slice has ", size);
    }
    SAFECU_TRY(check_map_address(next.bytes));
    {
      Scope scope;
      SAFECU_TRY(scope.enter(context.native()));
      SAFECU_TRY(check(api().TensorMapReplaceAddress(&map, reinterpret_cast<void*>(address))));
    }
    reached.bytes = {memory, address, reached.bytes.size};
    return {};
  };
  return during(move(), "giving a tensor map a new address");
}

}  // namespace safecu::detail
