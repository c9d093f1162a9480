// The pipe dialect: which warps do what, and how they hand data on.

#pragma once

#include "lowering/dialects/tile/Tile.h"

#include "lowering/dialects/pipe/PipeDialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "lowering/dialects/pipe/PipeTypes.h.inc"
#define GET_OP_CLASSES
#include "lowering/dialects/pipe/PipeOps.h.inc"

namespace octile::pipe {

/// A consumer may still be loading a stage's scales after it has released the stage. So each stage
/// has two buffers for them, and laps of the ring alternate between the two. See LowerRings.cpp.
constexpr int64_t kScaleCopies = 2;

/// How many buffers of this type each stage of a ring has.
int64_t copiesOf(mlir::Type buffer);

} // namespace octile::pipe
