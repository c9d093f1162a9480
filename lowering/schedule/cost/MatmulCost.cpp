// Predicts how long a matmul takes.
//
// The work of one SM or the memory's bandwidth bounds it, and the energy that it draws lowers the
// clock. An SM's work is the time of the slowest unit that a k-block passes through, times the
// k-blocks and the waves. The constants are in MatmulConstants.def.

#include "lowering/analysis/Typical.h"
#include "lowering/dialects/tile/Tile.h"
#include "lowering/schedule/Converters.h"
#include "lowering/schedule/cost/CostModel.h"
#include "lowering/target/Gpu.h"

#include <cmath>

namespace octile::lowering {

using gpu::kMmaRows;
using gpu::kStep;
using tile::kColumns;
using tile::kRows;

namespace {

// A converter's cycles. These are estimated from its instructions' latencies, and not fitted.

/// Its barriers and its proxy fence, once in each stage.
constexpr double kStageLatency = 150;
/// What a slab waits for: shared memory, the shuffles and the scale of a block, and a global load.
constexpr double kSharedLatency = 60, kBlockLatency = 260, kLoadLatency = 300;
/// From one of a warp's instructions to its next.
constexpr double kIssueCycles = 1.5;

/// The longest of some times that overlap imperfectly.
double softMax(double sharpness, std::initializer_list<double> times) {
  double sum = 0;
  for (double time : times)
    sum += std::pow(time, sharpness);
  return std::pow(sum, 1 / sharpness);
}

/// softMax with a sharpness of 6. Most of an estimate's time goes to std::pow, and this saves two.
double sixthPowerMax(double first, double second) {
  auto sixth = [](double time) { return time * time * time * time * time * time; };
  return std::pow(sixth(first) + sixth(second), 1.0 / 6);
}

class MatmulCost {
public:
  MatmulCost(const Problem &problem, const Schedule &schedule, const Options &options,
             const MatmulConstants &fitted)
      : problem(problem), schedule(schedule), fitted(fitted), sms(real(options.smCount)),
        width(real(schedule.chunk + schedule.spread)), contracts(real(problem.contracts.size())),
        fragments(contracts * real(schedule.rows * schedule.columns) /
                  real(schedule.mapExtent(kRows) * schedule.chunk)) {
    countTraffic();
    countScales();
    countConversions();
    countShortSums();
    result.memoryBound = bytes / (real(options.bandwidth) * 1e3);
    result.arithmeticBound = multiplies / (schedule.target->peakMultiplies() * sms);
  }

  Estimate run() {
    // Clusters must fit inside a GPC, and those have 16 or 18 SMs.
    constexpr std::array kUsable = {1.0, 1.0, 0.887, 0.91, 0.84, 0.78, 0.80, 0.91};
    double usable = sms * kUsable[schedule.clusterSize() - 1];
    double ctas = result.tiles * real(schedule.split);
    double resident = std::min(real(schedule.occupancy), std::ceil(ctas / usable));
    result.waves = ctas / (usable * resident);
    double rounds = std::ceil(result.waves);
    double steps = std::ceil(real(problem.sum.typical) / kStep);
    double run = schedule.stream ? runLength(result.waves - (rounds - 1), steps) : 1;
    if (run < 1)
      rounds += run - 1;
    else if (problem.hasRaggedGroups() && uneven)
      rounds = std::max(result.waves + fitted.raggedWave, 1.0);

    double warpgroups = real(schedule.consumers) * resident;
    bool hasRoom = schedule.occupancy > 1 && resident == 1;
    double step = stepCycles(resident + (hasRoom ? fitted.doublingUp : 0),
                             std::min(ctas / rounds, usable * resident)) *
                  (1 + (schedule.cluster > 1 ? fitted.clusterLoss : 0)) *
                  (1 + (schedule.partials == 1 ? fitted.waitLoss / warpgroups : 0));
    double between = epilogueCycles() * (warpgroups > 2 ? fitted.crowdedShare : 1) + shortCycles +
                     (problem.hasRaggedGroups() ? fitted.groupLookup : 0);
    double cycles = rounds * std::ceil(steps / real(schedule.split)) * step +
                    std::max(rounds - 1, 0.0) * (between + combineCycles());
    double energy = multiplies * fitted.multiplyEnergy *
                        (secondMultiply > 0 ? 1 + fitted.secondMultiplyEnergy : 1) +
                    bytes * fitted.memoryByteEnergy +
                    result.tiles * steps * sharedCycles() * fitted.sharedCycleEnergy;

    // Behind its own cast, a dense matmul is no faster for leaving room for the next kernel.
    bool startsEarly =
        hasRoom && ctas < 0.8 * sms && !(problem.groups.empty() && isUnfused(problem.launch));
    // Nothing overlaps the start, or what follows the last load.
    double start = fitted.start - (startsEarly ? fitted.savedByRoom : 0) +
                   (problem.hasRaggedGroups() ? fitted.groupStart : 0) +
                   (schedule.cluster > 1 ? fitted.clusterStart : 0);
    double end = step + conversion + shortCycles + resident * combineCycles() +
                 fitted.tailShare * epilogueCycles() + (run < 1 ? depositCycles(run) : 0);
    double idle = std::max(0.0, 1 - result.waves / rounds);
    double memory = result.memoryBound / fitted.bandwidthShare * (1 + repeatLoss()) *
                    (1 + fitted.idleLoss * idle);
    double atFullClock =
        start + end / fitted.cyclesPerMicrosecond + exposedUpdates() +
        softMax(fitted.boundSharpness, {cycles / fitted.cyclesPerMicrosecond, memory});
    result.time = (atFullClock + energy / sms) * (1 + overallLoss(rounds, hasRoom));
    return result;
  }

private:
  void countTraffic() {
    double groups = real(problem.typicalGroups);
    double depth = real(problem.sum.typical);
    double points = groups * real(problem.axes[kRows].typical * problem.axes[kColumns].typical);
    multiplies = contracts * points * depth * problem.elementBytes;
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
      if (axis != problem.longAxis())
        readers = tiles / real(cluster);

      double operands = real(along.copiedBytes);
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
      byColumn |= grain < gpu::kMmaColumnStep;
      copies += grains[1] == 1 || grains[2] == 1 ? 1 : 0;
      if (grain >= gpu::kMmaColumnStep)
        entries = std::max({entries, 1.0, real(schedule.chunk) / real(grain)});
    }
    if (byColumn)
      entries = 0;
    if (byRow && byColumn)
      secondMultiply = fitted.secondMultiply * width * promotions;
  }

  void countConversions() {
    if (!problem.computes())
      return;
    std::array<int64_t, 2> slabs = {};
    for (unsigned axis : {kRows, kColumns})
      if (!problem.computed[axis].empty())
        slabs[axis] = schedule.extent(axis) / slabRows(problem.axes[axis], schedule.extent(axis));
    teams = real(teamsFor(std::ranges::max(slabs)));
    conversion = kStageLatency;
    for (unsigned axis : {kRows, kColumns}) {
      if (slabs[axis] == 0)
        continue;
      const Axis &along = problem.axes[axis];
      double elements = real(schedule.extent(axis) / slabs[axis] * kStep / gpu::kLanes);
      conversion += std::ceil(real(slabs[axis]) * teams / kConverterWarps) *
                    (kSharedLatency + (along.reducesBlocks ? kBlockLatency : 0) +
                     (along.loadsMore ? kLoadLatency : 0) +
                     elements * real(along.instructions) * kIssueCycles);
      convertedRows += real(schedule.extent(axis) * (along.sourceBytes + along.computedBytes));
    }
  }

  void countShortSums() {
    for (alg::ContractOp contract : problem.shortSums) {
      double depth = real(typicalValue(extentOf(contract.getOver())));
      double rows = real(problem.axes[kRows].typical);
      double columns = real(problem.axes[kColumns].typical);
      multiplies += 2 * real(problem.typicalGroups) * rows * columns * depth;
      bytes += 2 * (rows + columns) * depth;
      shortCycles += std::ceil(depth / gpu::kShortStep) * products() / contracts *
                     (tensorCycles() + fitted.mmaLatency);
    }
  }

  /// The CTAs that read the same part of the larger operand find it in L2 only if they keep step.
  double repeatLoss() const {
    if (readers <= 1)
      return 0;
    bool skips = schedule.skip && uneven && schedule.clusterAlong(kRows) == 1;
    return (problem.hasRaggedGroups() ? fitted.groupRepeatLoss * std::log2(readers)
                                      : fitted.repeatLoss) +
           (skips ? fitted.skipLoss : 0) + (readers < 2 ? fitted.overflowLoss * (readers - 1) : 0);
  }

  /// An epilogue that reads waits for memory, and the larger its tile, the less of that the ring
  /// hides.
  double exposedUpdates() const {
    if (problem.bytesRead == 0)
      return 0;
    double share = result.tiles * tilePoints() * (problem.bytesRead + problem.bytesWritten) / bytes;
    return fitted.updateLoss * share * result.memoryBound *
           std::min(1.0, tilePoints() / (128 * 128));
  }

  /// What the three bounds leave out, as a share of the whole time.
  double overallLoss(double rounds, bool hasRoom) const {
    bool takeTurns = schedule.consumers == 2 && contracts == 1 && fragments > 1;
    bool isRoomy = hasRoom && schedule.clusterSize() > 2 && schedule.consumers > 1;
    return (schedule.stream ? fitted.streamLoss : 0) + (takeTurns ? fitted.turnLoss : 0) +
           (isRoomy ? fitted.roomyClusterLoss : 0) +
           (byColumn && schedule.chunk % 64 != 0 ? fitted.oddColumnLoss : 0) +
           fitted.paddingLoss * padding() + cacheLoss(rounds, hasRoom);
  }

  /// The share of the products along the shorter axis that lie past its end, of 64 rows at least.
  double padding() const {
    unsigned axis = 1 - problem.longAxis();
    int64_t unit = axis == kRows && schedule.skip ? kMmaRows : schedule.extent(axis);
    double multiplied = tilesAlong(problem.axes[axis], unit) * real(unit);
    return std::max(0.0, multiplied - real(problem.axes[axis].typical)) /
           std::max(multiplied, real(kMmaRows));
  }

  /// The loss from CTAs that share an operand, but do not read it together.
  double cacheLoss(double rounds, bool hasRoom) const {
    bool drifts = problem.hasExperts() && tilePoints() <= 128 * 128;
    bool isFar = schedule.clusterAlong(problem.longAxis()) > 1 &&
                 3 * result.memoryBound > result.arithmeticBound;
    double loss = (drifts ? fitted.driftLoss : 0) + (isFar ? fitted.farClusterLoss : 0);
    if (readers <= 1)
      return loss;
    // At this depth a wave's operands are about as large as L2.
    double depth = std::min(1.0, real(problem.sum.typical) / 8192);
    if (schedule.occupancy > 1 && !hasRoom)
      loss += fitted.pairLoss * depth;
    if (rounds > 1)
      loss += fitted.thrashLoss * depth * excessTraffic() +
              (schedule.split > 1 ? fitted.splitWaveLoss : 0);
    return loss;
  }

  /// How much more a tile fetches for its products than one of 128x256.
  double excessTraffic() const {
    constexpr double kLeanBytes = 48, kMostExcess = 0.7;
    double perCycle = fillBytes / (products() * tensorCycles() * problem.elementBytes);
    return std::clamp(perCycle / kLeanBytes - 1, 0.0, kMostExcess);
  }

  /// The tensor cores' cycles for one k-block of one FP8 product.
  double tensorCycles() const {
    return kMmaRows * kStep * width / (schedule.target->multipliesPerCycle * fitted.tensorShare);
  }

  /// The cycles of all consumers' products in one k-block.
  double products() const { return real(schedule.consumers) * fragments; }

  /// The shared memory's cycles for one k-block. It moves a row of 128 bytes in each.
  double sharedCycles() const {
    // Each of a consumer's warps loads the columns for itself, but only once for all its rows.
    double lines =
        schedule.target->hasWgmma
            ? kMmaRows + width
            : real(kMmaRows * schedule.chunk) / real(schedule.columns) +
                  gpu::kGroupWarps * width * real(schedule.mapExtent(kRows)) / real(schedule.rows);
    return products() * (lines * problem.elementBytes +
                         (byColumn ? width * fitted.columnLoad * promotions : 0)) +
           convertedRows + fitted.fillShare * fillBytes / kStep;
  }

  /// The cycles that one consumer spends in sequence on a k-block.
  double chainCycles() const {
    double product = std::max(tensorCycles(), kMmaRows + width) * problem.elementBytes;
    double promotion = promotions * (width / 2 + (byColumn ? width * fitted.columnDelay : 0) +
                                     entries * fitted.scaleEntry) +
                       secondMultiply;
    double latency = fitted.mmaLatency * std::max(1.0, promotions);
    if (schedule.partials > 1)
      return fragments * std::max(product, promotion + latency / 2) + fitted.stepOverhead +
             promotion / real(schedule.unroll);
    return fragments * (product + latency + promotion) +
           fitted.stepOverhead * (1 + 1 / real(schedule.unroll));
  }

  /// The cycles of a k-block, when `resident` CTAs share an SM and `active` ones the L2 cache.
  double stepCycles(double resident, double active) const {
    double supply = sixthPowerMax(resident * fillBytes / fitted.fillBytes,
                                  l2Bytes * active / sms / fitted.l2Bytes);
    return softMax(
        fitted.stepSharpness,
        {resident * products() * (tensorCycles() * problem.elementBytes + secondMultiply),
         resident * sharedCycles(), chainCycles(), supply, conversion / teams,
         fitted.tmaIssue * std::ceil(copies / real(schedule.loaders)),
         (fitted.loadLatency + conversion) / real(schedule.stages - 1)});
  }

  double tilePoints() const { return real(schedule.rows * (schedule.columns + schedule.spread)); }

  double epilogueCycles() const {
    // An epilogue that is long, or also reads, is slower where its boxes are not whole cache lines
    // wide.
    bool narrow = (problem.bytesRead > 0 || schedule.chunk > 128) && schedule.chunk % 32 != 0;
    return fitted.epilogueOverhead +
           tilePoints() * (problem.bytesWritten + 2) * (narrow ? 2 : 1) /
               (schedule.staged ? fitted.stagedBytes : fitted.directBytes);
  }

  /// The share of a K loop that stream-K gives each worker of the last wave, as `share-last-wave`
  /// decides it.
  double runLength(double lastWave, double steps) const {
    double pieces = problem.sum.cutEnd ? Schedule::kPiecesOfUnknownSum
                                       : std::min<double>(steps, Schedule::kMostPieces);
    double shortest = std::floor(pieces / Schedule::kMostRuns) + Schedule::kDepositPieces;
    double length = std::max(std::ceil(lastWave * pieces), shortest);
    return length + Schedule::kDepositPieces > pieces ? 1 : length / pieces;
  }

  /// The worker that ends a tile under stream-K adds the other parts one after another.
  double depositCycles(double run) const {
    double parts = 1 / run + 0.5;
    return fitted.streamOverhead +
           (fitted.streamedPoint + fitted.depositedPoint * (parts - 1)) * contracts * tilePoints();
  }

  double combineCycles() const {
    if (schedule.split == 1)
      return 0;
    return fitted.combineOverhead + fragments * width * fitted.combinedColumn +
           contracts * tilePoints() * std::min(real(schedule.split), 4.0) / fitted.combinedPoints;
  }

  const Problem &problem;
  const Schedule &schedule;
  const MatmulConstants &fitted;
  double sms;
  double width;
  double contracts;
  /// The products of one consumer in one k-block.
  double fragments;
  Estimate result;

  // Totals for the whole problem.
  double multiplies = 0;
  double bytes = 0;
  /// The clusters that read each part of the larger operand.
  double readers = 1;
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
  /// The cycles that one of the converters' teams takes, and the rows of 128 bytes that it moves.
  double conversion = 0;
  double teams = 1;
  double convertedRows = 0;

  /// The cycles of a tile's short sums.
  double shortCycles = 0;
};

} // namespace

Estimate estimateMatmul(const Problem &problem, const Schedule &schedule, const Options &options,
                        const MatmulConstants &constants) {
  return MatmulCost(problem, schedule, options, constants).run();
}

} // namespace octile::lowering
