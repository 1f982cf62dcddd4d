#include "launch/arguments.hpp"

#include <array>
#include <bit>

#include "memory/address_index.hpp"
#include "memory/host_access.hpp"

namespace safecu {
namespace detail {
namespace {

struct ScalarSpec {
  const char* name;
  std::size_t size;
};

constexpr auto scalars = std::to_array<ScalarSpec>({{"another type", 0},
                                                    {"bool", 1},
                                                    {"8-bit integer", 1},
                                                    {"16-bit integer", 2},
                                                    {"32-bit integer", 4},
                                                    {"64-bit integer", 8},
                                                    {"float", 4},
                                                    {"double", 8}});
constexpr unsigned type_count = 3 * scalars.size();

const ScalarSpec& spec_of(Scalar scalar) { return scalars[static_cast<std::size_t>(scalar)]; }

constexpr auto special_names =
    std::to_array<const char*>({"", "__half", "__nv_bfloat16", "__nv_fp8_e4m3", "__nv_fp8_e5m2",
                                "__nv_fp8_e8m0", "__nv_fp4_e2m1", "std::span"});
constexpr std::uint32_t span_bit = type_bits({.special = Special::span}) & ~type_bits({});

ArgType type_at(unsigned bit) {
  return {static_cast<Form>(bit / scalars.size()), static_cast<Scalar>(bit % scalars.size())};
}

ArgType type_of_arg(const Arg& arg) {
  ArgType type = type_at(std::countr_zero(arg.type));
  type.special = static_cast<Special>(std::bit_width(arg.type >> type_count));
  return type;
}

/// What is known of a type without strict checks.
ArgType lenient(ArgType type) { return {type.form, type.scalar}; }

bool is_float(ArgType type) {
  return type.scalar == Scalar::float32 || type.scalar == Scalar::float64 ||
         (type.special != Special::none && type.special != Special::span);
}

/// Whether both are floats, or pointers to them, and of different formats.
bool mixes_floats(ArgType arg, ArgType param) {
  return is_float(arg) && is_float(param) && arg.special != param.special;
}

/// False only where passing `arg` for `param` is certain to be a mistake.
bool may_stand_for(ArgType arg, ArgType param) {
  if (arg == ArgType{} || param == ArgType{}) return true;
  if ((arg.form == Form::value) != (param.form == Form::value)) return false;
  if (arg.form == Form::const_pointer && param.form == Form::pointer) return false;
  // Bytes are the usual way to hold bools, so the two one-byte kinds mix.
  return arg.scalar == Scalar::unknown || param.scalar == Scalar::unknown ||
         arg.scalar == param.scalar ||
         (spec_of(arg.scalar).size == 1 && spec_of(param.scalar).size == 1);
}

std::uint32_t accepted_bits(ArgType param, bool strict) {
  std::uint32_t bits = param.form == Form::const_pointer ? ParamSpec::read_only : 0;
  for (unsigned bit = 0; bit < type_count; ++bit) {
    const ArgType arg = type_at(bit);
    if (may_stand_for(arg, lenient(param)) && !(strict && mixes_floats(arg, param)))
      bits |= 1U << bit;
  }
  for (unsigned special = 1; special < special_names.size(); ++special) {
    const ArgType arg{.special = static_cast<Special>(special)};
    // A span passes only once `check_argument` has seen its memory.
    if (strict && (arg.special == Special::span || mixes_floats(arg, param))) continue;
    bits |= type_bits(arg) & ~type_bits({});
  }
  return bits;
}

std::string describe(ArgType type) {
  const bool is_special = type.special != Special::none;
  const char* name = is_special ? special_names[static_cast<std::size_t>(type.special)]
                                : spec_of(type.scalar).name;
  if (type.form == Form::value) return text(type.scalar == Scalar::int8 ? "an " : "a ", name);
  const char* pointer = type.form == Form::const_pointer ? "a read-only pointer" : "a pointer";
  return type.scalar == Scalar::unknown && !is_special ? pointer : text(pointer, " to ", name);
}

/// Fails if a span that is not empty begins in memory that the driver does not know.
Result<void> check_span(const Arg& arg, std::size_t index) {
  if (arg.data == nullptr) return {};  // It is part of a signature.
  const std::byte* first = nullptr;
  using Bytes = std::span<const std::byte>;
  if (arg.size == sizeof(Bytes)) {
    Bytes span;
    std::memcpy(static_cast<void*>(&span), arg.data, sizeof(Bytes));
    first = span.empty() ? nullptr : span.data();
  } else if (arg.size == sizeof first) {  // Its extent is static.
    std::memcpy(static_cast<void*>(&first), arg.data, sizeof first);
  }
  const auto address = reinterpret_cast<CUdeviceptr>(first);
  // The driver may know nothing of graph memory between launches.
  if (address == 0 || AddressIndex::Reader().find(address) != nullptr) return {};
  if (!SAFECU_TRY(is_pageable(address))) return {};
  return fail(Errc::argument_mismatch, "argument ", index,
              " is a std::span of ordinary host memory (use a buffer's memory)");
}

std::string size_hint(ArgType arg, ArgType param, std::size_t param_size) {
  if (arg == ArgType{}) return {};
  if (param != ArgType{}) return text(" (", describe(arg), " for ", describe(param), ")");
  if (arg.form != Form::value) return " (a buffer for a value?)";
  if (arg.scalar == Scalar::float64 && param_size == 4) return " (a double for a float?)";
  if (arg.scalar == Scalar::float32 && param_size == 8) return " (a float for a double?)";
  if (arg.scalar == Scalar::int64 && param_size == 4) return " (a size_t for an int?)";
  if (arg.scalar == Scalar::int32 && param_size == 8) return " (an int for a size_t or pointer?)";
  return {};
}

const char* public_name(Reached::Kind kind) {
  constexpr auto names = std::to_array<const char*>(
      {"buffer", "OpaqueArray", "MipmappedArray", "TextureObject", "SurfaceObject", "storage"});
  return names[static_cast<std::size_t>(kind)];
}

}  // namespace

void describe_parameters(std::vector<ArgType> proven, bool strict, Layout& layout) {
  if (proven.size() == layout.params.size()) layout.types = std::move(proven);
  layout.types.resize(layout.params.size());
  for (std::size_t i = 0; i < layout.params.size(); ++i) {
    const KernelParamInfo& param = layout.params[i];
    ArgType& type = layout.types[i];
    // Where the name and the binary disagree, the binary is right.
    const bool is_class = type.form == Form::value && type.scalar == Scalar::unknown;
    if (!is_class && param.size != (type.form == Form::value ? spec_of(type.scalar).size : 8))
      type = {};
    if (!strict) type = lenient(type);
    layout.specs.push_back({static_cast<std::uint16_t>(param.offset),
                            static_cast<std::uint16_t>(param.size), accepted_bits(type, strict)});
  }
}

std::string name_of(const Arg& arg) {
  const std::string name =
      arg.resource != nullptr ? resource_of(arg)->quoted_name(" (buffer ") : "";
  return name.empty() ? name : name + ")";
}

Result<Resource*> opaque_state_of(const Reached& handle) {
  return SAFECU_TRY(live(handle.bytes.allocation, public_name(handle.kind)));
}

Result<void> check_opaque_reach(const Reached& handle, const Context& context) {
  const Resource& resource = *SAFECU_TRY(opaque_state_of(handle));
  if (resource.reachable_from(context)) return {};
  const int home = resource.context()->ordinal();
  return fail(Errc::invalid_argument, "the ", public_name(handle.kind),
              home == context.ordinal()
                  ? text(" belongs to another context on device ", home)
                  : text(" is on device ", home, ", and the work on device ", context.ordinal(),
                         " (peer access does not cover it)"));
}

Result<void> check_reach(const Arg& arg, std::size_t index, const Context& context,
                         std::uint64_t graph) {
  if (arg.resource != nullptr) {
    SAFECU_TRY(during(check_reach(*resource_of(arg), context, graph), "argument ", index,
                      [&] { return name_of(arg); }));
  }
  std::size_t count = 0;
  for (const Reached& reached : arg.reached) {
    if (reached.kind == Reached::Kind::storage) continue;  // Its object has passed.
    const std::size_t position = count++;
    if (reached.kind != Reached::Kind::slice) {
      SAFECU_TRY(during(check_opaque_reach(reached, context), "argument ", index));
      continue;
    }
    const Result<Allocation*> allocation = state_of(reached.bytes);
    SAFECU_TRY(
        during(allocation ? check_reach(**allocation, context, graph) : Failure(allocation.error()),
               "resource ", position, name_of(reached.bytes.allocation), " that argument ", index,
               " uses"));
  }
  return {};
}

Failure wrong_count(const Layout& layout, std::size_t count) {
  return fail(Errc::argument_mismatch, count, count == 1 ? " argument was" : " arguments were",
              " given, the kernel takes ", layout.specs.size());
}

Result<void> check_untaken(const Layout& layout, std::size_t index, const Arg& arg) {
  if (arg.type == moved_from_type) {
    return fail(Errc::expired, "argument ", index,
                " is a moved-from buffer or a default-constructed slice");
  }
  ParamSpec spec = layout.specs[index];
  spec.accepts |= span_bit;
  if (spec.takes(arg)) return check_span(arg, index);
  const ArgType given = type_of_arg(arg);
  const ArgType taken = layout.types[index];
  if (arg.size != spec.size) {
    return fail(Errc::argument_mismatch, "argument ", index, name_of(arg), " is ", arg.size,
                " bytes, the kernel takes ", spec.size, size_hint(given, taken, spec.size));
  }
  return fail(Errc::argument_mismatch, "argument ", index, name_of(arg), " is ", describe(given),
              ", the kernel takes ", describe(taken));
}

}  // namespace detail

ArgumentPack& ArgumentPack::append(detail::Arg arg) {
  const std::byte* before = bytes_.data();
  const std::size_t offset = bytes_.size();
  const auto* value = static_cast<const std::byte*>(arg.data);
  // No kernel takes more, and the size alone gets a larger argument refused.
  const auto stored = [](const detail::Arg& each) {
    return each.size > UINT16_MAX ? 0 : each.size;
  };
  bytes_.insert(bytes_.end(), value, value + stored(arg));
  arg.data = bytes_.data() + offset;
  if (arg.resource != nullptr)
    resources_.push_back(detail::Ref<detail::Shared>::share(arg.resource));
  const detail::Reached* reached_before = reached_.data();
  reached_.insert(reached_.end(), arg.reached.begin(), arg.reached.end());
  arg.reached = std::span(reached_).last(arg.reached.size());
  state_.push_back(arg);
  if (reached_.data() != reached_before) {
    std::size_t first = 0;
    for (detail::Arg& each : state_) {
      each.reached = std::span(reached_).subspan(first, each.reached.size());
      first += each.reached.size();
    }
  }
  if (bytes_.data() != before) {
    const std::byte* next = bytes_.data();
    for (detail::Arg& each : state_) each.data = std::exchange(next, next + stored(each));
  }
  return *this;
}

ArgumentPack& ArgumentPack::add_bytes(std::span<const std::byte> value) {
  const auto size = static_cast<std::uint32_t>(std::min<std::size_t>(value.size(), UINT32_MAX));
  return append({value.data(), nullptr, size, detail::type_bits({})});
}

void ArgumentPack::clear() noexcept {
  state_.clear();
  bytes_.clear();
  resources_.clear();
  reached_.clear();
}

}  // namespace safecu
