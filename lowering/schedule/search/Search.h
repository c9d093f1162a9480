// Finds the schedules that a launch can have under the user's directives, and ranks them.

#pragma once

#include "lowering/schedule/cost/CostModel.h"

namespace octile::lowering {

struct Candidate {
  Schedule schedule;
  Estimate estimate;
};

/// The same launch at other run-time sizes, and its share of the calls.
struct Case {
  Problem problem;
  double weight = 0;
};

/// The legal schedules, the fastest first; or with `cases`, those that lose least over them. The
/// largest case comes last. If there is no schedule, reports why and what would work. Each goes
/// with orient(problem, schedule).
mlir::FailureOr<std::vector<Candidate>> rankSchedules(const Problem &problem,
                                                      llvm::ArrayRef<alg::DirectiveOp> directives,
                                                      const Options &options,
                                                      llvm::ArrayRef<Case> cases = {});

/// How bad it is to take `time` where `best` would do. One large loss is worse than many small
/// ones.
inline double lossOf(double time, double best) {
  double square = (time / best) * (time / best), fourth = square * square;
  return fourth * fourth * fourth * fourth - 1;
}

/// The layout orders the additions of a `sum` in a tile, so under batch invariance no hint may
/// steer it.
bool ignoresHints(alg::LaunchOp launch, const Options &options);

inline Problem orient(const Problem &problem, const Schedule &schedule) {
  return schedule.swap ? problem.swapped() : problem;
}

} // namespace octile::lowering
