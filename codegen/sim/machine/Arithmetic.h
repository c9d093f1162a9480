// The instructions that touch nothing but a warp's registers.

#pragma once

#include "codegen/sim/machine/Registers.h"

namespace octile::sim {

/// Executes instructions from `next` on, and returns the first that is not arithmetic or that would
/// divide an active lane by zero.
const Instruction *runArithmetic(const Instruction *next, Registers &registers, Mask active);

} // namespace octile::sim
