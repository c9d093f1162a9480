// How many registers the points of a tile take, in a launch without a matmul.

#pragma once

#include "dsl/alg/Alg.h"

namespace octile::lowering {

/// The registers of one point at the fullest moment. `isFull` tells the values of which each point
/// has its own.
double registersPerPoint(alg::LaunchOp launch, llvm::function_ref<bool(mlir::Value)> isFull);

} // namespace octile::lowering
