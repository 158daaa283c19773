#include "tests/simulator/ptx/syntax.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <string>

#include "tests/simulator/fault.h"

namespace kinema::sim {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) { return is_digit(c) || ((c | 32) >= 'a' && (c | 32) <= 'z') || c == '_' || c == '$' || c == '%'; }
bool is_number(std::string_view token) { return !token.empty() && is_digit(token[0]); }
bool is_directive(std::string_view token) { return token.starts_with('.'); }

/// From the start of one token to the end of a later one.
std::string_view between(std::string_view first, std::string_view last) {
  return {first.data(), last.data() + last.size()};
}

std::string_view after(std::string_view source, std::string_view mark) {
  const size_t at = source.find(mark);
  return source.substr(at == source.npos ? source.size() : at + mark.size());
}

size_t token_length(std::string_view source) {
  if (source.empty()) return 0;
  if (source[0] == '"') return source.size() - after(source.substr(1), "\"").size();
  if (source[0] != '.' && !is_word(source[0])) return 1;
  size_t n = 1;
  while (n < source.size()) {
    if (is_word(source[n]) || (source[n] == '.' && is_digit(source[0]))) {
      ++n;
    } else if (source.substr(n, 2) == "::") {
      n += 2;
    } else {
      break;
    }
  }
  return n;
}

uint64_t parse_digits(std::string_view digits, int base) {
  uint64_t value = 0;
  const char* end = digits.data() + digits.size();
  const auto result = std::from_chars(digits.data(), end, value, base);
  if (result.ec != std::errc() || result.ptr != end) throw DecodeError(text("expected a number, got '", digits, "'"));
  return value;
}

Operand parse_operand(Lexer& lexer) {
  Operand operand;
  if (lexer.accept("[")) {
    operand.kind = Operand::kAddress;
    operand.items = {parse_operand(lexer)};
    std::swap(operand.offset, operand.items[0].offset);
    if (lexer.accept(",")) operand.items.push_back(parse_operand(lexer));
    lexer.expect("]");
    return operand;
  }
  if (lexer.peek() == "{" || lexer.peek() == "(") {
    const std::string_view close = lexer.next() == "{" ? "}" : ")";
    operand.kind = Operand::kList;
    while (!lexer.accept(close)) {
      operand.items.push_back(parse_operand(lexer));
      lexer.accept(",");
    }
    return operand;
  }

  operand.negated = lexer.accept("!") || lexer.accept("-");
  operand.text = lexer.next();
  if (operand.text.empty() || !is_word(operand.text[0])) {
    throw DecodeError(text("expected an operand, got '", operand.text, "'"));
  }
  if (operand.text == "generic" && lexer.accept("(")) {  // global addresses are generic already
    operand.text = lexer.next();
    lexer.expect(")");
  }
  if (is_number(operand.text)) operand.kind = Operand::kNumber;
  if (is_directive(lexer.peek())) operand.text = between(operand.text, lexer.next());
  while (lexer.accept("+") || lexer.peek() == "-") operand.offset += lexer.integer();
  if (lexer.accept("|")) return {.kind = Operand::kPair, .items = {operand, parse_operand(lexer)}};
  return operand;
}

/// The directives before a name, such as `.shared .align 16 .b8`.
Variable parse_attributes(Lexer& lexer) {
  Variable variable{.space = lexer.next()};
  uint64_t elements = 1;
  bool describes_pointee = false;
  while (is_directive(lexer.peek())) {
    const std::string_view word = lexer.next();
    if (const auto type = Type::named(word.substr(1))) {
      variable.type = *type;
    } else if (word == ".align") {
      const int64_t alignment = lexer.integer();
      if (!describes_pointee) variable.alignment = alignment;
    } else if (word == ".ptr") {
      describes_pointee = true;
    } else if (variable.space != ".reg" && (word == ".v2" || word == ".v4")) {
      elements = word[2] - '0';
    } else if (!describes_pointee) {
      throw DecodeError(text("unknown attribute ", word, " in a declaration"));
    }
  }
  variable.size = elements * variable.type.bytes;
  variable.alignment = std::max(variable.alignment, variable.size);
  return variable;
}

void flatten(const Operand& value, std::vector<Operand>& out) {
  if (value.kind != Operand::kList) return out.push_back(value);
  for (const Operand& item : value.items) flatten(item, out);
}

Variable parse_declarator(Lexer& lexer, Variable variable) {
  variable.name = lexer.next();
  if (lexer.accept("<")) {
    variable.is_range = true;
    lexer.skip_past(">");
  }
  while (lexer.accept("[")) {
    variable.size *= lexer.peek() == "]" ? 0 : lexer.integer();
    lexer.expect("]");
  }
  if (lexer.accept("=")) flatten(parse_operand(lexer), variable.initialiser);
  variable.size = std::max<uint64_t>(variable.size, variable.initialiser.size() * variable.type.bytes);
  return variable;
}

std::vector<Variable> parse_parameters(Lexer& lexer) {
  std::vector<Variable> parameters;
  if (!lexer.accept("(")) return parameters;
  while (!lexer.accept(")")) {
    parameters.push_back(parse_declarator(lexer, parse_attributes(lexer)));
    lexer.accept(",");
  }
  return parameters;
}

void parse_function(Lexer& lexer, PtxModule& module) {
  Function function{.results = parse_parameters(lexer)};
  const std::string_view name = lexer.next();
  function.parameters = parse_parameters(lexer);
  while (lexer.peek() != "{") {
    const std::string_view word = lexer.next();
    if (word == ".pragma") lexer.skip_past(";");
    if (word == ";" || word.empty()) return void(module.functions.emplace(name, function));
    if (word != ".maxntid" && word != ".reqntid") continue;
    function.max_threads = 1;
    do function.max_threads *= static_cast<int>(lexer.integer());
    while (lexer.accept(","));
  }
  function.body = lexer.skip_braces();
  module.functions[name] = function;
}

}  // namespace

std::string_view Lexer::next() {
  for (;;) {
    while (!rest_.empty() && static_cast<unsigned char>(rest_[0]) <= ' ') rest_.remove_prefix(1);
    if (!rest_.starts_with("//") && !rest_.starts_with("/*")) break;
    rest_ = after(rest_, rest_[1] == '/' ? "\n" : "*/");
  }
  const std::string_view current = token_;
  token_ = rest_.substr(0, token_length(rest_));
  rest_.remove_prefix(token_.size());
  return current;
}

bool Lexer::accept(std::string_view token) {
  if (token_ != token) return false;
  next();
  return true;
}

void Lexer::expect(std::string_view token) {
  if (!accept(token)) throw DecodeError(text("expected '", token, "' before '", token_, rest_.substr(0, 40), "'"));
}

int64_t Lexer::integer() {
  const bool negative = accept("-");
  return static_cast<int64_t>(literal_bits(next(), negative, {Type::kSigned, 8}));
}

void Lexer::skip_past(std::string_view token) {
  while (!token_.empty() && token_ != token) next();
  expect(token);
}

std::string_view Lexer::skip_braces() {
  size_t n = 0;
  for (int depth = 1; depth > 0; ++n) {
    if (n == rest_.size()) throw DecodeError("a brace is never closed");
    depth += (rest_[n] == '{') - (rest_[n] == '}');
  }
  const std::string_view inside = between(token_, rest_.substr(0, n));
  rest_.remove_prefix(n);
  next();
  return inside;
}

std::optional<Type> Type::named(std::string_view name) {
  static const auto& kTypes = *new std::unordered_map<std::string_view, Type>{
      {"pred", {kPredicate, 1}}, {"b8", {kBits, 1}},     {"b16", {kBits, 2}},     {"b32", {kBits, 4}},
      {"b64", {kBits, 8}},       {"u8", {kUnsigned, 1}}, {"u16", {kUnsigned, 2}}, {"u32", {kUnsigned, 4}},
      {"u64", {kUnsigned, 8}},   {"s8", {kSigned, 1}},   {"s16", {kSigned, 2}},   {"s32", {kSigned, 4}},
      {"s64", {kSigned, 8}},     {"f32", {kFloat, 4}},   {"f64", {kFloat, 8}},    {"f16", {kF16, 2}},
      {"f16x2", {kF16, 4}},      {"bf16", {kBf16, 2}},   {"bf16x2", {kBf16, 4}},  {"tf32", {kTf32, 4}}};
  const auto found = kTypes.find(name);
  return found == kTypes.end() ? std::nullopt : std::optional(found->second);
}

uint64_t literal_bits(std::string_view number, bool negative, Type type) {
  const int prefix = number.size() > 2 && number[0] == '0' ? number[1] | 32 : 0;
  if (prefix == 'f' && type != kF64) return parse_digits(number.substr(2), 16) ^ (negative ? 1u << 31 : 0);
  if (prefix == 'f' || prefix == 'd' || number.find('.') != number.npos) {
    double value = prefix == 'f'   ? std::bit_cast<float>(static_cast<uint32_t>(parse_digits(number.substr(2), 16)))
                   : prefix == 'd' ? std::bit_cast<double>(parse_digits(number.substr(2), 16))
                                   : std::stod(std::string(number));
    if (negative) value = -value;
    return type.bytes == 8 ? std::bit_cast<uint64_t>(value) : std::bit_cast<uint32_t>(static_cast<float>(value));
  }
  if (number.ends_with('U')) number.remove_suffix(1);
  const uint64_t value = prefix == 'x'   ? parse_digits(number.substr(2), 16)
                         : prefix == 'b' ? parse_digits(number.substr(2), 2)
                                         : parse_digits(number, number.starts_with('0') ? 8 : 10);
  return negative ? -value : value;
}

bool is_state_space(std::string_view token) {
  return token == ".reg" || token == ".param" || token == ".local" || token == ".shared" || token == ".global" ||
         token == ".const";
}

Statement parse_statement(Lexer& lexer) {
  Statement statement;
  const std::string_view first = lexer.peek();
  if (lexer.accept("@")) statement.guard = parse_operand(lexer);
  statement.opcode = lexer.next();
  while (is_directive(lexer.peek())) statement.modifiers.push_back(lexer.next().substr(1));
  if (lexer.peek() != ";") {
    do statement.operands.push_back(parse_operand(lexer));
    while (lexer.accept(","));
  }
  statement.text = between(first, lexer.peek());
  lexer.expect(";");
  return statement;
}

std::vector<Variable> parse_declaration(Lexer& lexer) {
  const Variable attributes = parse_attributes(lexer);
  std::vector<Variable> variables;
  do variables.push_back(parse_declarator(lexer, attributes));
  while (lexer.accept(","));
  lexer.expect(";");
  return variables;
}

PtxModule parse_module(std::string_view source) {
  PtxModule module;
  Lexer lexer(source);
  while (!lexer.peek().empty()) {
    if (is_state_space(lexer.peek())) {
      for (Variable& variable : parse_declaration(lexer)) module.variables.push_back(std::move(variable));
    } else if (lexer.accept(".entry") || lexer.accept(".func")) {
      parse_function(lexer, module);
    } else if (lexer.accept(".target")) {
      module.architecture = std::stoi(std::string(after(lexer.next(), "sm_")));
    } else if (lexer.accept(".file")) {
      const int64_t index = lexer.integer();
      const std::string_view quoted = lexer.next();
      module.files[index] = quoted.substr(1, quoted.size() - 2);
    } else if (lexer.peek() == "{") {
      lexer.skip_braces();  // debugging sections
    } else {
      lexer.next();  // versions and linkage
    }
  }
  return module;
}

}  // namespace kinema::sim
