// Finds the schedules that a launch can have under the user's directives, and ranks them.

#pragma once

#include "lowering/schedule/cost/CostModel.h"

namespace octile::lowering {

struct Candidate {
  Schedule schedule;
  Estimate estimate;
};

/// The legal schedules, the fastest first. If there is none, reports why and what would work.
/// Each goes with orient(problem, schedule).
mlir::FailureOr<std::vector<Candidate>> rankSchedules(const Problem &problem,
                                                      llvm::ArrayRef<alg::DirectiveOp> directives,
                                                      const Options &options);

inline Problem orient(const Problem &problem, const Schedule &schedule) {
  return schedule.swap ? problem.swapped() : problem;
}

} // namespace octile::lowering
