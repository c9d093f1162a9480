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

/// Tells resolve-schedule that its choice for these matmuls spilled registers, so that it takes the
/// next. They are numbered in the order of their launches, and listed once for each try.
void noteSpills(alg::KernelOp kernel, llvm::ArrayRef<int64_t> matmuls);

/// Up to `limit` schedules for a kernel at the alg level, in source syntax. They keep to its
/// directives, and come in the cost model's order, the default first.
std::vector<std::string> candidateSchedules(alg::KernelOp kernel, const Options &options,
                                            unsigned limit);

} // namespace octile::lowering
