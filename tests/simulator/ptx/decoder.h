// Turns one PTX statement into handlers. The files in instructions/ are written against this class.
#pragma once

#include <initializer_list>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tests/simulator/machine/lanewise.h"
#include "tests/simulator/ptx/syntax.h"

namespace kinema::sim {

class Assembler;

/// Each modifier must be consumed, by `accept`, `choose` or `type`: one that is left over is an error.
class Decoder {
 public:
  using Slots = std::vector<Slot>;
  using Names = std::initializer_list<std::string_view>;

  Decoder(Assembler& assembler, Statement statement);

  bool has(std::string_view modifier) const;
  bool accept(std::string_view modifier);
  /// Consumes one of `modifiers` and returns its index, or -1.
  int choose(Names modifiers);
  /// The same, for a modifier that must be there.
  int require(Names modifiers);
  /// Consumes modifiers that change nothing here, such as cache hints.
  void ignore(Names modifiers);
  /// Consumes the first type that is left.
  Type type();
  [[noreturn]] void unsupported(std::string_view why = "this form is not implemented") const;

  size_t operand_count() const { return statement_.operands.size(); }
  const Operand& operand(size_t i) const;
  /// The slot of a register, a number, `!p` or the address of a variable.
  Slot slot(const Operand& operand);
  Slot slot(size_t i) { return slot(operand(i)); }
  /// The slots of `{a, b}` or `a|b`, or the one slot of anything else.
  Slots slots(size_t i);
  /// The slots of all operands, none of which is a list.
  Slots all_slots();
  /// The value of an operand that must be a number.
  uint64_t immediate(size_t i) const;
  Slot constant(uint64_t value);
  /// 64 bits that last until the end of this statement.
  Slot temporary();
  /// Loads and conversions may name a register wider than their type: this fills its high half, if it has one.
  void extend(Slot destination, Type type);

  /// The reference lasts until the next call.
  Instruction& emit(Handler handler, const Slots& slots = {});
  /// For a handler that calls `Warp::converge` or otherwise makes lanes wait.
  Instruction& emit_collective(Handler handler, const Slots& slots = {});
  void mark_collective() { is_collective_ = true; }
  /// Emits a handler whose operand `i` is `[base + offset]`. The base becomes its slot 0, followed by `slots`.
  Instruction& emit_access(Handler handler, size_t i, Space space, Slots slots);

  /// Emits `slots[0] = f(slots[1], ...)` in every lane. The lambda's signature gives the types.
  template <class F>
  void map(F, const Slots& slots) {
    emit_lanewise<&F::operator()>(slots);
  }
  /// The same for a lambda `[]<class T>(...)`.
  template <class T, class F>
  void map(F, const Slots& slots) {
    emit_lanewise<&F::template operator()<T>>(slots);
  }
  /// The same on the statement's own operands.
  template <class... T, class F>
  void map(F f) {
    map<T...>(f, all_slots());
  }
  /// The same into a temporary, which it returns.
  template <class... T, class F>
  Slot compute(F f, Slots sources) {
    sources.insert(sources.begin(), temporary());
    map<T...>(f, sources);
    return sources[0];
  }
  void move(Slot to, Slot from, int bytes = 4);

  Assembler& assembler;

 private:
  friend class Assembler;

  template <auto kMethod>
  void emit_lanewise(const Slots& slots) {
    if (slots.size() != Lanewise<kMethod>::kOperands) unsupported("wrong number of operands");
    emit(vectorised<Lanewise<kMethod>::run>(), slots);
  }

  Statement statement_;
  Type literal_type_;  // the statement's last type
  size_t temporaries_used_ = 0;
  bool is_collective_ = false;
};

/// Decoders by opcode.
using Opcodes = std::unordered_map<std::string_view, void (*)(Decoder&)>;

Opcodes integer_opcodes();
Opcodes floating_opcodes();  // tried first for a statement whose last type is floating
Opcodes comparison_opcodes();
Opcodes conversion_opcodes();
Opcodes memory_opcodes();
Opcodes control_opcodes();
Opcodes warp_opcodes();
Opcodes matrix_opcodes();
Opcodes bulk_opcodes();
Opcodes warpgroup_opcodes();

/// What follows `cp.async.bulk`.
void decode_bulk_copy(Decoder& d);

}  // namespace kinema::sim
