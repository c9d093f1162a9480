// Translates the thread level to the machine's bytecode.

#pragma once

#include "codegen/sim/Assembler.h"
#include "lowering/dialects/sm90/Sm90.h"

namespace octile::sim {

/// Reports an op that has no model, and fails.
mlir::FailureOr<LocatedProgram> decode(thread::LaunchOp launch);

inline dsl::Format formatOf(alg::Format format) { return static_cast<dsl::Format>(format); }

/// Appends the instructions of an `arith` or `math` op whose results have their registers. Returns
/// false if there is no model of that op.
bool decodeArithmetic(mlir::Operation *op, Assembler &code);

/// The same for an op of the thread dialect, and of the sm89 dialect.
bool decodeThread(mlir::Operation *op, Assembler &code);
bool decodeSm89(mlir::Operation *op, Assembler &code);

class Sm90Decoder {
public:
  explicit Sm90Decoder(Assembler &code) : code(code) {}

  /// As decodeArithmetic, for an op of the sm90 dialect.
  bool decode(mlir::Operation *op);

private:
  bool decodeMemoryOp(mlir::Operation *op);
  bool decodeSynchronisation(mlir::Operation *op);
  bool decodeWgmmaOp(mlir::Operation *op);
  uint32_t addAccumulator(sm90::PendingType type);

  Assembler &code;
  /// The accumulator of each partial, by its slot and its columns.
  llvm::DenseMap<std::pair<uint64_t, unsigned>, uint32_t> partials;
};

} // namespace octile::sim
