// The passes on the alg dialect, which form launches and choose their schedules.

#pragma once

#include "lowering/passes/KernelPass.h"
#include "lowering/target/Options.h"

#include "mlir/IR/BuiltinOps.h"

namespace octile::lowering {

#define GEN_PASS_DECL
#include "lowering/passes/alg/Passes.h.inc"

/// Adds the passes that form a kernel's launches, and need no schedule.
void addLaunchPasses(mlir::OpPassManager &kernel, const Options &options);

/// A copy of `kernel` after those passes, or null after an error.
mlir::OwningOpRef<alg::KernelOp> withLaunches(alg::KernelOp kernel, const Options &options);

} // namespace octile::lowering
