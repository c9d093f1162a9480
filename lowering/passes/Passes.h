// The passes from the alg dialect to the sm90 dialect. Passes.td describes each.

#pragma once

#include "lowering/pipe/Pipe.h"
#include "lowering/sm90/Sm90.h"

#include "mlir/Pass/Pass.h"

namespace octile::lowering {

#define GEN_PASS_DECL
#include "lowering/passes/Passes.h.inc"

} // namespace octile::lowering
