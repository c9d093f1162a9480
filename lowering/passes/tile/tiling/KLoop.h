// Builds a tile's K loop, which takes one k-block of 128 elements in each iteration.

#pragma once

#include "lowering/passes/tile/tiling/TileScope.h"
#include "lowering/schedule/Schedule.h"

namespace octile::lowering {

using Offset = std::array<int64_t, 2>;

/// Where the fragments lie in a tile.
llvm::SmallVector<Offset> fragmentOffsets(const Schedule &schedule);

/// Returns the sums: for each fragment in turn, one for each of the problem's contractions. The
/// stores want no rows or columns from `ends` on.
mlir::ValueRange buildKLoop(Builder &builder, const Problem &problem, const Schedule &schedule,
                            Variation &variation, TileScope scope,
                            std::array<mlir::Value, 2> origin, std::array<mlir::Value, 2> ends);

} // namespace octile::lowering
