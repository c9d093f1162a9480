// The elements that a map reads or writes, seen as boxes that TMA can name.

#pragma once

#include "lowering/dialects/tile/Tile.h"
#include "lowering/support/Builder.h"

namespace octile::lowering {

/// Whether the map's rows and columns are two axes of the tensor, and its rows start on 16 bytes.
bool formsBoxes(tile::MapOp map, mlir::Value tensor, mlir::ValueRange subscripts);

/// The extent along each of the tensor's axes of a box of `rows` by `columns` points.
llvm::SmallVector<int64_t> boxOf(tile::MapOp map, mlir::ValueRange subscripts, int64_t rows,
                                 int64_t columns);

/// Builds, outside the map, the subscripts of one point.
llvm::SmallVector<mlir::Value> subscriptsAt(Builder &builder, tile::MapOp map,
                                            mlir::ValueRange subscripts, mlir::Value row,
                                            mlir::Value column);

} // namespace octile::lowering
