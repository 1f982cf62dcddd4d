// The fixed codes of the Itanium C++ ABI's mangling.
#pragma once

#include <array>
#include <safecu/launch/arg_type.hpp>
#include <string_view>

namespace safecu::detail {

struct BuiltinCode {
  std::string_view code;
  std::string_view name;
  Scalar scalar = Scalar::unknown;
  /// How a literal of this type prints, where that is not a cast.
  std::string_view literal{};  // NOLINT(readability-redundant-member-init): lets rows omit it.
};

inline constexpr std::array builtin_codes = std::to_array<BuiltinCode>({
    {"v", "void"},
    {"b", "bool", Scalar::boolean},
    {"c", "char", Scalar::int8},
    {"a", "signed char", Scalar::int8},
    {"h", "unsigned char", Scalar::int8},
    {"s", "short", Scalar::int16},
    {"t", "unsigned short", Scalar::int16},
    {"i", "int", Scalar::int32, "$1"},
    {"j", "unsigned int", Scalar::int32, "$1u"},
    {"l", "long", Scalar::int64, "$1l"},
    {"m", "unsigned long", Scalar::int64, "$1ul"},
    {"x", "long long", Scalar::int64, "$1ll"},
    {"y", "unsigned long long", Scalar::int64, "$1ull"},
    {"f", "float", Scalar::float32},
    {"d", "double", Scalar::float64},
    {"w", "wchar_t", Scalar::int32},
    {"Du", "char8_t", Scalar::int8},
    {"Ds", "char16_t", Scalar::int16},
    {"Di", "char32_t", Scalar::int32},
    {"n", "__int128"},
    {"o", "unsigned __int128"},
    {"e", "long double"},
    {"g", "__float128"},
    {"z", "..."},
    {"Dh", "half"},
    {"DF16_", "_Float16"},
    {"DF16b", "std::bfloat16_t"},
    {"Dn", "decltype(nullptr)"},
    {"Da", "auto"},
    {"Dc", "decltype(auto)"},
});

struct TextCode {
  std::string_view code;
  std::string_view text;
};

inline constexpr std::array standard_codes = std::to_array<TextCode>({
    {"Sa", "std::allocator"},
    {"Sb", "std::basic_string"},
    {"Ss", "std::string"},
    {"Si", "std::istream"},
    {"So", "std::ostream"},
    {"Sd", "std::iostream"},
});

/// The functions without an identifier in which a kernel's lambda is commonly defined.
inline constexpr std::array special_name_codes = std::to_array<TextCode>({
    {"cl", "operator()"},
    {"ix", "operator[]"},
    {"aS", "operator="},
    {"C1", "{constructor}"},
    {"C2", "{constructor}"},
    {"C4", "{constructor}"},
});

struct ExpressionCode {
  std::string_view code;
  /// A letter for each operand: a [t]ype, an [e]xpression, a [l]ist of expressions up to an 'E', or
  /// the [a]rguments of a conversion, which are one expression or a '_' and a list.
  std::string_view operands;
  std::string_view pattern;
};

inline constexpr std::array expression_codes = std::to_array<ExpressionCode>({
    {"ad", "e", "&$0"},           {"de", "e", "*$0"},         {"ng", "e", "-$0"},
    {"nt", "e", "!$0"},           {"co", "e", "~$0"},         {"pl", "ee", "($0+$1)"},
    {"mi", "ee", "($0-$1)"},      {"ml", "ee", "($0*$1)"},    {"dv", "ee", "($0/$1)"},
    {"rm", "ee", "($0%$1)"},      {"an", "ee", "($0&$1)"},    {"or", "ee", "($0|$1)"},
    {"eo", "ee", "($0^$1)"},      {"ls", "ee", "($0<<$1)"},   {"rs", "ee", "($0>>$1)"},
    {"eq", "ee", "($0==$1)"},     {"ne", "ee", "($0!=$1)"},   {"lt", "ee", "($0<$1)"},
    {"gt", "ee", "($0>$1)"},      {"le", "ee", "($0<=$1)"},   {"ge", "ee", "($0>=$1)"},
    {"aa", "ee", "($0&&$1)"},     {"oo", "ee", "($0||$1)"},   {"qu", "eee", "($0?$1:$2)"},
    {"dt", "ee", "$0.$1"},        {"pt", "ee", "$0->$1"},     {"cl", "el", "$0($*)"},
    {"tl", "tl", "$0{$*}"},       {"st", "t", "sizeof($0)"},  {"sz", "e", "sizeof($0)"},
    {"sZ", "e", "sizeof...($0)"}, {"at", "t", "alignof($0)"}, {"sp", "e", "$0..."},
    {"cv", "ta", "$0($*)"},       {"sc", "te", "($0)$1"},
});

}  // namespace safecu::detail
