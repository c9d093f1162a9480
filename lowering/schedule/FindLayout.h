// Chooses the register layout of a tile that no matmul dictates.

#pragma once

#include "lowering/dialects/tile/Tile.h"
#include "lowering/schedule/Problem.h"
#include "lowering/schedule/Schedule.h"

namespace octile::lowering {

/// The layout of a tile that no matmul dictates, or null if there is none: `vectors` neighbours
/// share a thread, and `blocks` end on digits.
tile::LayoutAttr findLayout(mlir::MLIRContext *context, std::array<int64_t, 2> shape, int64_t warps,
                            std::array<int64_t, 2> vectors, std::array<int64_t, 2> blocks);
tile::LayoutAttr findLayout(const Problem &problem, const Schedule &schedule);

/// The neighbours along each axis that should share a thread.
std::array<int64_t, 2> vectorsOf(const Problem &problem, const Schedule &schedule);

} // namespace octile::lowering
