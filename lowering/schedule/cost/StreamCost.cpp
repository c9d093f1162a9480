// The time of a launch without a matmul: that of its bytes, or of its instructions where a
// reduction compares pairs.

#include "lowering/schedule/FindLayout.h"
#include "lowering/schedule/Registers.h"
#include "lowering/schedule/cost/CostModel.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

#include <cmath>

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;

namespace {

constexpr double kCyclesPerMicrosecond = 1750;
/// The comparisons, selects and whole-number additions that an SM does in a cycle.
constexpr double kIntegerLanes = 64;
/// The instructions of any kind that an SM issues in a cycle, for one thread each.
constexpr double kLanesOfSm = 128;
/// The cycles between two instructions of one warp, most of which wait for the one before.
constexpr double kWarpCycles = 3;
/// The cycles of a load that hits in L2.
constexpr double kLoadCycles = 300;
/// The instructions that find a thread's tile, and those of one step of a reduction across threads.
constexpr double kSetUp = 40, kExchange = 2;

double timeOfBytes(const Problem &problem, const Schedule &schedule, const Options &options,
                   const Estimate &estimate, double coverage) {
  double penalty = 1;
  for (unsigned axis : {kRows, kColumns})
    if (const Axis &along = problem.axes[axis];
        along.swept && along.fixed.value_or(INT64_MAX) > schedule.extent(axis))
      penalty += 0.3; // It is read more than once.

  // Memory is fastest with many loads in flight in each thread, small CTAs, and long pieces of
  // rows.
  double perThread =
      real(problem.heldRows(schedule.rows) * schedule.columns) / real(schedule.warps * gpu::kLanes);
  penalty += 0.04 * std::abs(std::log2(perThread * std::max(2.0, problem.bytesRead) / 64)) +
             0.02 * std::abs(std::log2(real(schedule.warps) / 4)) +
             0.01 * std::abs(std::log2(real(schedule.columns) / 512));
  // A CTA loads and then computes, so it takes several to keep the memory busy.
  penalty += 0.6 / real(schedule.occupancy * schedule.occupancy);
  // Pieces of rows, or of a transposed tensor's columns, that are shorter than a cache line.
  if (schedule.columns < 64)
    penalty += 0.2;
  else if (real(schedule.columns) * problem.bytesRead < 128)
    penalty += 0.05;
  if (problem.axes[kRows].vector > 1)
    penalty += 0.08 * std::max(0.0, std::log2(128 / real(schedule.rows)));
  double idle = std::max(1.0, 2 * real(options.smCount) / estimate.tiles);
  return std::max(estimate.memoryBound, estimate.arithmeticBound) * penalty *
         std::sqrt(idle * coverage);
}

double timeOfPairs(const Problem &problem, const Schedule &schedule, const Options &options,
                   const Estimate &estimate) {
  tile::LayoutAttr layout = findLayout(problem, schedule);
  const Axis &along = problem.axes[kColumns];
  double rows = real(layout.getSpread(kRows, tile::Owner::Register));
  double columns = real(layout.getSpread(kColumns, tile::Owner::Register));
  double steps = along.swept ? std::ceil(tilesAlong(along, schedule.columns) * problem.visited) : 1;
  int64_t block = along.swept ? 0 : along.block;
  double results = along.swept ? 1
                               : std::ceil(real(schedule.columns) / real(along.block) /
                                           real(layout.getSpread(kColumns, tile::Owner::Warp)));
  double exchanges = std::log2(real(layout.getSpread(kColumns, tile::Owner::Lane, block))) +
                     real(layout.getSpread(kColumns, tile::Owner::Warp, block) - 1);

  const Work &work = problem.work;
  double instructions = kSetUp + steps * columns * (work.perPoint * rows + work.perColumn) +
                        rows * (work.perRow + results * exchanges * kExchange);
  double threads =
      std::ceil(estimate.tiles / real(options.smCount)) * real(schedule.warps * gpu::kLanes);
  // An SM's warps hide some of each other's waits.
  double busy = threads * instructions / kIntegerLanes;
  double waiting =
      std::max(1.0, estimate.waves) * (instructions * kWarpCycles + steps * kLoadCycles);
  // std::hypot would tie the library to glibc 2.35.
  return std::max(std::sqrt(busy * busy + waiting * waiting) / kCyclesPerMicrosecond,
                  estimate.memoryBound);
}

} // namespace

Estimate estimateStream(const Problem &problem, const Schedule &schedule, const Options &options) {
  Estimate result;
  double points = real(problem.typicalGroups);
  double covered = points;
  result.tiles = points;
  for (unsigned axis : {kRows, kColumns}) {
    const Axis &along = problem.axes[axis];
    double tiles = tilesAlong(along, schedule.extent(axis));
    points *= real(along.typical);
    covered *= tiles * real(schedule.extent(axis));
    result.tiles *= along.swept ? 1 : tiles;
  }
  double bytes = std::max(problem.isPairwise ? 0.0 : 1.0, problem.bytesRead + problem.bytesWritten);
  result.memoryBound = points * problem.visited * bytes / (real(options.bandwidth) * 1e3);
  result.waves = result.tiles / real(options.smCount * schedule.occupancy);
  result.arithmeticBound = points * problem.visited * problem.work.perPoint /
                           (real(options.smCount) * kCyclesPerMicrosecond *
                            (problem.isPairwise ? kIntegerLanes : kLanesOfSm));

  double time = problem.isPairwise
                    ? timeOfPairs(problem, schedule, options, result)
                    : timeOfBytes(problem, schedule, options, result, covered / points);
  if (registersNeeded(problem, schedule) > registersAvailable(schedule))
    time *= 4 * real(registersNeeded(problem, schedule)) / real(registersAvailable(schedule));
  result.time = kStreamLatency + time;
  return result;
}

} // namespace octile::lowering
