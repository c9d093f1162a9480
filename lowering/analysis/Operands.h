// How a contraction's operands reach shared memory: fetched as they are, or computed there.

#pragma once

#include "dsl/alg/Alg.h"

namespace octile::lowering {

inline bool isComputed(mlir::Value operand) { return operand.getDefiningOp<alg::RoundOp>(); }

/// The format in which the tensor cores take an operand, and the bytes of one of its elements.
alg::Format formatOf(mlir::Value operand);
int64_t elementBytes(mlir::Value operand);

/// Whether a load starts its run along `over` on 16 bytes, as TMA and cp.async need.
bool startsAligned(alg::LoadOp load, mlir::Value over);

/// Whether a load's tensor ends where `over` does, so that it is zero past the end of the sum.
bool endsWithSum(alg::LoadOp load, mlir::Value over);

/// The loads that are copied into a stage for an operand whose rows lie along `row`: the operand
/// itself, or those of a computed one that are boxes. Threads do its other loads.
llvm::SmallVector<alg::LoadOp> sourcesOf(mlir::Value operand, mlir::Value row, mlir::Value over);

} // namespace octile::lowering
