// The pipe dialect: which warps do what, and how they hand data on.

#pragma once

#include "lowering/tile/Tile.h"

#include "lowering/pipe/PipeDialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "lowering/pipe/PipeTypes.h.inc"
#define GET_OP_CLASSES
#include "lowering/pipe/PipeOps.h.inc"
