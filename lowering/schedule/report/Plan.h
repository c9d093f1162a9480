// What each launch of a kernel computes and costs, at the typical sizes.

#pragma once

#include "lowering/schedule/search/Search.h"

namespace octile::lowering {

struct PlannedLaunch {
  /// With its rows and columns swapped if the candidate's schedule swaps them.
  Problem problem;
  Candidate candidate;
  /// Whether the user's directives apply to this launch.
  bool isScheduled;
  /// Whether it shares the grid of the launch before it.
  bool isJoined = false;
};

double typicalBytes(alg::TensorOp tensor);
/// The bytes of all the inputs and outputs.
double argumentBytes(alg::KernelOp kernel);

double totalMicroseconds(llvm::ArrayRef<PlannedLaunch> plan);

/// What no plan can beat: the matmuls at the tensor cores' rate, the comparisons of short counts,
/// and each argument moved once.
double roofline(alg::KernelOp kernel, llvm::ArrayRef<PlannedLaunch> plan, const Options &options);

/// Keeps the plan on the kernel, where it outlives the launches.
void recordPlan(alg::KernelOp kernel, llvm::ArrayRef<PlannedLaunch> plan, const Options &options);

/// Those records, which docs/cli.md describes: the kernel's totals, and `steps` for its launches.
mlir::DictionaryAttr recordedPlan(alg::KernelOp kernel);

} // namespace octile::lowering
