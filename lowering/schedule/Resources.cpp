#include "lowering/schedule/Resources.h"

#include "lowering/Target.h"
#include "lowering/pipe/Pipe.h"

using namespace mlir;

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;

/// The registers that addresses, counters and scales take beside the tile's own.
static constexpr int64_t kSpareRegisters = 28;
/// The same for a matmul's consumer, whose scales are counted apart.
static constexpr int64_t kLoopRegisters = 16;
static constexpr int64_t kRegisterUnit = 8;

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

int64_t registersNeeded(const Problem &problem, const Schedule &schedule) {
  int64_t points = schedule.rows * schedule.columns / (schedule.computeWarps() * hopper::kLanes);
  if (!problem.isMatmul()) {
    // Each vector that the end of a row may cut takes one more.
    const Axis &columns = problem.axes[kColumns];
    return kSpareRegisters + 8 +
           (columns.fixed ? 0 : points / std::max<int64_t>(columns.vector, 4)) +
           static_cast<int64_t>(static_cast<double>(points) * (problem.registers + 0.25));
  }
  points += schedule.rows / schedule.mapExtent(kRows) * schedule.spread / 2;
  int64_t accumulators = std::ssize(problem.contracts) * points;
  int64_t partials = schedule.partials * (schedule.chunk + schedule.spread) / 2;
  if (schedule.promote == Schedule::kNever)
    partials = kLoopRegisters; // No dead partial makes room for the epilogue.
  else if (schedule.promote > hopper::kStep)
    partials = accumulators;
  // A swapped epilogue that reads keeps an address for each of many loads.
  int64_t scattered = schedule.swap && problem.bytesRead > 0 ? schedule.chunk / 4 : 0;
  // A thread has two rows, so each entry of a scale gives two products with a row's.
  // Without any, the epilogue applies them and needs the room.
  int64_t scales = problem.scales.empty() ? 12 : 0;
  for (auto [scale, grains] : problem.scales) {
    int64_t grain = std::gcd(grains[2], schedule.columns);
    scales = std::max(scales, grain < hopper::kMmaColumnStep
                                  ? (schedule.chunk <= kMostEarlyColumns ? schedule.chunk / 4
                                                                         : schedule.chunk / 8)
                                  : 3 * llvm::divideCeilSigned(schedule.chunk, grain));
  }
  // With several promotions in a step, ptxas loads their scales ahead.
  if (schedule.promote != Schedule::kNever && schedule.promote < hopper::kStep)
    scales *= hopper::kStep / schedule.promote;
  int64_t others = scales * schedule.partials + kLoopRegisters +
                   (schedule.split > 1 ? schedule.chunk / 4 : 0) + scattered;
  // ptxas gives the tensor cores none of the lowest registers, which matters if they hold the sums.
  if (schedule.promote == Schedule::kNever)
    others = std::max(others, kSpareRegisters);
  return accumulators + partials + others;
}

/// The registers of each thread at the start of the kernel.
static int64_t equalShare(const Schedule &schedule) {
  int64_t warps = schedule.computeWarps() + (schedule.consumers == 0 ? 0 : hopper::kGroupWarps);
  // Each of an SM's four schedulers has a quarter of its registers.
  int64_t resident = static_cast<int64_t>(llvm::alignTo(warps * schedule.occupancy, 4));
  int64_t share = hopper::kRegistersPerSm / (resident * hopper::kLanes);
  return std::min(share / kRegisterUnit * kRegisterUnit, hopper::kMaxRegisters);
}

static int64_t producerShare(const Schedule &schedule) {
  return schedule.consumers * schedule.occupancy > 2 ? 32 : 40;
}

int64_t registersAvailable(const Schedule &schedule) {
  int64_t share = equalShare(schedule);
  if (schedule.consumers == 0 || share == hopper::kMaxRegisters || share <= producerShare(schedule))
    return share;
  // ptxas must fit any one wgmma into the registers that the kernel starts with.
  if (schedule.chunk / 2 + kSpareRegisters > share)
    return share;
  int64_t grown = share + (share - producerShare(schedule)) / schedule.consumers;
  return grown / kRegisterUnit * kRegisterUnit;
}

void deriveResources(const Problem &problem, Schedule &schedule) {
  if (!problem.isMatmul())
    return;
  schedule.longAxis = problem.longAxis();
  int64_t left = hopper::sharedLimit(schedule.occupancy) - sharedBytes(problem, schedule);
  schedule.stagingBytes =
      schedule.staged ? std::max<int64_t>(0, left) / schedule.computeWarps() : 0;
  // Moving registers takes time at the start, so it is done only where they may be missed.
  bool tight = 2 * registersNeeded(problem, schedule) > equalShare(schedule) + kSpareRegisters;
  bool moves = tight && registersAvailable(schedule) > equalShare(schedule);
  schedule.consumerRegisters = moves ? registersAvailable(schedule) : 0;
  schedule.producerRegisters = moves ? producerShare(schedule) : 0;
}

} // namespace octile::lowering
