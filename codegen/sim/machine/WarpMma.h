// mma.sync: a product of one warp, from its registers into its registers.

#pragma once

#include "codegen/sim/machine/Warp.h"

namespace octile::sim {

/// Executes the warp's present instruction, and returns the number of multiply-adds.
int64_t multiplyInWarp(Warp &warp);

} // namespace octile::sim
