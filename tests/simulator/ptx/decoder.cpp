#include "tests/simulator/ptx/decoder.h"

#include <algorithm>

#include "tests/simulator/fault.h"
#include "tests/simulator/ptx/assembler.h"

namespace kinema::sim {
namespace {

void copy_register(Warp& warp, const Instruction& in, Mask mask) {
  warp.write(in.slot[0], Lanes(warp[in.slot[1]]), mask);
}

}  // namespace

Decoder::Decoder(Assembler& assembler, Statement statement) : assembler(assembler), statement_(std::move(statement)) {
  for (std::string_view modifier : statement_.modifiers) literal_type_ = Type::named(modifier).value_or(literal_type_);
}

bool Decoder::accept(std::string_view modifier) {
  auto& left = statement_.modifiers;
  const auto found = std::find(left.begin(), left.end(), modifier);
  if (found == left.end()) return false;
  left.erase(found);
  return true;
}

bool Decoder::has(std::string_view modifier) const {
  return std::count(statement_.modifiers.begin(), statement_.modifiers.end(), modifier) > 0;
}

int Decoder::choose(Names modifiers) {
  const auto found = std::find_if(modifiers.begin(), modifiers.end(), [&](auto modifier) { return accept(modifier); });
  return found == modifiers.end() ? -1 : static_cast<int>(found - modifiers.begin());
}

int Decoder::require(Names modifiers) {
  const int choice = choose(modifiers);
  if (choice < 0) unsupported(text("expected a modifier such as .", *modifiers.begin()));
  return choice;
}

void Decoder::ignore(Names modifiers) {
  for (std::string_view modifier : modifiers) accept(modifier);
}

Type Decoder::type() {
  for (std::string_view modifier : statement_.modifiers) {
    if (const auto type = Type::named(modifier)) {
      accept(modifier);
      return *type;
    }
  }
  unsupported("a type is missing or unknown");
}

void Decoder::unsupported(std::string_view why) const { throw DecodeError(std::string(why)); }

const Operand& Decoder::operand(size_t i) const {
  if (i >= operand_count()) unsupported("too few operands");
  return statement_.operands[i];
}

Slot Decoder::slot(const Operand& operand) {
  if (operand.kind == Operand::kNumber) {
    return constant(literal_bits(operand.text, operand.negated, literal_type_) + operand.offset);
  }
  if (operand.kind == Operand::kList && operand.items.size() == 1) return slot(operand.items[0]);
  if (operand.kind != Operand::kName) unsupported("expected a register or a number");
  if (operand.text == "_") return temporary();
  const Slot named = assembler.slot_of(operand.text);
  if (operand.offset) return compute([](uint64_t a, uint64_t b) { return a + b; }, {named, constant(operand.offset)});
  return operand.negated ? compute([](bool p) { return !p; }, {named}) : named;
}

Decoder::Slots Decoder::slots(size_t i) {
  if (operand(i).kind != Operand::kList && operand(i).kind != Operand::kPair) return {slot(i)};
  Slots out;
  for (const Operand& item : operand(i).items) out.push_back(slot(item));
  return out;
}

Decoder::Slots Decoder::all_slots() {
  Slots out;
  for (const Operand& operand : statement_.operands) out.push_back(slot(operand));
  return out;
}

uint64_t Decoder::immediate(size_t i) const { return literal_bits(operand(i).text, operand(i).negated, {}); }

Slot Decoder::constant(uint64_t value) { return assembler.constant(value); }

Slot Decoder::temporary() { return assembler.temporary(temporaries_used_++); }

void Decoder::extend(Slot destination, Type type) {
  if (type.bytes == 8 || !assembler.is_wide(destination)) return;
  if (!type.is_signed()) return move(destination + 1, constant(0));
  map([](int32_t low) { return low >> 31; }, {destination + 1, destination});
}

void Decoder::move(Slot to, Slot from, int bytes) {
  for (int half = 0; half * 4 < bytes; ++half) {
    emit(vectorised<copy_register>(), {to + half, from + half}).is_move = true;
  }
}

Instruction& Decoder::emit(Handler handler, const Slots& slots) {
  Instruction& instruction = assembler.emit(handler);
  if (slots.size() > instruction.slot.size()) unsupported("too many operands");
  std::copy(slots.begin(), slots.end(), instruction.slot.begin());
  return instruction;
}

Instruction& Decoder::emit_collective(Handler handler, const Slots& slots) {
  mark_collective();
  return emit(handler, slots);
}

Instruction& Decoder::emit_access(Handler handler, size_t i, Space space, Slots slots) {
  const Operand& address = operand(i);
  if (address.kind != Operand::kAddress) unsupported("expected an address");
  slots.insert(slots.begin(), slot(address.items[0]));
  Instruction& instruction = emit(handler, slots);
  instruction.offset = address.offset;
  instruction.space = assembler.is_shared_variable(address.items[0].text) ? Space::kShared : space;
  return instruction;
}

}  // namespace kinema::sim
