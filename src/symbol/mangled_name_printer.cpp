// Spells a name's tree in C++.
#include <span>
#include <utility>

#include "symbol/mangled_name_tree.hpp"

namespace safecu::detail {
namespace {

using Kind = NameNode::Kind;
using Parts = std::span<const NameNode* const>;

constexpr int deepest_printing = 256;

// NOLINTBEGIN(misc-no-recursion): `step` bounds the depth and the work.
class Printer {
 public:
  Printer(std::size_t budget, NameStyle style) : budget_(budget), style_(style) {}

  std::optional<std::string> run(const NameNode& node) {
    print(node);
    return result();
  }

  std::optional<std::string> run_parameters(const NameNode& entity) {
    // The depth of a parameter in a whole signature.
    depth_ = 1;
    arguments_ = arguments_of(entity);
    parameters(*entity.parts[1]);
    return result();
  }

 private:
  std::optional<std::string> result() {
    if (budget_ == 0) return std::nullopt;
    return std::move(out_);
  }

  std::string_view text_of(const NameNode& node) const {
    if (style_ == NameStyle::gnu && !node.gnu_text.empty()) return node.gnu_text;
    return style_ == NameStyle::nvidia && !node.nvidia_text.empty() ? node.nvidia_text : node.text;
  }

  /// cu++filt does not fill in template parameters.
  const NameNode* arguments_of(const NameNode& entity) const {
    return style_ == NameStyle::nvidia ? nullptr : entity.arguments;
  }

  /// A type is spelled around the place of a declared name: "void (*" and ")(int)".
  enum class Side { left, right };

  bool spend(std::size_t cost) {
    budget_ -= std::min(cost, budget_);
    return budget_ != 0;
  }

  void put(std::string_view text) {
    if (spend(text.size())) out_ += text;
  }

  void print(const NameNode& node) {
    step(node, Side::left);
    if (is_declarator(resolve(node))) step(node, Side::right);
  }

  static bool is_declarator(const NameNode& node) {
    return node.kind == Kind::pointer || node.kind == Kind::qualified || node.kind == Kind::array ||
           node.kind == Kind::function;
  }

  /// The argument that a template parameter stands for here, or null.
  const NameNode* argument(const NameNode& parameter) const {
    const NameNode* node = argument_for(parameter, arguments_);
    if (node == nullptr || node->kind != Kind::pack || !element_) return node;
    return *element_ < node->parts.size() ? node->parts[*element_] : nullptr;
  }

  const NameNode& resolve(const NameNode& node) const {
    const NameNode* found = node.kind == Kind::doubtful ? node.parts[0] : &node;
    if (found->kind == Kind::parameter && argument(*found) != nullptr) found = argument(*found);
    return found->kind == Kind::doubtful ? *found->parts[0] : *found;
  }

  void list(Parts parts) {
    const std::size_t start = out_.size();
    for (const NameNode* part : parts) {
      if (budget_ == 0) return;
      const std::size_t before = out_.size();
      if (before != start) put(", ");
      const std::size_t after = out_.size();
      print(*part);
      if (out_.size() == after) out_.resize(before);  // An empty pack.
    }
  }

  void parameters(const NameNode& function) {
    put("(");
    list(Parts(function.parts).subspan(1));
    put(")");
  }

  void binary(const NameNode& node) {
    const bool whole = style_ == NameStyle::own || (style_ == NameStyle::gnu && node.text == ">");
    const bool each = style_ == NameStyle::gnu;
    put(whole ? "(" : "");
    put(each ? "(" : "");
    print(*node.parts[0]);
    put(each ? ")" : "");
    put(node.text);
    put(each ? "(" : "");
    print(*node.parts[1]);
    put(each ? ")" : "");
    put(whole ? ")" : "");
  }

  void pattern(const NameNode& node) {
    std::string_view text = text_of(node);
    std::size_t next = 0;
    for (std::size_t mark = text.find('$'); mark != std::string_view::npos; mark = text.find('$')) {
      put(text.substr(0, mark));
      if (text[mark + 1] == '#') {
        put(std::to_string(node.index));
      } else if (text[mark + 1] == '*') {
        // The template parameters in a lambda's signature are its own.
        const NameNode* outer = arguments_;
        if (node.text.starts_with("{lambda")) arguments_ = nullptr;
        list(Parts(node.parts).subspan(next));
        arguments_ = outer;
      } else {
        next = static_cast<std::size_t>(text[mark + 1] - '0');
        print(*node.parts[next++]);
      }
      text.remove_prefix(mark + 2);
    }
    put(text);
  }

  const NameNode* find_pack(const NameNode& node, int depth) {
    if (depth >= deepest_printing || !spend(1) || !node.dependent) return nullptr;
    if (node.kind == Kind::parameter) {
      const NameNode* found = argument_for(node, arguments_);
      return found != nullptr && found->kind == Kind::pack ? found : nullptr;
    }
    for (const NameNode* part : node.parts) {
      if (const NameNode* pack = find_pack(*part, depth + 1)) return pack;
    }
    return nullptr;
  }

  void expansion(const NameNode& element) {
    const NameNode* pack = find_pack(element, depth_);
    if (pack == nullptr) {
      print(element);
      put("...");
      return;
    }
    const std::optional<std::size_t> outer = element_;
    for (std::size_t index = 0; index < pack->parts.size() && budget_ != 0; ++index) {
      if (index != 0) put(", ");
      element_ = index;
      print(element);
    }
    element_ = outer;
  }

  void parameter(const NameNode& node, Side side) {
    const NameNode* found = argument(node);
    if (found == nullptr) {
      if (side == Side::right) return;
      put((style_ == NameStyle::nvidia ? "T" : "auto:") + std::to_string(node.index + 1));
      return;
    }
    const NameNode* outer = std::exchange(arguments_, nullptr);
    step(*found, side);
    arguments_ = outer;
  }

  void entity(const NameNode& node) {
    if (node.parts.size() == 1) {
      print(*node.parts[0]);
      return;
    }
    const NameNode& function = *node.parts[1];
    const NameNode* outer = std::exchange(arguments_, arguments_of(node));
    const std::optional<std::size_t> outer_element = std::exchange(element_, std::nullopt);
    const NameStyle with_result = node.is_argument ? NameStyle::gnu : NameStyle::nvidia;
    if (node.arguments != nullptr && (depth_ == 1 || style_ == with_result)) {
      print(*function.parts[0]);
      put(" ");
    }
    arguments_ = outer;
    print(*node.parts[0]);
    arguments_ = arguments_of(node);
    if (style_ != NameStyle::nvidia || !node.is_argument) parameters(function);
    if (style_ != NameStyle::own) put(function.text);
    arguments_ = outer;
    element_ = outer_element;
  }

  void pointer(const NameNode& node, Side side) {
    const NameNode& target = resolve(*node.parts[0]);
    const bool wrapped = target.kind == Kind::array || target.kind == Kind::function;
    if (side == Side::right && wrapped) put(")");
    step(*node.parts[0], side);
    if (side == Side::right) return;
    if (wrapped) put(target.kind == Kind::array ? " (" : "(");
    if (node.parts.size() == 2) {
      if (!wrapped) put(" ");
      print(*node.parts[1]);
    }
    put(node.text);
  }

  void left(const NameNode& node) {
    if (is_declarator(node)) step(*node.parts[0], Side::left);
    switch (node.kind) {
      case Kind::pattern:
        pattern(node);
        break;
      case Kind::binary:
        binary(node);
        break;
      case Kind::templated:
        print(*node.parts[0]);
        put("<");
        list(Parts(node.parts).subspan(1));
        put(out_.ends_with('>') ? " >" : ">");
        break;
      case Kind::pack:
        list(node.parts);
        break;
      case Kind::expansion:
        expansion(*node.parts[0]);
        break;
      case Kind::entity:
        entity(node);
        break;
      case Kind::function:
        put(" ");
        break;
      case Kind::qualified:
        // `const T`, where T is const already.
        if (!out_.ends_with(node.text)) put(node.text);
        break;
      default:
        put(text_of(node));
    }
  }

  void right(const NameNode& node) {
    if (node.kind == Kind::array) {
      put(out_.ends_with(']') ? "[" : " [");
      print(*node.parts[1]);
      put("]");
    } else if (node.kind == Kind::function) {
      parameters(node);
      put(node.text);
    }
    if (is_declarator(node)) step(*node.parts[0], Side::right);
  }

  void step(const NameNode& node, Side side) {
    if (depth_ >= deepest_printing) budget_ = 0;
    if (!spend(1)) return;
    ++depth_;
    if (node.kind == Kind::doubtful) {
      step(*node.parts[0], side);
    } else if (node.kind == Kind::parameter) {
      parameter(node, side);
    } else if (node.kind == Kind::pointer) {
      pointer(node, side);
    } else if (side == Side::left) {
      left(node);
    } else {
      right(node);
    }
    --depth_;
  }

  std::string out_;
  std::size_t budget_;
  NameStyle style_;
  int depth_ = 0;
  /// The template arguments of the function whose signature is being printed.
  const NameNode* arguments_ = nullptr;
  /// The element of a pack that is being printed.
  std::optional<std::size_t> element_;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

std::optional<std::string> print_name(const NameNode& node, std::size_t budget, NameStyle style) {
  return Printer(budget, style).run(node);
}

std::optional<std::string> print_parameters(const NameNode& entity, std::size_t budget,
                                            NameStyle style) {
  if (entity.parts.size() < 2) return std::nullopt;
  return Printer(budget, style).run_parameters(entity);
}

}  // namespace safecu::detail
