// Tells the user of a plan that is right but wasteful, and why it is.

#pragma once

#include "lowering/schedule/report/Plan.h"

namespace octile::lowering {

/// Warns of a huge workspace, and of a time far above the spec's own roofline.
void warnOfSlowPlan(alg::KernelOp kernel, llvm::ArrayRef<PlannedLaunch> plan,
                    const Options &options);

} // namespace octile::lowering
