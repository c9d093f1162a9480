// How many registers the points of a tile take, in a launch without a matmul.

#pragma once

#include "dsl/alg/Alg.h"

namespace octile::lowering {

/// The most registers that one point holds at any moment of a program. `isFull` says which values
/// differ at every point, and so need a register for each.
double registersPerPoint(llvm::ArrayRef<mlir::Operation *> program,
                         llvm::function_ref<bool(mlir::Value)> isFull);

} // namespace octile::lowering
