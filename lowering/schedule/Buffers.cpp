#include "lowering/schedule/Buffers.h"

#include "lowering/dialects/pipe/Pipe.h"
#include "lowering/target/Hopper.h"

using namespace mlir;

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;

int64_t startAlignment(const Problem &problem, const Schedule &schedule, unsigned axis) {
  const Axis &along = problem.axes[axis];
  if (along.within != 0)
    return schedule.extent(axis) * schedule.clusterAlong(axis);
  // Four f32 scales are the 16 bytes on which a TMA box must start.
  return std::lcm(along.block, problem.isMatmul() ? 4 : along.vector);
}

/// The entries of a scale along each axis, and their grains.
static std::pair<ScaleGrains, ScaleGrains>
scalesShape(const Problem &problem, const Schedule &schedule, ScaleGrains grains) {
  ScaleGrains shape;
  grains[0] = std::gcd(grains[0], hopper::kStep);
  shape[0] = hopper::kStep / grains[0];
  for (unsigned axis : {kRows, kColumns}) {
    int64_t extent = schedule.extent(axis);
    int64_t &grain = grains[1 + axis];
    if (grain != 0 && problem.axes[axis].cutStart)
      grain = std::gcd(grain, startAlignment(problem, schedule, axis));
    grain = std::gcd(grain, extent);
    if (grain != extent)
      grain &= -grain; // A power of two divides the digits of an accumulator's layout.
    shape[1 + axis] = extent / grain;
  }
  return {shape, grains};
}

tile::ScalesType scalesType(const Problem &problem, const Schedule &schedule, ScaleGrains grains) {
  auto [shape, entryGrains] = scalesShape(problem, schedule, grains);
  return tile::ScalesType::get(problem.launch->getContext(), shape, entryGrains);
}

int64_t stageBytes(const Problem &problem, const Schedule &schedule) {
  int64_t bytes = 2 * hopper::kBarrierBytes;
  for (unsigned axis : {kRows, kColumns})
    bytes += std::ssize(problem.operands[axis]) * schedule.extent(axis) * hopper::kStep;
  for (auto [scale, grains] : problem.scales) {
    int64_t entries = llvm::product_of(scalesShape(problem, schedule, grains).first);
    bytes += static_cast<int64_t>(llvm::alignTo(entries * 4, hopper::kTmaSharedAlignment)) *
             pipe::kScaleCopies * (schedule.spread != 0 && grains[2] != 0 ? 2 : 1);
  }
  bytes += std::ssize(problem.operands[kColumns]) * schedule.spread * hopper::kStep;
  return bytes;
}

int64_t sharedBytes(const Problem &problem, const Schedule &schedule) {
  int64_t warps = schedule.computeWarps();
  int64_t bytes = schedule.stages * stageBytes(problem, schedule);
  if (problem.axes[kRows].block > hopper::kWarpRows)
    bytes += warps * schedule.chunk * 4; // Partial results of reductions across warps.
  if (schedule.split > 1) {
    int64_t owners = problem.axes[kRows].block > hopper::kWarpRows ? 1 : schedule.split;
    int64_t warpBytes =
        std::ssize(problem.contracts) * schedule.rows * schedule.columns * 4 / warps;
    bytes += llvm::divideCeilSigned(warps, owners) * (schedule.split - 1) * warpBytes +
             warps * hopper::kBarrierBytes;
  }
  return bytes;
}

} // namespace octile::lowering
