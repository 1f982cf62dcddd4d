// A mangled name (Itanium C++ ABI) as a tree.
//
// `abi::__cxa_demangle` cannot serve here: it gives no types, refuses the names of over 1,024
// characters that template libraries produce, and takes exponential time on a short hostile one.
#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <safecu/detail/arg_type.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace safecu::detail {

/// Whose spelling to follow: that of safecu's messages, of c++filt or of cu++filt.
enum class NameStyle { own, gnu, nvidia };

/// Part of a name. Back-references share nodes, so a walk over them needs a budget.
struct NameNode {
  enum class Kind {
    word,       ///< `text` itself: an identifier or a number.
    builtin,    ///< The type `text`, of kind `scalar`.
    pattern,    ///< `text`, with "$0" to "$2" for one part and "$*" for all those after the last.
    binary,     ///< The operator `text` between two parts.
    templated,  ///< The template `parts[0]` with the other parts as arguments.
    qualified,  ///< `parts[0]` with the qualifier `text`.
    pointer,    ///< A pointer ("*"), a reference, or with the class `parts[1]` a member pointer.
    array,      ///< Of `parts[0]`, with `parts[1]` elements.
    function,   ///< A function type: the result, then the parameters. `text` follows them.
    parameter,  ///< Template parameter `index` of the function whose signature this is in.
    pack,       ///< A template argument that stands for all its parts.
    expansion,  ///< `parts[0]`, once for each element of the pack that it names.
    entity,     ///< A variable's name, or a function's name and its `function` type.
    doubtful,   ///< A back-reference to `parts[0]` that a compiler may have meant otherwise.
  };

  Kind kind = Kind::word;
  std::string_view text;
  std::vector<const NameNode*> parts;
  Scalar scalar = Scalar::unknown;
  std::size_t index = 0;
  /// Whether a template parameter or an expression decides what this is.
  bool dependent = false;
  /// For an entity: the `templated` node that the `parameter` nodes in its type refer to.
  const NameNode* arguments = nullptr;
  /// For an entity: whether it is a template argument, and not the scope of a local name.
  bool is_argument = false;
  /// What c++filt and cu++filt have in place of `text`, where that differs.
  std::string_view gnu_text;
  std::string_view nvidia_text;
};

struct NameTree {
  /// The entity, or null if not even its name can be read. It has no type if that cannot be read.
  const NameNode* root = nullptr;
  std::deque<NameNode> nodes;
};

/// The tree refers to the characters of `symbol`.
NameTree parse_mangled_name(std::string_view symbol);

/// `node` in C++, or nothing if that takes more than `budget` characters and steps.
std::optional<std::string> print_name(const NameNode& node, std::size_t budget, NameStyle style);

/// The same for the parameter list of an entity, or nothing if it has none.
std::optional<std::string> print_parameters(const NameNode& entity, std::size_t budget,
                                            NameStyle style);

/// What a `parameter` node stands for among `arguments`, or null.
inline const NameNode* argument_for(const NameNode& parameter, const NameNode* arguments) {
  if (arguments == nullptr || parameter.index + 1 >= arguments->parts.size()) return nullptr;
  return arguments->parts[parameter.index + 1];
}

}  // namespace safecu::detail
