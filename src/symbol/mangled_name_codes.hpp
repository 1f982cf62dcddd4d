// The fixed codes of the Itanium C++ ABI's mangling.
#pragma once

#include <array>
#include <safecu/detail/arg_type.hpp>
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

struct StandardCode {
  std::string_view code;
  std::string_view text;
  /// As c++filt and cu++filt have it.
  std::string_view in_full;
};

inline constexpr std::array standard_codes = std::to_array<StandardCode>({
    {"Sa", "std::allocator", ""},
    {"Sb", "std::basic_string", ""},
    {"Ss", "std::string", "std::basic_string<char, std::char_traits<char>, std::allocator<char> >"},
    {"Si", "std::istream", "std::basic_istream<char, std::char_traits<char> >"},
    {"So", "std::ostream", "std::basic_ostream<char, std::char_traits<char> >"},
    {"Sd", "std::iostream", "std::basic_iostream<char, std::char_traits<char> >"},
});

/// The operators that stand between two expressions. Each is also the name of a function.
inline constexpr std::array binary_codes = std::to_array<TextCode>({
    {"pl", "+"},
    {"mi", "-"},
    {"ml", "*"},
    {"dv", "/"},
    {"rm", "%"},
    {"an", "&"},
    {"or", "|"},
    {"eo", "^"},
    {"ls", "<<"},
    {"rs", ">>"},
    {"eq", "=="},
    {"ne", "!="},
    {"lt", "<"},
    {"gt", ">"},
    {"le", "<="},
    {"ge", ">="},
    {"aa", "&&"},
    {"oo", "||"},
});

/// The other operators in which a kernel's lambda can be defined.
inline constexpr std::array operator_codes = std::to_array<TextCode>({
    {"cl", "()"},  {"ix", "[]"}, {"aS", "="},  {"pL", "+="}, {"mI", "-="}, {"mL", "*="},
    {"dV", "/="},  {"rM", "%="}, {"aN", "&="}, {"oR", "|="}, {"eO", "^="}, {"lS", "<<="},
    {"rS", ">>="}, {"pp", "++"}, {"mm", "--"}, {"nt", "!"},  {"co", "~"},  {"ng", "-"},
    {"ps", "+"},   {"de", "*"},  {"ad", "&"},  {"pt", "->"},
});

/// The qualifiers of a member function or a function type, in the order of their mangling.
inline constexpr std::array function_qualifier_codes = std::to_array<TextCode>({
    {"VK", " const volatile"},
    {"KR", " const &"},
    {"KO", " const &&"},
    {"KDo", " const noexcept"},
    {"K", " const"},
    {"V", " volatile"},
    {"R", " &"},
    {"O", " &&"},
    {"Do", " noexcept"},
});

struct ExpressionCode {
  std::string_view code;
  /// A letter for each operand: a [t]ype, an [e]xpression, a [l]ist of expressions up to an 'E', or
  /// the [a]rguments of a conversion, which are one expression or a '_' and a list.
  std::string_view operands;
  std::string_view pattern;
};

inline constexpr std::array expression_codes = std::to_array<ExpressionCode>({
    {"de", "e", "*$0"},
    {"ng", "e", "-$0"},
    {"nt", "e", "!$0"},
    {"co", "e", "~$0"},
    {"qu", "eee", "($0?$1:$2)"},
    {"dt", "ee", "$0.$1"},
    {"pt", "ee", "$0->$1"},
    {"cl", "el", "$0($*)"},
    {"tl", "tl", "$0{$*}"},
    {"st", "t", "sizeof($0)"},
    {"sz", "e", "sizeof($0)"},
    {"sZ", "e", "sizeof...($0)"},
    {"at", "t", "alignof($0)"},
    {"sp", "e", "$0..."},
    {"cv", "ta", "$0($*)"},
    {"sc", "te", "($0)$1"},
});

}  // namespace safecu::detail
