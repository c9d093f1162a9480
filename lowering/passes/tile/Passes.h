// The passes that lower to the tile dialect and refine it.

#pragma once

#include "lowering/passes/KernelPass.h"

namespace octile::lowering {

#define GEN_PASS_DECL
#include "lowering/passes/tile/Passes.h.inc"

} // namespace octile::lowering
