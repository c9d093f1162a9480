// Predicts how long a matmul takes.
//
// Three things can bound it: the work of one SM, the memory's bandwidth, and the power that the
// chip may draw. The first is the time of the slowest unit that a k-block passes through, times the
// k-blocks and the waves. The constants are fitted to timings of some 2,700 schedules on an H200,
// and those that depend on the bandwidth to some 900 on an H100.

#include "lowering/dialects/tile/Tile.h"
#include "lowering/schedule/cost/CostModel.h"
#include "lowering/target/Hopper.h"

#include <cmath>

namespace octile::lowering {

using hopper::kMmaRows;
using hopper::kStep;
using tile::kColumns;
using tile::kRows;

namespace {

/// The H200's bandwidth, in gigabytes a second. An H100 has less, and fewer slices of L2 cache.
constexpr double kFittedBandwidth = 4400;

// Latencies in an SM's cycles, and its throughputs in bytes or points for each cycle.
constexpr double kCyclesPerMicrosecond = 1630;
constexpr double kMmaLatency = 81.1;
constexpr double kStepOverhead = 45.5;
constexpr double kDrain = 41.2;
constexpr double kScaleEntry = 24.2;
constexpr double kTmaIssue = 49.3;
constexpr double kLoadLatency = 1180;
constexpr double kEpilogueOverhead = 195;
constexpr double kCombineOverhead = 331;
constexpr double kStreamOverhead = 4440;
constexpr double kCombinedColumn = 10;
constexpr double kStreamedPoint = 0.178;
constexpr double kFillBytes = 100;
constexpr double kL2Bytes = 134;
constexpr double kStagedBytes = 59.4;
constexpr double kDirectBytes = 25.9;
constexpr double kCombinedPoints = 32.3;

// Cycles for each column of a product: to load a scale for it, to wait for that, and to multiply by
// a second one.
constexpr double kColumnLoad = 0.852;
constexpr double kColumnDelay = 1.58;
constexpr double kSecondMultiply = 0.87;

// The shares of a cost that are left when something else runs beside it.
constexpr double kFillShare = 0.429;
constexpr double kOverlappedShare = 0.848;
constexpr double kCrowdedShare = 0.789;
constexpr double kBandwidthShare = 0.902;

/// The share of the last epilogue that counts, since the next kernel starts while its stores
/// finish.
constexpr double kTailShare = 0.35;

// What is lost, as a share, when CTAs wait for each other in a cluster or share an SM.
constexpr double kClusterLoss = 0.01;
constexpr double kSharingLoss = 0.0738;
/// Shares of the whole time that are lost when a consumer has several slabs of 64 rows, when two
/// consumers with one partial each must take turns, and under stream-K.
constexpr double kTallLoss = 0.08;
constexpr double kTurnLoss = 0.028;
constexpr double kStreamLoss = 0.012;
/// It takes three consumers to hide a promotion that multiplies twice.
constexpr double kExposedLoss = 0.12;
/// Three consumers leave room for few stages, so they lose more than two do without multicast.
constexpr double kUnsharedLoss = 0.03;
/// In a cluster that shares an expert's rows, the tiles that share its weights run further apart in
/// time, and so hit in L2 less often.
constexpr double kSharedRowsLoss = 0.015;
/// No multicast keeps the tiles that share an expert's weights in lockstep. Where memory is slower
/// than the H200's, they drift apart and read the weights again. Small tiles then lose this share
/// of the shortfall in bandwidth.
constexpr double kDriftLoss = 0.17;
/// If an SM has room for two CTAs, both may land on it while another SM stays empty.
constexpr double kDoublingUp = 0.501;
// The bandwidth and the latency that are lost when several CTAs read each byte of the larger
// operand.
constexpr double kRepeatLoss = 0.293;
constexpr double kRepeatDelay = 0.22;
/// The tiles of one group follow each other closely, and so lose less.
constexpr double kGroupRepeatLoss = 0.1;
/// The bandwidth that is lost for each share of the SMs that is idle. It takes them all to keep a
/// fast memory busy.
constexpr double kIdleLoss = 0.15;
/// The waves that groups of uneven sizes add.
constexpr double kRaggedWave = 0.398;

// How well the units of an SM overlap, and the three bounds.
constexpr double kStepSharpness = 4.42;
constexpr double kBoundSharpness = 3.33;

// Microseconds from one kernel's last store to the next one's first data.
constexpr double kStart = 1.78;
constexpr double kSavedByRoom = 0.314;
constexpr double kSavedByPrefetch = 0.32;
constexpr double kClusterStart = 0.243;

// Energy, as the microseconds in which one SM may draw it.
constexpr double kMultiplyEnergy = 4.53e-08;
constexpr double kSecondMultiplyEnergy = 0.209;
constexpr double kSharedCycleEnergy = 0.000193;
constexpr double kL2ByteEnergy = 2.27e-06;
constexpr double kMemoryByteEnergy = 1.77e-06;

/// The longest of some times that overlap imperfectly.
double softMax(double sharpness, std::initializer_list<double> times) {
  double sum = 0;
  for (double time : times)
    sum += std::pow(time, sharpness);
  return std::pow(sum, 1 / sharpness);
}

class MatmulCost {
public:
  MatmulCost(const Problem &problem, const Schedule &schedule, const Options &options)
      : problem(problem), schedule(schedule), sms(real(options.smCount)),
        memoryShare(std::min(1.0, real(options.bandwidth) / kFittedBandwidth)),
        width(real(schedule.chunk + schedule.spread)), contracts(real(problem.contracts.size())),
        fragments(contracts * real(schedule.rows * schedule.columns) /
                  real(schedule.mapExtent(kRows) * schedule.chunk)) {
    countTraffic();
    countScales();
    result.memoryBound = bytes / (real(options.bandwidth) * 1e3);
    result.arithmeticBound = multiplies / (hopper::kPeakMultiplies * sms);
  }

  Estimate run() {
    // Clusters must fit inside a GPC, and those have 16 or 18 SMs.
    constexpr std::array kUsable = {1.0, 1.0, 0.887, 0.91, 0.84, 0.78, 0.80, 0.91};
    double usable = sms * kUsable[schedule.clusterSize() - 1];
    double ctas = result.tiles * real(schedule.split);
    double resident = std::min(real(schedule.occupancy), std::ceil(ctas / usable));
    result.waves = ctas / (usable * resident);
    double rounds = std::ceil(result.waves);
    if (schedule.stream)
      rounds = std::max(result.waves, 0.25);
    else if (problem.hasRaggedGroups() && uneven)
      rounds = std::max(result.waves + kRaggedWave, 1.0);

    bool hasRoom = schedule.occupancy > 1 && resident == 1;
    double step =
        stepCycles(resident + (hasRoom ? kDoublingUp : 0),
                   std::min(ctas / rounds, usable * resident)) *
        (1 + (schedule.cluster > 1 ? kClusterLoss : 0) + (resident > 1 ? kSharingLoss : 0));
    double steps = std::ceil(real(problem.sum.typical) / kStep);
    double between = epilogueCycles() * (schedule.overlap ? kOverlappedShare : 1) *
                     (real(schedule.consumers) * resident > 2 ? kCrowdedShare : 1);
    double cycles = rounds * std::ceil(steps / real(schedule.split)) * step +
                    std::max(rounds - 1, 0.0) * (between + combineCycles());
    double energy =
        multiplies * kMultiplyEnergy * (secondMultiply > 0 ? 1 + kSecondMultiplyEnergy : 1) +
        bytes * kMemoryByteEnergy +
        result.tiles * steps * (sharedCycles() * kSharedCycleEnergy + l2Bytes * kL2ByteEnergy);

    // Nothing overlaps the start, or what follows the last load.
    double start = kStart - (hasRoom && ctas < 0.8 * sms ? kSavedByRoom : 0) -
                   (schedule.prefetch > 0 ? kSavedByPrefetch : 0) +
                   (schedule.cluster > 1 ? kClusterStart : 0);
    double end =
        step + combineCycles() + kTailShare * epilogueCycles() +
        (schedule.stream ? kStreamOverhead + kStreamedPoint * contracts * tilePoints() : 0);
    double idle = std::max(0.0, 1 - result.waves / rounds);
    double memory = result.memoryBound / kBandwidthShare * (1 + repeatLoss()) *
                    (1 + kIdleLoss * idle * memoryShare * memoryShare);
    double bound = softMax(kBoundSharpness, {cycles / kCyclesPerMicrosecond, memory, energy / sms});
    result.time = start + end / kCyclesPerMicrosecond + bound * (1 + overallLoss(steps));
    return result;
  }

private:
  void countTraffic() {
    double groups = real(problem.typicalGroups);
    double depth = real(problem.sum.typical);
    double points = groups * real(problem.axes[kRows].typical * problem.axes[kColumns].typical);
    multiplies = contracts * points * depth;
    bytes = points * (problem.bytesRead + problem.bytesWritten);
    result.tiles = groups;
    for (unsigned axis : {kRows, kColumns}) {
      const Axis &along = problem.axes[axis];
      int64_t cluster = schedule.clusterAlong(axis);
      int64_t spread = axis == kColumns ? schedule.spread : 0;
      double tiles = spread != 0
                         ? real(along.typical / schedule.columns)
                         : tilesAlong(along, schedule.extent(axis) * cluster) * real(cluster);
      result.tiles *= tiles;
      uneven |= along.cutEnd && tiles > 1;
      repeats |= axis != problem.longAxis() && tiles > real(cluster);

      double operands = real(problem.operands[axis].size());
      bytes += operands * groups / real(along.sharers) *
               real(along.typical * problem.axes[1 - axis].experts) * depth;
      double stage = operands * real((schedule.extent(axis) + spread) * kStep);
      fillBytes += stage;
      l2Bytes += stage / real(schedule.clusterAlong(1 - axis));
      copies += operands + (spread != 0 ? 1 : 0);
    }
  }

  void countScales() {
    if (schedule.promote != Schedule::kNever)
      promotions = kStep / real(schedule.promote);
    bool byRow = false;
    for (auto [scale, grains] : problem.scales) {
      int64_t grain = std::gcd(grains[2], schedule.columns);
      byRow |= grains[1] == 1;
      byColumn |= grain < hopper::kMmaColumnStep;
      copies += grains[1] == 1 || grains[2] == 1 ? 1 : 0;
      if (grain >= hopper::kMmaColumnStep)
        entries = std::max({entries, 1.0, real(schedule.chunk) / real(grain)});
    }
    if (byColumn)
      entries = 0;
    if (byRow && byColumn)
      secondMultiply = kSecondMultiply * width * promotions;
  }

  double repeatLoss() const {
    if (!repeats)
      return 0;
    return problem.hasRaggedGroups() ? kGroupRepeatLoss : kRepeatLoss;
  }

  /// What the three bounds leave out, as a share of the whole time.
  double overallLoss(double steps) const {
    bool takeTurns = schedule.consumers == 2 && schedule.partials == 1 && steps > 8;
    bool sharesRows = problem.hasRaggedGroups() && schedule.cluster > 1 &&
                      !problem.axes[schedule.clusterAxis].cutEnd;
    bool drifts = problem.hasExperts() && tilePoints() <= 128 * 128;
    return (schedule.rows > schedule.mapExtent(kRows) ? kTallLoss : 0) +
           (takeTurns ? kTurnLoss : 0) +
           (secondMultiply > 0 && schedule.consumers < 3 ? kExposedLoss : 0) +
           (schedule.stream ? kStreamLoss : 0) +
           (schedule.consumers == 3 && schedule.cluster == 1 ? kUnsharedLoss : 0) +
           (sharesRows ? kSharedRowsLoss : 0) + (drifts ? kDriftLoss * (1 - memoryShare) : 0);
  }

  /// The cycles of all consumers' products in one k-block.
  double products() const { return real(schedule.consumers) * fragments; }

  /// The shared memory's cycles for one k-block. It moves a row of 128 bytes in each.
  double sharedCycles() const {
    return products() * (kMmaRows + width + (byColumn ? width * kColumnLoad * promotions : 0)) +
           kFillShare * fillBytes / kStep;
  }

  /// The cycles that one consumer spends in sequence on a k-block.
  double chainCycles() const {
    double product = std::max(2 * width, kMmaRows + width);
    double promotion =
        promotions * (width / 2 + (byColumn ? width * kColumnDelay : 0) + entries * kScaleEntry) +
        secondMultiply;
    double latency = kMmaLatency * std::max(1.0, promotions);
    if (schedule.partials > 1)
      return fragments * std::max(product, promotion + latency / 2) + kStepOverhead +
             (kDrain + promotion) / real(schedule.unroll);
    return fragments * (product + latency + promotion) +
           kStepOverhead * (1 + 1 / real(schedule.unroll));
  }

  /// The cycles of a k-block, when `resident` CTAs share an SM and `active` ones the L2 cache.
  double stepCycles(double resident, double active) const {
    double supply = softMax(
        6, {resident * fillBytes / kFillBytes, l2Bytes * active / sms / (kL2Bytes * memoryShare)});
    return softMax(kStepSharpness,
                   {resident * products() * (2 * width + secondMultiply), resident * sharedCycles(),
                    chainCycles(), supply, kTmaIssue * std::ceil(copies / real(schedule.loaders)),
                    kLoadLatency * (repeats ? 1 + kRepeatDelay : 1) / real(schedule.stages - 1)});
  }

  double tilePoints() const { return real(schedule.rows * (schedule.columns + schedule.spread)); }

  double epilogueCycles() const {
    // An epilogue that is long, or also reads, is slower where its boxes are not whole cache lines
    // wide.
    bool narrow = (problem.bytesRead > 0 || schedule.chunk > 128) && schedule.chunk % 32 != 0;
    return kEpilogueOverhead + tilePoints() * (problem.bytesWritten + 2) * (narrow ? 2 : 1) /
                                   (schedule.staged ? kStagedBytes : kDirectBytes);
  }

  double combineCycles() const {
    if (schedule.split == 1)
      return 0;
    return kCombineOverhead + fragments * width * kCombinedColumn +
           contracts * tilePoints() * std::min(real(schedule.split), 4.0) / kCombinedPoints;
  }

  const Problem &problem;
  const Schedule &schedule;
  double sms;
  /// The device's bandwidth, as a share of the fitted one.
  double memoryShare;
  double width;
  double contracts;
  /// The products of one consumer in one k-block.
  double fragments;
  Estimate result;

  // Totals for the whole problem.
  double multiplies = 0;
  double bytes = 0;
  bool repeats = false;
  /// Whether the groups are likely to differ in their numbers of tiles.
  bool uneven = false;

  // For one k-block of one tile.
  double fillBytes = 0;
  double l2Bytes = 0;
  double copies = 0;
  double promotions = 0;
  /// Whether a scale changes from column to column, and else how many times in a chunk one does.
  bool byColumn = false;
  double entries = 0;
  double secondMultiply = 0;
};

} // namespace

Estimate estimateMatmul(const Problem &problem, const Schedule &schedule, const Options &options) {
  return MatmulCost(problem, schedule, options).run();
}

} // namespace octile::lowering
