// Builds the tile.map that computes and stores a launch's outputs on part of a tile.

#pragma once

#include "lowering/passes/tile/tiling/TileScope.h"
#include "lowering/schedule/Schedule.h"

namespace octile::lowering {

/// Whether a reduction runs along all of `axis`, and a tile is too short to cover it.
bool needsSweep(const Problem &problem, const Schedule &schedule, unsigned axis);

/// `scope` binds the groups, and `sums` are the fragments of the problem's contractions. The
/// conditions in `known` hold for the whole tile. Fails after an error.
mlir::LogicalResult buildMap(Builder &builder, const Problem &problem, const Schedule &schedule,
                             Variation &variation, const TileScope &scope,
                             std::array<mlir::Value, 2> origin, mlir::ValueRange sums,
                             mlir::ValueRange known);

} // namespace octile::lowering
