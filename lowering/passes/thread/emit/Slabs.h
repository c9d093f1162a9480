// Builds one thread's accesses to a stage's buffers, in a map that computes an operand.

#pragma once

#include "lowering/passes/thread/emit/Points.h"

namespace octile::lowering {

/// This thread's elements of one of the map's inputs, row by row.
llvm::SmallVector<mlir::Value> readSlab(Thread &thread, tile::MapOp map, mlir::Value box);

void buildWrite(Points &points, tile::WriteOp write);

} // namespace octile::lowering
