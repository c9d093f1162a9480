// How the converters, a warpgroup that computes operands, share the rows of a k-block.
//
// A warp takes a slab of a few rows at a time, so a block's reduction needs only shuffles. If an
// operand has too few slabs for all four warps, they form teams that take turns with the stages.

#pragma once

#include "lowering/schedule/Problem.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/target/Gpu.h"

namespace octile::lowering {

constexpr int64_t kConverterWarps = gpu::kGroupWarps;
/// What a converter's thread needs for its part of a slab.
constexpr int64_t kConverterRegisters = 72;

/// Fills in what each axis says of its computed operands.
void measureConversions(Problem &problem);

int64_t slabRows(const Axis &along, int64_t extent);
/// The neighbours in a row that one thread holds.
int64_t slabVector(const Axis &along);

/// The teams, given the most slabs that an operand has.
constexpr int64_t teamsFor(int64_t slabs) { return slabs > 2 ? 1 : kConverterWarps / slabs; }

} // namespace octile::lowering
