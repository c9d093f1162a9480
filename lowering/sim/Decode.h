// Translates the sm90 dialect to the machine's bytecode.

#pragma once

#include "lowering/sim/Assembler.h"
#include "lowering/sm90/Sm90.h"

namespace octile::sim {

/// Reports an op that has no model, and fails.
mlir::FailureOr<LocatedProgram> decode(sm90::LaunchOp launch);

/// Each appends the instructions of an op whose results have their registers, or returns false if
/// it has no model of that op. The first takes `arith` and `math`.
bool decodeArithmetic(mlir::Operation *op, Assembler &code);

class Sm90Decoder {
public:
  explicit Sm90Decoder(Assembler &code) : code(code) {}

  bool decode(mlir::Operation *op);

private:
  bool decodeRegisterOp(mlir::Operation *op);
  bool decodeMemoryOp(mlir::Operation *op);
  bool decodeSynchronisation(mlir::Operation *op);
  bool decodeWgmmaOp(mlir::Operation *op);
  uint32_t addAccumulator(sm90::PendingType type);

  Assembler &code;
  /// The accumulator of each partial, by its slot and its columns.
  llvm::DenseMap<std::pair<uint64_t, unsigned>, uint32_t> partials;
};

} // namespace octile::sim
