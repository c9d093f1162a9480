#include "lowering/schedule/Registers.h"

#include "lowering/dialects/tile/Tile.h"
#include "lowering/schedule/Converters.h"
#include "lowering/schedule/FindLayout.h"
#include "lowering/target/Gpu.h"

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;

/// What addresses, counters and scales take beside the tile's own registers.
static constexpr int64_t kSpareRegisters = 28;
/// The same for a matmul's consumer, whose scales are counted apart.
static constexpr int64_t kLoopRegisters = 16;
/// What a worker keeps of its run in stream-K, and to collect deposits.
static constexpr int64_t kStreamRegistersOnAda = 16;
/// A thread's registers come in multiples of this.
static constexpr int64_t kRegisterUnit = 8;

static int64_t pointsOfThread(const Schedule &schedule) {
  return schedule.rows * schedule.columns / (schedule.computeWarps() * gpu::kLanes);
}

static int64_t neededToStream(const Problem &problem, const Schedule &schedule) {
  int64_t points = pointsOfThread(schedule) * problem.heldRows(schedule.rows) / schedule.rows;
  auto values = static_cast<int64_t>(static_cast<double>(points) * (problem.registers + 0.25));
  // Each vector that the end of a row may cut takes one more.
  const Axis &columns = problem.axes[kColumns];
  int64_t edges = columns.fixed ? 0 : points / std::max<int64_t>(columns.vector, 4);
  // A pairwise reduction holds each row's key and sum, and each column's step. ptxas may spill
  // a thread that has over 128 pairs.
  if (problem.isPairwise) {
    int64_t rows = vectorsOf(problem, schedule)[kRows];
    edges = 3 * rows + points / rows + std::max<int64_t>(points - 128, 0);
  }
  int64_t needed = values + edges + kSpareRegisters + kRegisterUnit;
  // For sm_89, ptxas spills a thread that holds very many values sooner. That should steer the
  // choice, but not rule out a kernel's only tile.
  if (schedule.target == &kAda)
    return std::max(needed, std::min(needed + values - 128, gpu::kMaxRegisters + 1));
  return needed;
}

/// What the scales of one k-block take.
static int64_t neededForScales(const Problem &problem, const Schedule &schedule) {
  int64_t most = 0;
  for (auto [scale, grains] : problem.scales) {
    int64_t grain = std::gcd(grains[1 + kColumns], schedule.columns);
    // A thread has a quarter of the columns, and holds half of their scales if it loads them late.
    int64_t byColumn = schedule.chunk / (schedule.chunk <= kMostEarlyColumns ? 4 : 8);
    // A thread has two rows, so a block of columns takes its scale and a product for each row.
    int64_t byBlock = 3 * llvm::divideCeilSigned(schedule.chunk, grain);
    most = std::max(most, grain < gpu::kMmaColumnStep ? byColumn : byBlock);
  }
  return schedule.promotesWithinStep() ? most * gpu::kStep / schedule.promote : most;
}

/// What the operands take on a target that multiplies from registers. A warp keeps its rows of a
/// whole k-block, and keeps a chunk's columns for as long as another product wants them.
static int64_t neededForOperands(const Problem &problem, const Schedule &schedule) {
  auto distinct = [&](unsigned axis) {
    // All the loads along an axis of computed operands are taken to make one.
    return problem.computed[axis].empty() ? std::ssize(problem.operands[axis]) : 1;
  };
  int64_t slabs = schedule.rows / schedule.mapExtent(kRows);
  bool sharesColumns = slabs > 1 || distinct(kColumns) < std::ssize(problem.contracts);
  int64_t lines = slabs * distinct(kRows) * gpu::kWarpRows +
                  (sharesColumns ? distinct(kColumns) * schedule.chunk : 2 * gpu::kMmaColumnStep);
  // A k-block of one row or column of FP8 is a word in each lane.
  return std::lround(static_cast<double>(lines) * problem.elementBytes);
}

/// What the K loop holds: the FP32 sums, the products in flight, and their scales.
static int64_t neededToMultiply(const Problem &problem, const Schedule &schedule) {
  int64_t spread = schedule.rows / schedule.mapExtent(kRows) * schedule.spread / 2;
  int64_t sums = std::ssize(problem.contracts) * (pointsOfThread(schedule) + spread);
  int64_t partial = schedule.target->hasWgmma ? schedule.chunk + schedule.spread
                                              : std::min(schedule.chunk, kWarpColumns);
  int64_t products = schedule.promote > gpu::kStep || schedule.promote == Schedule::kNever
                         ? sums
                         : schedule.partials * partial / 2;
  int64_t promoted = schedule.promote == Schedule::kNever ? 0 : sums;
  // A second panel has descriptors of its own, and twice the WGMMAs leave ptxas less room.
  int64_t descriptors = problem.elementBytes > 1 ? kLoopRegisters : 0;
  int64_t operands = schedule.target->hasWgmma ? descriptors : neededForOperands(problem, schedule);
  int64_t others = promoted + operands + schedule.partials * neededForScales(problem, schedule);
  if (schedule.stream && schedule.target == &kAda)
    others += kStreamRegistersOnAda;
  // ptxas keeps WGMMA's accumulators out of the lowest registers.
  int64_t inLoop = products + std::max(others + kLoopRegisters, kSpareRegisters);
  // Short sums come after the loop, and take the registers of its partials.
  int64_t shortSums = std::ssize(problem.shortSums) * pointsOfThread(schedule);
  return shortSums == 0 ? inLoop : std::max(inLoop, sums + shortSums + kSpareRegisters);
}

int64_t registersNeeded(const Problem &problem, const Schedule &schedule) {
  return problem.isMatmul() ? neededToMultiply(problem, schedule)
                            : neededToStream(problem, schedule);
}

/// The warpgroups of a matmul that are not consumers.
static int64_t producerGroups(const Schedule &schedule) { return schedule.fuse ? 2 : 1; }

int64_t equalShare(const Schedule &schedule) {
  int64_t warps = schedule.computeWarps() +
                  (schedule.consumers == 0 ? 0 : producerGroups(schedule) * gpu::kGroupWarps);
  // Each of an SM's four schedulers has a quarter of its registers.
  int64_t resident = static_cast<int64_t>(llvm::alignTo(warps * schedule.occupancy, 4));
  int64_t share = gpu::kRegistersPerSm / (resident * gpu::kLanes);
  return std::min(share / kRegisterUnit * kRegisterUnit, gpu::kMaxRegisters);
}

static int64_t producerShare(const Schedule &schedule) {
  if (schedule.fuse)
    return kConverterRegisters;
  return schedule.consumers * schedule.occupancy > 2 ? 32 : 40;
}

int64_t registersAvailable(const Schedule &schedule) {
  int64_t share = equalShare(schedule);
  if (schedule.consumers == 0 || !schedule.target->movesRegisters || share == gpu::kMaxRegisters ||
      share <= producerShare(schedule))
    return share;
  // ptxas must fit any one wgmma into the registers that the kernel starts with.
  if (schedule.chunk / 2 + kSpareRegisters > share)
    return share;
  int64_t freed = producerGroups(schedule) * (share - producerShare(schedule));
  return std::min(share + freed / schedule.consumers, gpu::kMaxRegisters) / kRegisterUnit *
         kRegisterUnit;
}

void shareRegisters(const Problem &problem, Schedule &schedule) {
  // Moving registers takes time at the start, so it is done only where they may be missed.
  bool tight = 2 * registersNeeded(problem, schedule) > equalShare(schedule) + kSpareRegisters;
  bool moves = tight && registersAvailable(schedule) > equalShare(schedule);
  schedule.consumerRegisters = moves ? registersAvailable(schedule) : 0;
  schedule.producerRegisters = moves ? producerShare(schedule) : 0;
}

} // namespace octile::lowering
