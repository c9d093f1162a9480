#include "lowering/schedule/cost/CostModel.h"

#include "lowering/dialects/tile/Tile.h"
#include "lowering/schedule/Registers.h"
#include "lowering/target/Hopper.h"

#include <cmath>

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;

double tilesAlong(const Axis &axis, int64_t extent) {
  if (!axis.cutEnd)
    return std::ceil(real(axis.typical) / real(extent));
  double total = 0;
  constexpr std::array kSpread = {0.74, 0.83, 0.91, 0.99, 1.08, 1.17, 1.26};
  for (double factor : kSpread)
    total += std::ceil(factor * real(axis.typical) / real(extent));
  return total / kSpread.size();
}

namespace {

Estimate estimateStream(const Problem &problem, const Schedule &schedule, const Options &options) {
  Estimate result;
  double points = real(problem.typicalGroups);
  double covered = points;
  double penalty = 1;
  result.tiles = points;
  for (unsigned axis : {kRows, kColumns}) {
    const Axis &along = problem.axes[axis];
    double tiles = tilesAlong(along, schedule.extent(axis));
    points *= real(along.typical);
    covered *= tiles * real(schedule.extent(axis));
    result.tiles *= along.swept ? 1 : tiles;
    if (along.swept && along.fixed.value_or(INT64_MAX) > schedule.extent(axis))
      penalty += 0.3; // It is read more than once.
  }
  result.memoryBound = points * problem.visited *
                       std::max(1.0, problem.bytesRead + problem.bytesWritten) /
                       (real(options.bandwidth) * 1e3);
  result.waves = result.tiles / real(options.smCount * schedule.occupancy);

  // Memory is fastest with many loads in flight in each thread, small CTAs, and long pieces of
  // rows.
  double perThread = real(schedule.rows * schedule.columns) / real(schedule.warps * hopper::kLanes);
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
  if (registersNeeded(problem, schedule) > registersAvailable(schedule))
    penalty *= 4 * real(registersNeeded(problem, schedule)) / real(registersAvailable(schedule));
  double idle = std::max(1.0, 2 * real(options.smCount) / result.tiles);
  result.time = 2 + result.memoryBound * penalty * std::sqrt(idle * covered / points);
  return result;
}

} // namespace

Estimate estimate(const Problem &problem, const Schedule &schedule, const Options &options) {
  static constexpr MatmulConstants kConstants;
  return problem.isMatmul() ? estimateMatmul(problem, schedule, options, kConstants)
                            : estimateStream(problem, schedule, options);
}

} // namespace octile::lowering
