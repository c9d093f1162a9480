#include "lowering/schedule/CostModel.h"

#include "lowering/Target.h"
#include "lowering/schedule/Resources.h"

#include <cmath>

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;

namespace {

// Rates of one SM of an H100, in its cycles.
constexpr double kCyclesPerMicrosecond = 1500;
constexpr double kMultipliesPerCycle = 4096;
constexpr double kSharedBytesPerCycle = 128;
constexpr double kFillBytesPerCycle = 52;
constexpr double kL2BytesPerCycle = 38;
constexpr double kMmaLatency = 110;
constexpr double kLoadLatency = 1100;

double real(int64_t value) { return static_cast<double>(value); }

/// The maximum of two times that overlap imperfectly.
double softMax(double first, double second, double sharpness = 6) {
  return std::pow(std::pow(first, sharpness) + std::pow(second, sharpness), 1 / sharpness);
}

/// The tiles along an axis. Ranges that the device decides are taken to vary by 30%.
double tilesAlong(const Axis &axis, int64_t extent) {
  if (!axis.cutEnd)
    return std::ceil(real(axis.typical) / real(extent));
  double total = 0;
  constexpr std::array kSpread = {0.74, 0.83, 0.91, 0.99, 1.08, 1.17, 1.26};
  for (double factor : kSpread)
    total += std::ceil(factor * real(axis.typical) / real(extent));
  return total / kSpread.size();
}

/// Clusters must fit inside a GPC, and those have 16 or 18 SMs.
double usableSms(const Options &options, int64_t cluster) {
  constexpr std::array kShare = {1.0, 1.0, 0.887, 0.91, 0.84, 0.78, 0.80, 0.91};
  return real(options.smCount) * kShare[cluster - 1];
}

/// The cycles that one SM spends on one step of a tile, if memory keeps up.
double stepCycles(const Problem &problem, const Schedule &schedule) {
  double width = real(schedule.chunk);
  double fragments = real(std::ssize(problem.contracts) * schedule.rows * schedule.columns /
                          (schedule.mapExtent(kRows) * schedule.chunk));
  double mma = std::max(hopper::kMmaRows * width * hopper::kStep / kMultipliesPerCycle,
                        (hopper::kMmaRows + width) * hopper::kStep / kSharedBytesPerCycle);
  double promotions =
      schedule.promote == Schedule::kNever ? 0 : hopper::kStep / real(schedule.promote);

  // Scales that change from column to column cost loads and multiplications of their own.
  double extra = 0;
  bool byRow = llvm::any_of(problem.scales, [](const auto &scale) { return scale.second[1] == 1; });
  for (auto [scale, grains] : problem.scales) {
    int64_t grain = std::gcd(grains[2], schedule.columns);
    extra += grain < hopper::kMmaColumnStep ? width * (byRow ? 1 : 0.4) : 2.5 * width / real(grain);
  }
  extra /= real(std::ssize(problem.contracts));
  double promotion = promotions * (width / 2 + extra);
  double latency = kMmaLatency * std::max(1.0, promotions);
  double chain = schedule.partials > 1 ? std::max(mma, promotion + latency / 2) + latency / 4
                                       : mma + latency + promotion;
  double busy = real(schedule.consumers) * (mma + promotions * extra * 0.8 + 4);
  return fragments * softMax(busy, chain, 10);
}

Estimate estimateMatmul(const Problem &problem, const Schedule &schedule, const Options &options) {
  Estimate result;
  double groups = real(problem.typicalGroups);
  double depth = real(problem.sum.typical);
  double points = groups * real(problem.axes[kRows].typical * problem.axes[kColumns].typical);
  double bytes = points * (problem.bytesRead + problem.bytesWritten);
  double fillBytes = 0;
  double l2Bytes = 0;
  result.tiles = groups;
  for (unsigned axis : {kRows, kColumns}) {
    const Axis &along = problem.axes[axis];
    int64_t cluster = schedule.clusterAlong(axis);
    result.tiles *= tilesAlong(along, schedule.extent(axis) * cluster) * real(cluster);
    double operands = real(std::ssize(problem.operands[axis]));
    bytes += operands * groups * real(along.typical) * depth;
    double stage = operands * real(schedule.extent(axis) * hopper::kStep);
    fillBytes += stage;
    l2Bytes += stage / real(schedule.clusterAlong(1 - axis));
  }
  double sms = real(options.smCount);
  result.memoryBound = bytes / (real(options.bandwidth) * 1e3);
  result.arithmeticBound = real(std::ssize(problem.contracts)) * points * depth /
                           (kMultipliesPerCycle * kCyclesPerMicrosecond * sms);

  double ctas = result.tiles * real(schedule.split);
  double usable = usableSms(options, schedule.clusterSize());
  result.waves = ctas / usable;
  double rounds =
      problem.hasRaggedGroups() ? std::max(1.0, result.waves + 0.5) : std::ceil(result.waves);
  double active = std::min(ctas / rounds, usable);
  double sharing = std::min(rounds, real(schedule.occupancy));

  double supply =
      softMax(fillBytes / kFillBytesPerCycle, l2Bytes * active / sms / kL2BytesPerCycle);
  double step = softMax(softMax(stepCycles(problem, schedule), supply),
                        kLoadLatency / (real(schedule.stages - 1) * sharing));
  double steps = std::ceil(std::ceil(depth / hopper::kStep) / real(schedule.split));
  double tileBytes = real(schedule.rows * schedule.columns) * (problem.bytesWritten + 2);
  double epilogue = 200 + tileBytes / (schedule.staged ? 100 : 30);
  if (schedule.split > 1)
    epilogue +=
        600 + real(schedule.rows * schedule.columns * std::min<int64_t>(schedule.split, 4)) / 24;
  double onChip = rounds * (steps * step + epilogue) / kCyclesPerMicrosecond;

  // A second CTA's room lets the next kernel start under this one.
  double start = schedule.occupancy > 1 && rounds <= 1 ? 1.2 : 2;
  result.time = start + softMax(onChip, result.memoryBound, 4);
  return result;
}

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
  result.memoryBound = points * std::max(1.0, problem.bytesRead + problem.bytesWritten) /
                       (real(options.bandwidth) * 1e3);
  result.waves = result.tiles / real(options.smCount * schedule.occupancy);

  // Enough loads in flight in each thread, in small CTAs, along long pieces of rows.
  double perThread = real(schedule.rows * schedule.columns) / real(schedule.warps * hopper::kLanes);
  penalty += 0.04 * std::abs(std::log2(perThread * std::max(2.0, problem.bytesRead) / 64)) +
             0.02 * std::abs(std::log2(real(schedule.warps) / 4)) +
             0.01 * std::abs(std::log2(real(schedule.columns) / 512));
  // A CTA loads and then computes, so it takes several to keep the memory busy.
  penalty += 0.6 / real(schedule.occupancy * schedule.occupancy);
  // Pieces of rows, or of a transposed tensor's columns, that are shorter than a cache line.
  if (real(schedule.columns) * problem.bytesRead < 128)
    penalty += 0.2;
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
  return problem.isMatmul() ? estimateMatmul(problem, schedule, options)
                            : estimateStream(problem, schedule, options);
}

} // namespace octile::lowering
