// PTX as text: tokens, declarations and statements. Every view points into the binary that holds the PTX.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace kinema::sim {

/// A dot starts a new token, so `ld.global.f32` is three and `%tid.x` is two.
class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) { next(); }

  /// The next token; empty at the end.
  std::string_view peek() const { return token_; }
  std::string_view next();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  /// An integer with an optional minus sign.
  int64_t integer();
  void skip_past(std::string_view token);
  /// At a `{`: moves past its `}` and returns the text, braces included.
  std::string_view skip_braces();

 private:
  std::string_view token_, rest_;
};

struct Type {
  enum Kind : uint8_t { kPredicate, kBits, kUnsigned, kSigned, kFloat, kF16, kBf16, kTf32 };
  Kind kind = kBits;
  int bytes = 0;

  /// From a name such as "u32" or "bf16x2".
  static std::optional<Type> named(std::string_view name);
  bool is_signed() const { return kind == kSigned; }
  bool is_half() const { return kind == kF16 || kind == kBf16; }
  bool is_floating() const { return kind >= kFloat; }
  bool operator==(const Type&) const = default;
};

inline constexpr Type kF32{Type::kFloat, 4}, kF64{Type::kFloat, 8};

/// The bits of a number written in an instruction or initialiser of the given type.
uint64_t literal_bits(std::string_view number, bool negative, Type type);

struct Operand {
  enum Kind { kName, kNumber, kAddress, kList, kPair };  // x, 1, [x+4], {x, y} or (x, y), x|p
  Kind kind = kName;
  std::string_view text;
  bool negated = false;  // -1 or !p
  int64_t offset = 0;
  std::vector<Operand> items;  // of an address: its base, and then any coordinates
};

struct Statement {
  std::string_view text;
  std::optional<Operand> guard;
  std::string_view opcode;
  std::vector<std::string_view> modifiers;  // without their dots
  std::vector<Operand> operands;
};

struct Variable {
  std::string_view space;  // with its dot
  std::string_view name;
  Type type;
  uint64_t size = 0;  // in bytes; 0 for dynamic shared memory
  uint64_t alignment = 1;
  bool is_range = false;  // %r<8> declares %r0 to %r7
  std::vector<Operand> initialiser;
};

struct Function {
  std::vector<Variable> results, parameters;
  std::string_view body;  // empty if it is only declared
  int max_threads = 0;    // its launch bounds, if any
};

/// A module's top level. Bodies stay as text until a kernel needs them.
struct PtxModule {
  int architecture = 0;
  std::unordered_map<std::string_view, Function> functions;
  std::vector<Variable> variables;
  std::unordered_map<int64_t, std::string_view> files;
};

bool is_state_space(std::string_view token);
Statement parse_statement(Lexer& lexer);
/// From the state space to the semicolon.
std::vector<Variable> parse_declaration(Lexer& lexer);
PtxModule parse_module(std::string_view source);

}  // namespace kinema::sim
