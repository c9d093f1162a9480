// What resolve-schedule has chosen, and what else it could choose.

#pragma once

#include "dsl/alg/Alg.h"
#include "lowering/target/Options.h"

#include <string>
#include <vector>

namespace octile::lowering {

/// The complete schedule of a kernel at the tile level or below, in source syntax.
std::string printSchedule(alg::KernelOp kernel);

/// How many elements that schedule sums on the tensor cores between promotions; 0 for all of them.
int64_t promotionInterval(alg::KernelOp kernel);

/// Up to `limit` schedules for a kernel at the alg level, in source syntax. They keep to its
/// directives, and come in the cost model's order, the default first.
std::vector<std::string> candidateSchedules(alg::KernelOp kernel, const Options &options,
                                            unsigned limit);

} // namespace octile::lowering
