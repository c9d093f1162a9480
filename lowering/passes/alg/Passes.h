// The passes on the alg dialect, which form launches and choose their schedules.

#pragma once

#include "lowering/passes/KernelPass.h"

namespace octile::lowering {

#define GEN_PASS_DECL
#include "lowering/passes/alg/Passes.h.inc"

/// Adds the passes that form a kernel's launches, and need no schedule.
void addLaunchPasses(mlir::OpPassManager &kernel);

} // namespace octile::lowering
