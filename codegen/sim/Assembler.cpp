// Appends instructions and allocates registers.

#include "codegen/sim/Assembler.h"

using namespace mlir;

namespace octile::sim {

Instruction &Assembler::emit(Operation *op, Opcode opcode, bool wide, Register result,
                             ArrayRef<Register> operands) {
  output.locations.push_back(op->getLoc());
  Instruction &instruction = output.program.instructions.emplace_back();
  instruction.opcode = opcode;
  instruction.wide = wide;
  instruction.result = result;
  llvm::copy(operands, instruction.operands.begin());
  return instruction;
}

Instruction &Assembler::emit(Operation *op, Opcode opcode, Value result, ValueRange operands,
                             ValueRange list) {
  SmallVector<Register, 4> places;
  for (Value operand : operands)
    places.push_back(registers.at(operand));
  bool wide = (result && isWide(result)) || llvm::any_of(operands, isWide);
  Instruction &instruction = emit(op, opcode, wide, result ? registers.at(result) : 0, places);
  std::vector<Register> &lists = output.program.lists;
  instruction.listBegin = lists.size();
  instruction.listSize = list.size();
  for (Value value : list)
    lists.push_back(registers.at(value));
  return instruction;
}

Register Assembler::temporary(Operation *op, bool wide) {
  std::vector<Register> &free = spare[wide];
  if (free.empty())
    free.push_back((wide ? output.program.wideRegisters : output.program.narrowRegisters)++);
  Register place = free.back();
  free.pop_back();
  leases[op].push_back({wide, place});
  return place;
}

void Assembler::define(Value value) {
  // A use inside a loop or a branch holds the register until the whole of that has run.
  Block *block = value.getParentBlock();
  Operation *last = value.getDefiningOp();
  for (Operation *user : value.getUsers()) {
    Operation *ancestor = block->findAncestorOpInBlock(*user);
    if (!last || last->isBeforeInBlock(ancestor))
      last = ancestor;
  }
  registers[value] = temporary(last, isWide(value));
}

void Assembler::retire(Operation *op) {
  auto found = leases.find(op);
  if (found == leases.end())
    return;
  for (auto [wide, place] : found->second)
    spare[wide].push_back(place);
  leases.erase(found);
}

} // namespace octile::sim
