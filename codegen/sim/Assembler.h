// Builds a Program, and keeps track of which register holds each SSA value.

#pragma once

#include "codegen/sim/machine/Program.h"

#include "mlir/IR/Operation.h"

namespace octile::sim {

/// A program, and where in the spec each of its instructions came from.
struct LocatedProgram {
  Program program;
  std::vector<mlir::Location> locations;
};

/// A register is reused after its value's last use, which keeps a warp's registers in the cache.
/// No op's result shares a register with one of its operands.
class Assembler {
public:
  /// Appends an instruction for `op`, on the registers of the given values. The reference lasts
  /// until the next one is appended.
  Instruction &emit(mlir::Operation *op, Opcode opcode, mlir::Value result = {},
                    mlir::ValueRange operands = {}, mlir::ValueRange list = {});
  Instruction &emit(mlir::Operation *op, Opcode opcode, bool wide, Register result,
                    llvm::ArrayRef<Register> operands);

  /// Where the next instruction will go.
  Site here() const { return output.program.instructions.size(); }
  /// Points an earlier branch at the next instruction.
  void land(Site branch) { output.program.instructions[branch].immediate = here(); }

  /// Gives a value a register until its last use.
  void define(mlir::Value value);
  /// Lets a value name a register that something else owns.
  void alias(mlir::Value value, Register place) { registers[value] = place; }
  Register operator[](mlir::Value value) const { return registers.at(value); }

  /// A register that is free again after `op`.
  Register temporary(mlir::Operation *op, bool wide);
  /// Frees the registers that `op` is the last to need.
  void retire(mlir::Operation *op);

  static bool isWide(mlir::Value value) { return value.getType().isInteger(64); }

  LocatedProgram output;

private:
  struct Lease {
    bool wide;
    Register place;
  };

  llvm::DenseMap<mlir::Value, Register> registers;
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<Lease, 2>> leases;
  /// The free registers of the narrow file and of the wide one.
  std::array<std::vector<Register>, 2> spare;
};

} // namespace octile::sim
