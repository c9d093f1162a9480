// What a hint on a router's choices says of the experts' work.

#pragma once

#include "lowering/schedule/Problem.h"

namespace octile::lowering {

/// A hint for a whole-number input, such as `ids=256`, says that its elements each choose one of
/// that many experts at random. This counts only the groups that are then chosen, and their rows.
void planForRouting(Problem &problem);

/// The share of the choices whose experts own rows in a kernel's launches, by that hint, or 1.
double presentShare(alg::KernelOp kernel);

} // namespace octile::lowering
