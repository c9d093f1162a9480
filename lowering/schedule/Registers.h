// The registers that a schedule needs, and those that it can have.
//
// Only ptxas knows the true need, and the search weighs thousands of schedules without it. The
// estimate counts what a matmul's K loop holds. If ptxas spills all the same, as a long epilogue
// can make it, the compiler takes the next schedule.

#pragma once

#include "lowering/schedule/Problem.h"
#include "lowering/schedule/Schedule.h"

namespace octile::lowering {

/// The most columns whose own scales are worth holding in registers while their product runs.
constexpr int64_t kMostEarlyColumns = 96;

/// The columns that a warp without WGMMA multiplies and promotes at a time. They are enough
/// independent mma.syncs to keep its tensor core busy.
constexpr int64_t kWarpColumns = 32;

/// Both count the registers of each thread that computes.
int64_t registersNeeded(const Problem &problem, const Schedule &schedule);
int64_t registersAvailable(const Schedule &schedule);

/// The registers of each thread at the start of the kernel.
int64_t equalShare(const Schedule &schedule);

/// Decides whether a matmul's producers give registers to its consumers, and how many.
void shareRegisters(const Problem &problem, Schedule &schedule);

} // namespace octile::lowering
