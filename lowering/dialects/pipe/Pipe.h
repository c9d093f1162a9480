// The pipe dialect: which warps do what, and how they hand data on.

#pragma once

#include "lowering/dialects/tile/Tile.h"

#include "lowering/dialects/pipe/PipeDialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "lowering/dialects/pipe/PipeTypes.h.inc"
#define GET_OP_CLASSES
#include "lowering/dialects/pipe/PipeOps.h.inc"

namespace octile::pipe {

/// Scales outlive their stage's release, so a stage has two buffers for them, which take turns.
constexpr int64_t kScaleCopies = 2;

/// How many buffers of this type each stage of a ring has.
int64_t copiesOf(mlir::Type buffer);

} // namespace octile::pipe
