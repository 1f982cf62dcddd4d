// Reads the part of the Itanium C++ ABI's grammar that kernels use. Anything else stops it.
#include <algorithm>

#include "core/ascii.hpp"
#include "symbol/mangled_name_codes.hpp"
#include "symbol/mangled_name_tree.hpp"

namespace safecu::detail {
namespace {

using Kind = NameNode::Kind;
using NameRef = const NameNode*;
using NameRefs = std::vector<NameRef>;

constexpr std::size_t longest_symbol = std::size_t{1} << 16;
constexpr int deepest_nesting = 192;

// NOLINTBEGIN(misc-no-recursion): the grammar is recursive, and `nest` bounds the depth.

/// Every rule returns a node. After a failure the input is empty, so all loops end.
class Parser {
 public:
  Parser(std::string_view input, std::deque<NameNode>& nodes) : rest_(input), nodes_(nodes) {}

  NameRef root() {
    const Name whole = name();
    if (failed_) return nullptr;
    const NameRef typed = entity(whole);
    return !failed_ && rest_.empty() ? typed : make(Kind::entity, "", {whole.node});
  }

 private:
  struct Name {
    NameRef node = nullptr;
    NameRef arguments = nullptr;    ///< Its last part, if that has template arguments.
    std::string_view qualifiers{};  // NOLINT(readability-redundant-member-init): lets most omit it.
  };

  char peek() const { return rest_.empty() ? '\0' : rest_[0]; }
  bool at_digit() const { return is_digit(peek()); }
  bool at_any(std::string_view letters) const {
    return letters.find(peek()) != std::string_view::npos;
  }

  bool eat(std::string_view code) {
    if (!rest_.starts_with(code)) return false;
    rest_.remove_prefix(code.size());
    return true;
  }

  template <class Table>
  const Table::value_type* eat_one_of(const Table& table) {
    for (const auto& row : table) {
      if (row.code[0] == peek() && eat(row.code)) return &row;
    }
    return nullptr;
  }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  NameRef stop() {
    failed_ = true;
    rest_ = {};
    return word("");
  }

  void expect(std::string_view code) {
    if (!eat(code)) stop();
  }

  NameNode* make(Kind kind, std::string_view text, NameRefs parts = {}) {
    const bool dependent = std::ranges::any_of(parts, &NameNode::dependent);
    NameNode& node = nodes_.emplace_back();
    node.kind = kind;
    node.text = text;
    node.parts = std::move(parts);
    node.dependent = dependent;
    return &node;
  }
  static NameRef styled(NameNode* node, std::string_view gnu, std::string_view nvidia) {
    node->gnu_text = gnu;
    node->nvidia_text = nvidia;
    return node;
  }
  NameNode* word(std::string_view text) { return make(Kind::word, text); }
  NameNode* pattern(std::string_view text, NameRefs parts) {
    return make(Kind::pattern, text, std::move(parts));
  }
  NameRef scoped(NameRef scope, NameRef member) {
    return scope != nullptr ? pattern("$0::$1", {scope, member}) : member;
  }

  NameRef nest(NameRef (Parser::*rule)()) {
    if (depth_ == deepest_nesting) return stop();
    ++depth_;
    const NameRef node = (this->*rule)();
    --depth_;
    return node;
  }
  NameRef type() { return nest(&Parser::type_rule); }
  NameRef argument() { return nest(&Parser::argument_rule); }
  NameRef expression() { return nest(&Parser::expression_rule); }
  NameRef encoding() { return nest(&Parser::encoding_rule); }

  /// Appends what `rule` reads up to the 'E' that ends a list.
  NameRefs list(NameRef (Parser::*rule)(), NameRefs parts = {}) {
    while (!failed_ && !eat("E")) parts.push_back((this->*rule)());
    return parts;
  }

  std::size_t number(std::size_t base = 10) {
    const std::string_view digits = std::string_view("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ", base);
    std::size_t value = 0;
    while (at_any(digits)) {
      value = value * base + digits.find(take(1));
      if (value > longest_symbol) stop();
    }
    return value;
  }

  /// "_" is 0, "0_" is 1, and so on.
  std::size_t position(std::size_t base = 10) {
    if (eat("_")) return 0;
    const std::size_t value = number(base) + 1;
    expect("_");
    return value;
  }

  NameRef remember(NameRef node) {
    remembered_.push_back(node);
    return node;
  }

  /// Compilers disagree on what they number in some constructs, so from the first of those on, a
  /// back-reference may be off by some places.
  void doubt_numbering() { trusted_ = std::min(trusted_, remembered_.size()); }

  NameRef back_reference() {
    if (const StandardCode* standard = eat_one_of(standard_codes)) {
      return styled(word(standard->text), standard->in_full, standard->in_full);
    }
    expect("S");
    const std::size_t index = position(36);
    if (index >= remembered_.size()) return stop();
    if (index < trusted_) return remembered_[index];
    NameNode* node = make(Kind::doubtful, "", {remembered_[index]});
    node->dependent = true;
    return node;
  }

  NameRef template_parameter() {
    NameNode* node = make(Kind::parameter, "");
    node->index = position();
    node->dependent = true;
    return node;
  }

  NameRef identifier() {
    const std::size_t size = number();
    if (size == 0 || size > rest_.size()) return stop();
    const std::string_view text = take(size);
    return word(text.starts_with("_GLOBAL__N") ? "(anonymous namespace)" : text);
  }

  NameNode* unnamed(std::string_view text, NameRefs parts) {
    NameNode* node = pattern(text, std::move(parts));
    node->index = position() + 1;
    return node;
  }

  NameRef unqualified_name(std::string_view class_name = {}) {
    eat("L");
    NameRef node = nullptr;
    const TextCode* symbol = eat_one_of(operator_codes);
    if (symbol == nullptr) symbol = eat_one_of(binary_codes);
    if (symbol != nullptr) {
      node = pattern("operator$0", {word(symbol->text)});
    } else if (eat("cv")) {
      node = pattern("operator $0", {type()});
    } else if (eat("C1") || eat("C2") || eat("C4")) {
      node = styled(word("{constructor}"), class_name, class_name);
    } else if (eat("Ut")) {
      doubt_numbering();
      node = styled(unnamed("{unnamed type#$#}", {}), "", "[unnamed type (instance $#)]");
    } else if (eat("Ul")) {
      doubt_numbering();
      node = styled(unnamed("{lambda($*)#$#}", eat("vE") ? NameRefs() : list(&Parser::type)), "",
                    "[lambda($*) (instance $#)]");
    } else {
      node = identifier();
    }
    while (eat("B")) {
      doubt_numbering();
      node = pattern("$0[abi:$1]", {node, identifier()});
    }
    return node;
  }

  NameRef with_arguments(NameRef node) {
    expect("I");
    return make(Kind::templated, "", list(&Parser::argument, {node}));
  }

  /// The whole name is not remembered here: that of a type is, that of a function is not.
  Name nested_name() {
    const TextCode* qualifiers = eat_one_of(function_qualifier_codes);
    while (at_any("rVKRO")) take(1);
    Name result;
    std::string_view last_identifier;
    if (eat("St")) {
      result.node = word("std");
    } else if (peek() == 'S') {
      result.node = back_reference();
    } else if (eat("T")) {
      result.node = remember(template_parameter());
    } else if (peek() == 'D') {
      result.node = type();
    }
    while (!failed_) {
      if (peek() == 'I' && result.node != nullptr) {
        result.node = result.arguments = with_arguments(result.node);
      } else {
        const NameRef member = unqualified_name(last_identifier);
        last_identifier = member->text;
        result = {scoped(result.node, member), nullptr};
      }
      if (eat("E")) return {result.node, result.arguments, qualifiers ? qualifiers->text : ""};
      remember(result.node);
      if (eat("M")) doubt_numbering();
    }
    return {stop(), nullptr};
  }

  Name local_name() {
    doubt_numbering();
    const NameRef function = encoding();
    expect("E");
    if (peek() == 'Z') return {stop(), nullptr};
    const Name member = name();
    if (eat("__")) {
      position();
    } else if (eat("_")) {
      number();
    }
    return {scoped(function, member.node), member.arguments, member.qualifiers};
  }

  Name name() {
    if (eat("N")) return nested_name();
    if (eat("Z")) return local_name();
    const NameRef scope = eat("St") ? word("std") : nullptr;
    NameRef node = nullptr;
    if (scope == nullptr && peek() == 'S') {
      node = back_reference();
    } else {
      node = scoped(scope, unqualified_name());
      if (peek() != 'I') return {node, nullptr};
      remember(node);
    }
    node = with_arguments(node);
    return {node, node};
  }

  NameNode* entity(const Name& whole) {
    if (rest_.empty() || peek() == 'E') return make(Kind::entity, "", {whole.node});
    // Only a template's mangled name has the result type.
    NameRefs types{whole.arguments != nullptr ? type() : word("")};
    if (!eat("v")) {
      do types.push_back(type());
      while (!rest_.empty() && peek() != 'E');
    }
    NameNode* node =
        make(Kind::entity, "", {whole.node, make(Kind::function, whole.qualifiers, types)});
    node->arguments = whole.arguments;
    node->dependent = whole.node->dependent;
    return node;
  }

  NameRef encoding_rule() { return entity(name()); }

  NameRef entity_argument_rule() {
    NameNode* node = entity(name());
    node->is_argument = true;
    return node;
  }

  NameRef literal() {
    if (eat("_Z") || eat("Z")) {
      doubt_numbering();
      const NameRef node = nest(&Parser::entity_argument_rule);
      expect("E");
      return node;
    }
    if (eat("b0E")) return styled(word("false"), "", "(bool)0");
    if (eat("b1E")) return styled(word("true"), "", "(bool)1");
    if (eat("DnE") || eat("Dn0E")) return styled(word("nullptr"), "decltype(nullptr)", "");
    const auto* builtin = std::ranges::find(builtin_codes, rest_.substr(0, 1), &BuiltinCode::code);
    const bool plain = builtin != builtin_codes.end() && !builtin->literal.empty();
    const bool is_real = at_any("fd");
    const NameRef of_type = type();
    const bool negative = eat("n");
    const NameRef digits = word(take(rest_.find_first_not_of("0123456789abcdef")));
    expect("E");
    const NameRef value = negative ? pattern("-$0", {digits}) : digits;
    return styled(pattern(plain ? builtin->literal : "($0)$1", {of_type, value}),
                  is_real ? "($0)[$1]" : "", "($0)$1");
  }

  /// c++filt gives a function's whole signature, unless that is a plain one in a scope.
  NameRef address() {
    const NameRef target = expression();
    if (target->kind != Kind::entity || target->parts.size() == 1) return pattern("&$0", {target});
    const NameRef function = target->parts[0];
    const bool by_name = function->text == "$0::$1" && target->parts[1]->text.empty();
    return styled(pattern("&$0", {target, function}), by_name ? "&$1" : "&($0)", "");
  }

  NameRef argument_rule() {
    if (eat("L")) return literal();
    if (eat("J") || eat("I")) return make(Kind::pack, "", list(&Parser::argument));
    if (!eat("X")) return type();
    const NameRef node = expression();
    expect("E");
    return node;
  }

  NameRef simple_name() {
    const NameRef node = identifier();
    return peek() == 'I' ? with_arguments(node) : node;
  }

  /// `scope::member` in an expression. The scope is a type, or plain names that end with an 'E',
  /// which g++ leaves out.
  NameRef unresolved_name() {
    if (!at_digit()) {
      const NameRef scope = type();
      return scoped(scope, simple_name());
    }
    NameRef node = nullptr;
    while (at_digit()) node = scoped(node, simple_name());
    const bool has_end = peek() == 'E' && rest_.size() > 1 && is_digit(rest_[1]);
    return has_end && eat("E") ? scoped(node, simple_name()) : node;
  }

  NameRef expression_rule() {
    if (eat("L")) return literal();
    if (eat("T")) return template_parameter();
    doubt_numbering();
    if (eat("sr")) return unresolved_name();
    if (eat("fp")) return unnamed("{parm#$#}", {});
    if (at_digit()) return simple_name();
    if (eat("ad")) return address();
    if (const TextCode* binary = eat_one_of(binary_codes)) {
      return make(Kind::binary, binary->text, {expression(), expression()});
    }
    const ExpressionCode* code = eat_one_of(expression_codes);
    if (code == nullptr) return stop();
    NameRefs parts;
    for (const char operand : code->operands) {
      if (operand == 'l' || (operand == 'a' && eat("_"))) {
        parts = list(&Parser::expression, std::move(parts));
      } else {
        parts.push_back(operand == 't' ? type() : expression());
      }
    }
    return pattern(code->pattern, std::move(parts));
  }

  /// However many qualifiers a type has, it is remembered once.
  NameRef qualified_type() {
    const bool is_restrict = eat("r");
    const bool is_volatile = eat("V");
    const bool is_const = eat("K");
    if (at_any("AF")) doubt_numbering();
    NameRef node = type();
    if (is_const) node = make(Kind::qualified, " const", {node});
    if (is_volatile) node = make(Kind::qualified, " volatile", {node});
    return is_restrict ? make(Kind::qualified, " restrict", {node}) : node;
  }

  NameRef function_type(std::string_view qualifiers) {
    eat("Y");
    const NameRef result = type();
    return make(Kind::function, qualifiers,
                eat("vE") ? NameRefs{result} : list(&Parser::type, {result}));
  }

  NameRef array_type() {
    const bool counted = at_digit() || peek() == '_';
    const NameRef size = counted ? word(take(rest_.find_first_not_of("0123456789"))) : expression();
    expect("_");
    return make(Kind::array, "", {type(), size});
  }

  /// A type that later parts of the name can refer back to.
  NameRef compound_type() {
    if (rest_.starts_with("KF") || rest_.starts_with("KDoF") || rest_.starts_with("DoF")) {
      doubt_numbering();
      const std::string_view qualifiers = eat_one_of(function_qualifier_codes)->text;
      expect("F");
      return function_type(qualifiers);
    }
    if (at_any("rVK")) return qualified_type();
    if (eat("P")) return make(Kind::pointer, "*", {type()});
    if (eat("R")) return make(Kind::pointer, "&", {type()});
    if (eat("O")) return make(Kind::pointer, "&&", {type()});
    if (eat("F")) return function_type("");
    if (eat("A")) return array_type();
    if (eat("Dp")) return make(Kind::expansion, "", {type()});
    if (eat("M")) {
      doubt_numbering();
      const NameRef owner = type();
      return make(Kind::pointer, "::*", {type(), owner});
    }
    if (eat("Dt") || eat("DT")) {
      doubt_numbering();
      NameNode* node = pattern("decltype($0)", {expression()});
      node->dependent = true;
      expect("E");
      return node;
    }
    if (eat("T")) {
      const NameRef node = template_parameter();
      return peek() == 'I' ? with_arguments(remember(node)) : node;
    }
    return at_digit() || at_any("NZS") ? name().node : stop();
  }

  NameRef type_rule() {
    if (const BuiltinCode* builtin = eat_one_of(builtin_codes)) {
      if (builtin->code.size() > 1) doubt_numbering();
      NameNode* node = make(Kind::builtin, builtin->name);
      node->scalar = builtin->scalar;
      if (builtin->code == "Dn") node->nvidia_text = "std::nullptr_t";
      return node;
    }
    if (peek() != 'S' || rest_.starts_with("St")) return remember(compound_type());
    const NameRef node = back_reference();
    return peek() == 'I' ? remember(with_arguments(node)) : node;
  }

  std::string_view rest_;
  std::deque<NameNode>& nodes_;
  NameRefs remembered_;
  std::size_t trusted_ = longest_symbol;
  int depth_ = 0;
  bool failed_ = false;
};

// NOLINTEND(misc-no-recursion)

/// With -rdc, nvcc makes a static kernel unique as "__nv_static_<size>_<size characters>_<name>".
std::string_view without_static_prefix(std::string_view symbol) {
  constexpr std::string_view prefix = "__nv_static_";
  if (!symbol.starts_with(prefix)) return symbol;
  std::size_t end = prefix.size();
  std::size_t size = 0;
  while (end < symbol.size() && is_digit(symbol[end]) && size < symbol.size()) {
    size = size * 10 + static_cast<std::size_t>(symbol[end++] - '0');
  }
  return symbol.substr(std::min(end + size + 2, symbol.size()));
}

}  // namespace

NameTree parse_mangled_name(std::string_view symbol) {
  NameTree tree;
  symbol = without_static_prefix(symbol);
  if (symbol.starts_with("_Z") && symbol.size() <= longest_symbol) {
    tree.root = Parser(symbol.substr(2), tree.nodes).root();
  }
  return tree;
}

}  // namespace safecu::detail
