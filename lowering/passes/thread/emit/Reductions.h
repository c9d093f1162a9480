// Builds a map's reductions: in registers first, then across lanes, and last across warps.

#pragma once

#include "lowering/passes/thread/emit/Points.h"

namespace octile::lowering {

/// Gives `reduce` its value at every point.
void buildReduce(Points &points, tile::ReduceOp reduce);

/// Builds the loop of `sweep`, with `body` inside it, and gives any result its value.
void buildSweep(Points &points, tile::SweepOp sweep, llvm::function_ref<void()> body);

} // namespace octile::lowering
