#include "launch/arguments.hpp"

#include <array>
#include <bit>

#include "symbol/mangled_name.hpp"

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

ArgType type_at(unsigned bit) {
  return {static_cast<Form>(bit / scalars.size()), static_cast<Scalar>(bit % scalars.size())};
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

std::string describe(ArgType type) {
  const char* name = spec_of(type.scalar).name;
  if (type.form == Form::value) return text(type.scalar == Scalar::int8 ? "an " : "a ", name);
  const char* pointer = type.form == Form::const_pointer ? "a read-only pointer" : "a pointer";
  return type.scalar == Scalar::unknown ? pointer : text(pointer, " to ", name);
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

}  // namespace

void describe_parameters(std::string_view symbol, Layout& layout) {
  auto proven = parameter_types(symbol);
  if (proven && proven->size() == layout.params.size()) layout.types = std::move(*proven);
  layout.types.resize(layout.params.size());
  for (std::size_t i = 0; i < layout.params.size(); ++i) {
    const KernelParamInfo& param = layout.params[i];
    ArgType& type = layout.types[i];
    // Where the name and the binary disagree, the binary is right.
    if (param.size != (type.form == Form::value ? spec_of(type.scalar).size : 8)) type = {};
    ParamSpec spec{static_cast<std::uint16_t>(param.offset),
                   static_cast<std::uint16_t>(param.size)};
    for (unsigned bit = 0; bit < type_count; ++bit) {
      if (may_stand_for(type_at(bit), type)) spec.accepts |= type_bit(type_at(bit));
    }
    if (type.form == Form::const_pointer) spec.accepts |= ParamSpec::read_only;
    layout.specs.push_back(spec);
  }
}

Failure wrong_count(const Layout& layout, std::size_t count) {
  return fail(Errc::argument_mismatch, count, count == 1 ? " argument was" : " arguments were",
              " given, the kernel takes ", layout.specs.size());
}

Failure mismatch(const Layout& layout, std::size_t index, const Arg& arg) {
  if (arg.type == 0) return fail(Errc::expired, "argument ", index, " is a moved-from buffer");
  const ArgType given = type_at(std::countr_zero(arg.type));
  const ArgType taken = layout.types[index];
  const std::size_t size = layout.specs[index].size;
  if (arg.size != size) {
    return fail(Errc::argument_mismatch, "argument ", index, " is ", arg.size,
                " bytes, the kernel takes ", size, size_hint(given, taken, size));
  }
  return fail(Errc::argument_mismatch, "argument ", index, " is ", describe(given),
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
  state_.push_back(arg);
  if (bytes_.data() != before) {
    const std::byte* next = bytes_.data();
    for (detail::Arg& each : state_) each.data = std::exchange(next, next + stored(each));
  }
  return *this;
}

ArgumentPack& ArgumentPack::add_bytes(std::span<const std::byte> value) {
  const auto size = static_cast<std::uint32_t>(std::min<std::size_t>(value.size(), UINT32_MAX));
  return append({value.data(), nullptr, size, detail::type_bit({})});
}

void ArgumentPack::clear() noexcept {
  state_.clear();
  bytes_.clear();
  resources_.clear();
}

}  // namespace safecu
