#include "symbol/mangled_name.hpp"

#include <algorithm>
#include <span>

#include "symbol/mangled_name_tree.hpp"

namespace safecu::detail {
namespace {

using Kind = NameNode::Kind;

/// A kernel's parameters fill at most 32,764 bytes, and each takes one at least.
constexpr std::size_t most_parameters = 32764;
/// The most qualifiers and array bounds that are looked through in one type.
constexpr int most_layers = 16;

/// Far more than real names grow by, and still linear in the size of the image.
std::size_t budget_for(std::string_view symbol) {
  return std::min<std::size_t>(1024 + 128 * symbol.size(), 1 << 20);
}

std::string print_or_keep(const NameNode* node, std::string_view symbol,
                          NameStyle style = NameStyle::own) {
  std::optional<std::string> text =
      node != nullptr ? print_name(*node, budget_for(symbol), style) : std::nullopt;
  return text ? std::move(*text) : std::string(symbol);
}

Special special_of_node(const NameNode& node) {
  const bool is_one_name = node.kind == Kind::word || node.kind == Kind::builtin;
  return is_one_name ? special_named(node.text) : Special::none;
}

/// Works out a function's parameter types, with its template arguments filled in.
class TypeReader {
 public:
  explicit TypeReader(const NameNode* arguments) : arguments_(arguments) {}

  /// False where it is not certain how many parameters `node` stands for.
  bool append(const NameNode& node, std::vector<ArgType>& types) {
    if (node.kind == Kind::expansion) return append_expansion(*node.parts[0], types);
    if (node.kind == Kind::builtin && (node.text == "..." || node.text == "void")) return false;
    // A back-reference that is off by some places could stand for an expansion.
    if (node.kind == Kind::doubtful && expanded_) return false;
    types.push_back(type_of_node(node));
    return true;
  }

 private:
  /// A type without its qualifiers. `node` is null where it is not known.
  struct Bare {
    const NameNode* node = nullptr;
    bool is_const = false;
    bool is_array = false;
  };

  Bare strip(const NameNode* node) const {
    Bare bare;
    for (int layer = 0; node != nullptr && layer < most_layers; ++layer) {
      if (node->kind == Kind::qualified || node->kind == Kind::array) {
        bare.is_const = bare.is_const || node->text == " const";
        bare.is_array = bare.is_array || node->kind == Kind::array;
        node = node->parts[0];
      } else if (node->kind == Kind::parameter) {
        node = argument_for(*node, arguments_);
        if (node != nullptr && node == pack_) node = node->parts[element_];
      } else {
        // A name such as `typename T::type` can stand for anything, a const type included.
        const bool known =
            node->kind == Kind::pointer || (!node->dependent && node->kind != Kind::pack);
        bare.node = known ? node : nullptr;
        break;
      }
    }
    return bare;
  }

  ArgType type_of_node(const NameNode& node) const {
    const Bare value = strip(&node);
    if (value.node == nullptr || value.is_array) return {};
    if (value.node->kind != Kind::pointer)
      return {Form::value, value.node->scalar, special_of_node(*value.node)};
    if (value.node->text != "*") return {};
    const Bare target = strip(value.node->parts[0]);
    if (target.node == nullptr) return target.is_const ? ArgType{Form::const_pointer} : ArgType{};
    if (target.node->kind == Kind::function) return {};
    return {target.is_const ? Form::const_pointer : Form::pointer,
            target.is_array ? Scalar::unknown : target.node->scalar,
            target.is_array ? Special::none : special_of_node(*target.node)};
  }

  /// Handles `T...`, `const T*...` and the like: a pack under qualifiers and pointers.
  bool append_expansion(const NameNode& element, std::vector<ArgType>& types) {
    expanded_ = true;
    const NameNode* node = &element;
    for (int layer = 0; layer < most_layers; ++layer) {
      if (node->kind == Kind::qualified || node->kind == Kind::pointer) node = node->parts[0];
    }
    if (node->kind != Kind::parameter) return false;
    pack_ = argument_for(*node, arguments_);
    if (pack_ == nullptr || pack_->kind != Kind::pack) return false;
    for (element_ = 0; element_ < pack_->parts.size(); ++element_) {
      types.push_back(type_of_node(element));
    }
    pack_ = nullptr;
    return true;
  }

  const NameNode* arguments_;
  const NameNode* pack_ = nullptr;
  std::size_t element_ = 0;
  bool expanded_ = false;
};

}  // namespace

std::string demangle(std::string_view symbol) {
  const NameTree tree = parse_mangled_name(symbol);
  return print_or_keep(tree.root, symbol);
}

std::string short_name(std::string_view symbol) {
  const NameTree tree = parse_mangled_name(symbol);
  return print_or_keep(tree.root != nullptr ? tree.root->parts[0] : nullptr, symbol);
}

std::array<SpelledName, 3> spellings(std::string_view symbol) {
  const NameTree tree = parse_mangled_name(symbol);
  const auto in = [&](NameStyle style) -> SpelledName {
    if (tree.root == nullptr) return {std::string(symbol), ""};
    return {print_or_keep(tree.root->parts[0], symbol, style),
            print_parameters(*tree.root, budget_for(symbol), style).value_or("")};
  };
  return {in(NameStyle::own), in(NameStyle::gnu), in(NameStyle::nvidia)};
}

std::optional<std::vector<ArgType>> parameter_types(std::string_view symbol) {
  const NameTree tree = parse_mangled_name(symbol);
  if (tree.root == nullptr || tree.root->parts.size() < 2) return std::nullopt;
  TypeReader reader(tree.root->arguments);
  std::vector<ArgType> types;
  for (const NameNode* node : std::span(tree.root->parts[1]->parts).subspan(1)) {
    if (!reader.append(*node, types) || types.size() > most_parameters) return std::nullopt;
  }
  return types;
}

}  // namespace safecu::detail
