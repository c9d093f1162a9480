// The reductions of a tile that walks down its rows.

#pragma once

#include "lowering/dialects/tile/Tile.h"

namespace octile::lowering {

/// Whether a reduction is over the rows that a sweep takes one at a time. Its value is then the
/// total of the rows so far.
inline bool isRunning(tile::ReduceOp reduce) {
  auto sweep = mlir::dyn_cast<tile::SweepOp>(reduce->getParentOp());
  return sweep && sweep.getAxis() == tile::kRows && reduce.getBlock()[tile::kRows] > 1 &&
         sweep->getParentOfType<tile::MapOp>().getShape()[tile::kRows] == 1;
}

} // namespace octile::lowering
