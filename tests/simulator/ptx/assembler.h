// Builds a Program from a kernel's PTX: scopes, names, labels and calls. Device functions are inlined.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "tests/simulator/machine/program.h"
#include "tests/simulator/ptx/syntax.h"

namespace kinema::sim {

/// The addresses of a module's .global and .const variables.
using Globals = std::unordered_map<std::string_view, uint64_t>;

class Assembler {
 public:
  /// Throws DecodeError.
  static Program assemble(const PtxModule& module, const Globals& globals, const std::string& kernel);

  Instruction& emit(Handler handler);
  Slot slot_of(std::string_view name);
  Slot constant(uint64_t value);
  Slot temporary(size_t index);
  /// Appends to Program::slot_lists, and returns where.
  int64_t keep(const std::vector<Slot>& slots);
  bool is_wide(Slot slot) const { return wide_.contains(slot); }
  bool is_shared_variable(std::string_view name);
  bool is_predicate(std::string_view name);
  /// Where `name` lies among the kernel's parameters, if it is one.
  std::optional<Extent> kernel_parameter(std::string_view name);

  Instruction& emit_branch(std::string_view label);
  /// The labels of a `.branchtargets` list.
  const std::vector<std::string_view>& branch_targets(std::string_view name) const;
  void emit_return();
  void emit_call(std::string_view name, const std::vector<Operand>& results, const std::vector<Operand>& arguments);

 private:
  struct Symbol {
    Variable variable;
    Slot slot = kNoSlot;  // of the register, or of the address; given at first use
    std::optional<Extent> parameter;
  };
  struct Scope {
    std::unordered_map<std::string_view, Symbol> symbols;
    std::unordered_map<std::string_view, Variable> ranges;
    std::unordered_map<std::string_view, size_t> labels;
    std::vector<std::pair<size_t, std::string_view>> branches;  // whose labels are not yet known
  };

  Assembler(const PtxModule& module, const Globals& globals) : module_(module), globals_(globals) {}

  Symbol* find(std::string_view name);
  Slot place(const Variable& variable);
  Slot allocate(int slots);
  uint32_t place_shared(const Variable& variable);
  void assemble_scope(Lexer& lexer);
  void close_scope();
  void read_source_line(Lexer& lexer);
  void assemble_statement(Statement statement);

  const PtxModule& module_;
  const Globals& globals_;
  Program program_;
  std::deque<Scope> scopes_;  // the module's first
  std::vector<std::string_view> call_stack_;
  std::unordered_map<uint64_t, Slot> constants_;
  std::vector<Slot> temporaries_;
  std::unordered_set<Slot> wide_;
  std::unordered_map<std::string_view, std::vector<std::string_view>> branch_targets_;
  std::unordered_map<const char*, uint32_t> shared_offsets_;  // by declaration, however often that is inlined
  uint32_t shared_end_ = 0;
  std::map<std::tuple<int64_t, int64_t, int64_t>, int> lines_;  // by file, line and column
  Program::Origin origin_{"", -1};
};

}  // namespace kinema::sim
