// Builds a tile's K loop, which takes one k-block of 128 elements in each iteration.

#pragma once

#include "lowering/passes/tile/tiling/TileScope.h"
#include "lowering/schedule/Schedule.h"

namespace octile::lowering {

using Offset = std::array<int64_t, 2>;

/// Where the fragments lie in a tile.
llvm::SmallVector<Offset> fragmentOffsets(const Schedule &schedule);

/// Builds the K loop, and the loops of the short sums behind it. Returns for each fragment the sums
/// of the former and then of the latter. The stores want no rows or columns from `ends` on.
llvm::SmallVector<llvm::SmallVector<mlir::Value>>
buildSums(Builder &builder, const Problem &problem, const Schedule &schedule, Variation &variation,
          TileScope scope, std::array<mlir::Value, 2> origin, std::array<mlir::Value, 2> ends);

} // namespace octile::lowering
