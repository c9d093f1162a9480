// How much arithmetic a launch without a matmul has. A count of routed tokens, or a rank, reads a
// few kilobytes and compares millions of pairs, so its bytes say nothing about its time.

#pragma once

#include "lowering/analysis/Variation.h"

namespace octile::lowering {

/// The rows of a pairwise reduction that one thread holds, at most.
constexpr int64_t kSharedRows = 8;

/// The points that some indices typically have. Those that share a block count as one, but no more
/// than `shared` of them along each index.
double typicalPoints(const Grains &grains, int64_t shared = INT64_MAX);

/// Whether a reduction pairs each value of the index `row` with each of its steps, but loads
/// nothing that changes with both.
bool isPairwise(alg::ReduceOp reduce, mlir::Value row);
/// Whether it does for any index.
bool isPairwise(alg::ReduceOp reduce);

/// Instructions, by what they change with. A thread runs each once for all its points that agree.
struct Work {
  double perRow = 0;
  double perColumn = 0;
  double perPoint = 0;
};

/// The work of a launch whose tiles have these axes. Either may be null.
Work measureWork(alg::LaunchOp launch, mlir::Value rows, mlir::Value columns);

} // namespace octile::lowering
