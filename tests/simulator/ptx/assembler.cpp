#include "tests/simulator/ptx/assembler.h"

#include <algorithm>

#include "tests/simulator/fault.h"
#include "tests/simulator/ptx/decoder.h"

namespace kinema::sim {
namespace {

constexpr uint32_t kSharedGap = 256;
constexpr std::string_view kReturnLabel = "the end of the function";

void branch(Warp& warp, const Instruction& in, Mask mask) { warp.branch(mask, in.offset); }
void exit_lanes(Warp& warp, const Instruction&, Mask mask) { warp.exit(mask); }

Slot special_register(std::string_view name) {
  constexpr std::pair<std::string_view, Slot> kVectors[] = {{"%tid.", kThreadIndex},      {"%ntid.", kBlockSize},
                                                            {"%ctaid.", kBlockIndex},     {"%nctaid.", kGridSize},
                                                            {"%clusterid.", kBlockIndex}, {"%nclusterid.", kGridSize}};
  constexpr std::pair<std::string_view, Slot> kScalars[] = {
      {"%laneid", kLaneIndex},       {"%warpid", kWarpIndex},
      {"%lanemask_eq", kLanesEqual}, {"%lanemask_lt", kLanesBelow},
      {"%lanemask_le", kLanesUpTo},  {"%lanemask_gt", kLanesAbove},
      {"%lanemask_ge", kLanesFrom},  {"%dynamic_smem_size", kDynamicSharedSize}};
  for (const auto& [prefix, slot] : kVectors) {
    if (name.starts_with(prefix)) return slot + (name.back() - 'x');
  }
  for (const auto& [scalar, slot] : kScalars) {
    if (name == scalar) return slot;
  }
  throw DecodeError(text("unknown name ", name));
}

auto decoder_for(std::string_view opcode, bool is_floating) {
  static const auto& kFloating = *new Opcodes(floating_opcodes());
  static const auto& kOthers = *new Opcodes([] {
    Opcodes all;
    for (auto* family : {integer_opcodes, comparison_opcodes, conversion_opcodes, memory_opcodes, control_opcodes,
                         warp_opcodes, matrix_opcodes, bulk_opcodes, warpgroup_opcodes}) {
      all.merge(family());
    }
    return all;
  }());
  const Opcodes& opcodes = is_floating && kFloating.contains(opcode) ? kFloating : kOthers;
  if (!opcodes.contains(opcode)) throw DecodeError(text("unknown instruction ", opcode));
  return opcodes.at(opcode);
}

/// Appends a variable to a block of `size` bytes.
Extent append(uint32_t& size, const Variable& variable) {
  const Extent extent{static_cast<uint32_t>(round_up(size, variable.alignment)), static_cast<uint32_t>(variable.size)};
  size = extent.offset + extent.size;
  return extent;
}

}  // namespace

std::string Program::describe(const Origin& origin) const {
  std::string out;
  for (int i = origin.line; i >= 0; i = lines[i].inlined_at) {
    out += text(i == origin.line ? "\n  at " : "\n  inlined at ", lines[i].file, ":", lines[i].line);
  }
  return text(out, "\n  PTX: ", origin.statement);
}

Program Assembler::assemble(const PtxModule& module, const Globals& globals, const std::string& kernel) {
  if (!module.functions.contains(kernel)) throw DecodeError(text("the PTX has no kernel ", demangle(kernel)));
  const Function& function = module.functions.at(kernel);
  Assembler assembler(module, globals);
  Program& program = assembler.program_;
  program.name = kernel;
  program.max_threads = function.max_threads;

  Scope& outermost = assembler.scopes_.emplace_back();
  for (const Variable& parameter : function.parameters) {
    const Extent extent = program.parameters.emplace_back(append(program.parameter_bytes, parameter));
    outermost.symbols[parameter.name] = {parameter, assembler.constant(kParameterWindow + extent.offset), extent};
  }
  try {
    Lexer lexer(function.body);
    assembler.assemble_scope(lexer);
    if (!outermost.branches.empty()) throw DecodeError(text("unknown label ", outermost.branches[0].second));
  } catch (const DecodeError& error) {
    throw DecodeError(text(error.what(), "\n  in kernel ", demangle(kernel), program.describe(assembler.origin_)));
  }
  assembler.emit(exit_lanes);
  program.local_bytes = round_up(program.local_bytes, 16);
  program.static_shared_bytes = round_up(program.static_shared_bytes, 16);
  program.dynamic_shared_offset = round_up(assembler.shared_end_ + kSharedGap, 1024);
  return std::move(program);
}

Instruction& Assembler::emit(Handler handler) {
  if (program_.origins.empty() || program_.origins.back().statement.data() != origin_.statement.data()) {
    program_.origins.push_back(origin_);
  }
  return program_.code.emplace_back(Instruction{.run = handler, .origin = uint32_t(program_.origins.size() - 1)});
}

Slot Assembler::allocate(int slots) { return (program_.slots += slots) - slots; }

Slot Assembler::constant(uint64_t value) {
  Slot& slot = constants_[value];
  if (slot == kNoSlot) program_.constants.emplace_back(slot = allocate(2), value);
  return slot;
}

Slot Assembler::temporary(size_t index) {
  if (index == temporaries_.size()) temporaries_.push_back(allocate(2));
  return temporaries_[index];
}

int64_t Assembler::keep(const std::vector<Slot>& slots) {
  program_.slot_lists.insert(program_.slot_lists.end(), slots.begin(), slots.end());
  return std::ssize(program_.slot_lists) - std::ssize(slots);
}

Assembler::Symbol* Assembler::find(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto found = scope->symbols.find(name); found != scope->symbols.end()) return &found->second;
    if (const auto found = scope->ranges.find(stem); found != scope->ranges.end() && stem != name) {
      return &(scope->symbols[name] = {found->second});
    }
  }
  for (const Variable& v : module_.variables) {
    if (v.name == name) return &(scopes_[0].symbols[name] = {{v.space, v.name, v.type, v.size, v.alignment}});
  }
  return nullptr;
}

Slot Assembler::slot_of(std::string_view name) {
  Symbol* symbol = find(name);
  if (!symbol && name.starts_with("%cluster_")) return constant(name.starts_with("%cluster_n"));  // of one block
  if (!symbol) return name == "WARP_SZ" ? constant(kLanes) : special_register(name);
  if (symbol->slot == kNoSlot) symbol->slot = place(symbol->variable);
  return symbol->slot;
}

Slot Assembler::place(const Variable& variable) {
  if (variable.space == ".reg") return variable.type.bytes == 8 ? *wide_.insert(allocate(2)).first : allocate(1);
  if (variable.space == ".shared")
    return variable.size ? constant(place_shared(variable)) : Slot{kDynamicSharedAddress};
  if (variable.space == ".local" || variable.space == ".param") {
    return constant(kLocalWindow + append(program_.local_bytes, variable).offset);
  }
  if (!globals_.contains(variable.name)) throw DecodeError(text(variable.name, " is not declared at module level"));
  return constant(globals_.at(variable.name));
}

// Each variable is only as well aligned as packing would leave it.
uint32_t Assembler::place_shared(const Variable& variable) {
  uint32_t& offset = shared_offsets_[variable.name.data()];
  if (offset == 0) {
    append(program_.static_shared_bytes, variable);
    shared_end_ += kSharedGap;
    offset = program_.shared_variables.emplace_back(append(shared_end_, variable)).offset;
  }
  return offset;
}

bool Assembler::is_shared_variable(std::string_view name) {
  const Symbol* symbol = find(name);
  return symbol && symbol->variable.space == ".shared";
}

bool Assembler::is_predicate(std::string_view name) {
  const Symbol* symbol = find(name);
  return symbol && symbol->variable.type.kind == Type::kPredicate;
}

std::optional<Extent> Assembler::kernel_parameter(std::string_view name) {
  const Symbol* symbol = find(name);
  return symbol ? symbol->parameter : std::nullopt;
}

Instruction& Assembler::emit_branch(std::string_view label) {
  scopes_.back().branches.emplace_back(program_.code.size(), label);
  return emit(branch);
}

const std::vector<std::string_view>& Assembler::branch_targets(std::string_view name) const {
  if (!branch_targets_.contains(name)) throw DecodeError(text("unknown list of branch targets ", name));
  return branch_targets_.at(name);
}

void Assembler::emit_return() { call_stack_.empty() ? emit(exit_lanes) : emit_branch(kReturnLabel); }

// The callee's parameters become other names for the caller's.
void Assembler::emit_call(std::string_view name, const std::vector<Operand>& results,
                          const std::vector<Operand>& arguments) {
  const auto found = module_.functions.find(name);
  if (found == module_.functions.end() || found->second.body.empty()) {
    throw DecodeError("calls through pointers and calls to other modules are not implemented");
  }
  if (std::count(call_stack_.begin(), call_stack_.end(), name)) throw DecodeError("recursion is not implemented");
  const Function& callee = found->second;

  Scope frame;
  const auto bind = [&](const std::vector<Variable>& formal, const std::vector<Operand>& actual) {
    if (formal.size() != actual.size()) throw DecodeError("wrong number of arguments");
    for (size_t i = 0; i < formal.size(); ++i) frame.symbols[formal[i].name] = {formal[i], slot_of(actual[i].text)};
  };
  bind(callee.results, results);
  bind(callee.parameters, arguments);

  const Program::Origin call = origin_;
  scopes_.push_back(std::move(frame));
  call_stack_.push_back(name);
  Lexer lexer(callee.body);
  assemble_scope(lexer);
  scopes_.back().labels[kReturnLabel] = program_.code.size();
  close_scope();
  call_stack_.pop_back();
  origin_ = call;
}

void Assembler::assemble_scope(Lexer& lexer) {
  lexer.expect("{");
  Scope& scope = scopes_.emplace_back();
  while (!lexer.accept("}")) {
    if (lexer.peek() == "{") {
      assemble_scope(lexer);
    } else if (is_state_space(lexer.peek())) {
      for (const Variable& variable : parse_declaration(lexer)) {
        (variable.is_range ? scope.ranges[variable.name] : scope.symbols[variable.name].variable) = variable;
      }
    } else if (lexer.accept(".loc")) {
      read_source_line(lexer);
    } else if (lexer.accept(".pragma")) {
      lexer.skip_past(";");
    } else if (Lexer ahead = lexer; ahead.next(), ahead.accept(":")) {
      const std::string_view label = lexer.peek();
      lexer = ahead;
      scope.labels[label] = program_.code.size();
      if (!lexer.accept(".branchtargets")) continue;
      auto& targets = branch_targets_[label] = {};
      do targets.push_back(lexer.next());
      while (lexer.accept(","));
      lexer.expect(";");
    } else {
      assemble_statement(parse_statement(lexer));
    }
  }
  close_scope();
}

void Assembler::close_scope() {
  const Scope& scope = scopes_.back();
  for (const auto& [index, label] : scope.branches) {
    if (const auto found = scope.labels.find(label); found != scope.labels.end()) {
      program_.code[index].offset = static_cast<int64_t>(found->second);
    } else {
      scopes_[scopes_.size() - 2].branches.emplace_back(index, label);
    }
  }
  scopes_.pop_back();
}

// .loc FILE LINE COLUMN [, function_name LABEL, inlined_at FILE LINE COLUMN]
void Assembler::read_source_line(Lexer& lexer) {
  const auto position = [&] { return std::tuple{lexer.integer(), lexer.integer(), lexer.integer()}; };
  const auto here = position();
  int inlined_at = -1;
  if (lexer.accept(",")) {
    lexer.skip_past("inlined_at");
    if (const auto found = lines_.find(position()); found != lines_.end()) inlined_at = found->second;
  }
  const auto file = module_.files.find(std::get<0>(here));
  origin_.line = lines_[here] = static_cast<int>(program_.lines.size());
  program_.lines.push_back({file == module_.files.end() ? "?" : file->second, std::get<1>(here), inlined_at});
}

// A guard stays on a lone handler. Anything longer, or that makes lanes wait, is branched around instead.
void Assembler::assemble_statement(Statement statement) {
  origin_.statement = statement.text;
  const std::optional<Operand> guard = statement.guard;
  const size_t first = program_.code.size();
  if (guard) emit(branch);

  Decoder decoder(*this, std::move(statement));
  decoder_for(decoder.statement_.opcode, decoder.literal_type_.is_floating())(decoder);
  if (!decoder.statement_.modifiers.empty())
    throw DecodeError(text("unknown modifier .", decoder.statement_.modifiers[0]));
  if (!guard) return;

  auto& code = program_.code;
  const bool is_lone = code.size() == first + 2 && !decoder.is_collective_ && code.back().guard == kNoSlot;
  if (is_lone) {
    code.erase(code.end() - 2);
    auto& branches = scopes_.back().branches;
    if (!branches.empty() && branches.back().first == first + 1) branches.back().first = first;
  } else {
    code[first].offset = static_cast<int64_t>(code.size());
  }
  code[first].guard = slot_of(guard->text);
  code[first].guard_flip = guard->negated == is_lone ? kAllLanes : 0;
}

}  // namespace kinema::sim
