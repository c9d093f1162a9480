// Chooses the launches without a matmul that run side by side in one grid, and their schedules.

#pragma once

#include "lowering/schedule/report/Plan.h"

namespace octile::lowering {

/// Joins neighbours in `plan` that do not depend on each other, where that is quicker. `rankings`
/// has the legal schedules of each, from the best, since joined launches need equal CTAs.
void joinLaunches(llvm::MutableArrayRef<PlannedLaunch> plan,
                  llvm::ArrayRef<std::vector<Candidate>> rankings, const Options &options);

} // namespace octile::lowering
