// How large a problem is, and how large a one the simulator takes.

#pragma once

#include "runtime/Plan.h"

namespace octile::sim {

/// The work of a launch's largest matmul, judged from the FP8 tensors that it maps: each element of
/// one operand meets each row of one matrix of the other.
double estimateMultiplyAdds(const runtime::Plan &plan, const runtime::Launch &launch);

/// Throws a runtime::Error if the problem is too large to simulate.
void requireWithinLimits(const runtime::Plan &plan);

} // namespace octile::sim
