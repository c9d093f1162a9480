// Builds the maps that compute one k-block of an operand, and of the scales that come with it.

#pragma once

#include "lowering/passes/tile/tiling/TileScope.h"
#include "lowering/schedule/Schedule.h"

namespace octile::lowering {

/// Where a k-block lies, and which part of K is summed.
struct KBlock {
  std::array<mlir::Value, 2> origin;
  mlir::Value position;
  Range range;
};

/// Computes what `problem` has along `axis`. `buffers` has the sources, and gains the results.
void buildConversion(Builder &builder, const Problem &problem, const Schedule &schedule,
                     const TileScope &scope, unsigned axis, const KBlock &block,
                     llvm::DenseMap<mlir::Value, mlir::Value> &buffers);

} // namespace octile::lowering
