#include "lowering/schedule/search/Rules.h"

#include "lowering/schedule/Buffers.h"
#include "lowering/schedule/Faults.h"
#include "lowering/schedule/Features.h"
#include "lowering/schedule/Registers.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;

namespace {

using S = Schedule;

constexpr int64_t kMostStages = 8;
constexpr int64_t kShortSum = 6 * gpu::kStep;
/// What one CTA can prefetch while the previous kernel ends. Prefetches that are still under way
/// after that hold up the real loads, so more would be slower.
constexpr int64_t kPrefetchBytes = 32L * 1024;
/// The width of a panel, in multiples of a tile's height. Wider panels are slower on an H100.
constexpr int64_t kPanelTiles = 8;
constexpr int64_t kUnbounded = 1 << 16;

/// The k-blocks in an unrolled loop with two wide partials. The tensor cores drain at its end.
constexpr int64_t kShortestRun = 8;
constexpr int64_t kLongestRun = 16;

/// The longest run that divides the number of k-blocks, or else the shortest.
int64_t longestEvenRun(int64_t steps) {
  int64_t run = kLongestRun;
  while (run > kShortestRun && steps % run != 0)
    --run;
  return run;
}

class Rules {
public:
  Rules(const Problem &problem, const Overrides &overrides, const Options &options)
      : problem(problem), overrides(overrides), options(options) {}

  void apply(Schedule &schedule) const {
    if (problem.isMatmul()) {
      decideFragments(schedule);
      decideRing(schedule);
      decideOrder(schedule);
      overrides.impose(schedule);
      if (!findFault(problem, schedule))
        decideLoop(schedule);
    } else {
      decideResidency(schedule);
      decidePrefetch(schedule);
      overrides.impose(schedule);
    }
  }

  /// These matter only where there are many tiles, and cost nothing where there are few.
  void widen(Schedule &schedule) const {
    if (problem.isMatmul())
      decideOrder(schedule);
    else
      decidePrefetch(schedule);
  }

private:
  void decide(Schedule &schedule, Field field, int64_t value) const {
    const Feature *lacking = findLacking(field, problem, *schedule.target);
    schedule.*field = lacking ? lacking->off : overrides.get(field).value_or(value);
  }

  bool registersFit(const Schedule &schedule, int64_t margin = 0) const {
    return registersNeeded(problem, schedule) + margin <= registersAvailable(schedule);
  }

  void decideFragments(Schedule &schedule) const {
    int64_t interval = gpu::kStep;
    for (auto [scale, grains] : problem.scales)
      interval = std::gcd(interval, grains[0]);
    // The tensor cores add 16-bit products in FP32, so only a scale or a directive calls for more.
    bool promotes = problem.multipliesFp8() || !problem.scales.empty() ||
                    overrides.get(&S::partials).value_or(1) > 1 ||
                    overrides.get(&S::spread).value_or(0) != 0;
    decide(schedule, &S::promote, promotes ? interval : S::kNever);

    // For WGMMA, the widest chunk that fits reads the other operand the fewest times. A warp that
    // keeps that operand in registers gains nothing from a wide partial.
    bool isWide = schedule.target->hasWgmma;
    int64_t least = isWide ? schedule.columns / 4 : kWarpColumns / 2;
    int64_t unit = std::lcm(gpu::kMmaColumnStep, problem.axes[kColumns].block);
    schedule.chunk = std::min(schedule.columns, gpu::kMmaMaxColumns);
    for (int64_t chunk = schedule.chunk; chunk >= std::max(unit, least); --chunk) {
      if (chunk % unit != 0 || schedule.columns % chunk != 0)
        continue;
      schedule.chunk = chunk;
      if ((isWide || chunk <= kWarpColumns) && registersFit(schedule))
        break;
    }
    decide(schedule, &S::chunk, schedule.chunk);
  }

  /// Whether cp.async should bring the scales of single rows along an axis. A warp that loads them
  /// would wait for memory in every k-block. Where TMA can bring them, that is a little faster.
  bool copiesScales(const Schedule &schedule, unsigned axis) const {
    const Axis &along = problem.axes[axis];
    // Narrow tiles are few and short, so a warp's wait at the start of each would show too.
    bool narrow = schedule.extent(axis) <= kNarrowTile;
    return !schedule.target->hasTma || along.gathered ||
           (problem.hasRaggedGroups() && (narrow || along.hasStridedScales));
  }

  bool readsWorkspace() const {
    return llvm::any_of(
        llvm::concat<const Value>(problem.operands[kRows], problem.operands[kColumns]),
        [](Value operand) {
          Value tensor = operand.getDefiningOp<alg::LoadOp>().getTensor();
          return alg::declarationOf(tensor).isWorkspace();
        });
  }

  void decideRing(Schedule &schedule) const {
    auto outputBytes =
        static_cast<int64_t>(problem.bytesWritten) * schedule.rows * schedule.columns;
    decide(schedule, &S::staged, !schedule.swap);
    decide(schedule, &S::async, copiesScales(schedule, kRows) || copiesScales(schedule, kColumns));
    int64_t staging = schedule.staged ? std::min(outputBytes, schedule.computeWarps() * 2048) : 0;
    schedule.stages = 0;
    int64_t room =
        schedule.target->sharedLimit(schedule.occupancy) - sharedBytes(problem, schedule);
    // With a short K loop, an expert's stores matter more than a fourth stage. A warp that can
    // stage all its rows never waits for TMA to have read them.
    if (schedule.staged && problem.hasRaggedGroups() && problem.sum.typical <= kShortSum &&
        room - outputBytes >= 3 * stageBytes(problem, schedule))
      staging = outputBytes;
    room -= staging;
    // A CTA that should have an SM to itself takes enough shared memory to keep a second one out.
    int64_t most = kMostStages;
    if (schedule.occupancy == 1)
      most =
          std::max(most, schedule.target->sharedLimit(1) * 2 / 3 / stageBytes(problem, schedule));
    decide(schedule, &S::stages,
           std::clamp<int64_t>(room / stageBytes(problem, schedule), 2, most));

    int64_t stepPoints = std::ssize(problem.contracts) * schedule.rows * schedule.columns;
    // A loader of its own lets experts' weights arrive while an earlier launch makes the other
    // operand.
    decide(schedule, &S::loaders,
           stepPoints <= 128L * 64 || (problem.hasRaggedGroups() && readsWorkspace()) ? 2 : 1);
    unsigned axis = problem.longAxis();
    int64_t stepBytes = problem.axes[axis].copiedBytes * schedule.extent(axis) * gpu::kStep;
    int64_t tiles = llvm::divideCeilSigned(problem.axes[axis].typical, schedule.extent(axis));
    if (tiles * schedule.split > options.smCount)
      stepBytes *= schedule.occupancy;
    decide(schedule, &S::prefetch,
           options.dependentLaunch ? std::clamp<int64_t>(kPrefetchBytes / stepBytes, 1, 8) : 0);
  }

  /// Turns `field` on, unless the user has decided it or that would break a rule.
  void prefer(Schedule &schedule, Field field, bool wanted) const {
    decide(schedule, field, wanted);
    if (wanted && !overrides.get(field) && findFault(problem, schedule))
      schedule.*field = 0;
  }

  void decideLoop(Schedule &schedule) const {
    const Axis &rows = problem.axes[kRows];
    int64_t idleRows = (schedule.rows - rows.typical % schedule.rows) % schedule.rows;
    // A tile that ends early runs ahead of the others that read the same weights, which are then
    // fetched from memory twice. That is rare without groups, and cannot happen in a cluster or to
    // a group whose only tile has a consumer to spare.
    bool keepsStep =
        schedule.clusterAlong(kRows) > 1 || rows.typical <= schedule.rows - gpu::kMmaRows;
    prefer(schedule, &S::skip,
           schedule.consumers > 1 && (rows.conditioned ? keepsStep : idleRows >= gpu::kMmaRows));
    prefer(schedule, &S::overlap,
           schedule.partials == 1 &&
               schedule.rows * schedule.columns > schedule.mapExtent(kRows) * schedule.chunk);
    prefer(schedule, &S::preload, problem.bytesRead > 0 && schedule.staged);

    // ptxas uses more registers in an unrolled loop, so unrolling causes spills where they are
    // scarce.
    bool byColumn = hasColumnScales(problem);
    bool cramped = !registersFit(schedule, byColumn ? 64 : 8) || schedule.promotesWithinStep();
    int64_t steps = llvm::divideCeilSigned(problem.sum.typical, gpu::kStep * schedule.split);
    int64_t unroll = cramped && schedule.partials == 1 ? 1 : 4;
    // Two partials drain at the end of each unrolled body, so wide ones are unrolled further.
    if (schedule.partials > 1 && steps < kShortestRun)
      unroll = std::max<int64_t>(steps, 4);
    else if (schedule.partials > 1 && schedule.chunk >= (steps > 32 ? 64 : 72) && !byColumn)
      unroll = problem.sum.cutEnd ? kShortestRun : longestEvenRun(steps);
    // A k-block of mma.syncs is hundreds of instructions already.
    decide(schedule, &S::unroll, schedule.target->hasWgmma ? unroll : 1);
  }

  /// A wave of tiles reads the least when it covers about a square of the output. Of the two ways
  /// round, the faster has its shorter side along the clusters.
  void decideOrder(Schedule &schedule) const {
    int64_t rowTiles = llvm::divideCeilSigned(problem.axes[kRows].typical, schedule.rows);
    int64_t columnTiles = llvm::divideCeilSigned(problem.axes[kColumns].typical, schedule.columns);
    if (rowTiles == 1 || columnTiles == 1) {
      decide(schedule, &S::orderAxis, columnTiles >= rowTiles ? kColumns : kRows);
      return decide(schedule, &S::order, 0);
    }
    // A narrow band of rows meets few experts, each of which has weights of its own.
    // The tiles of one expert's few rows should also run side by side, to read its weights once.
    bool byRows = problem.axes[kRows].experts > 1 || problem.axes[kRows].cutEnd;
    decide(schedule, &S::orderAxis, byRows ? kRows : schedule.clusterAxis);
    int64_t width = kPanelTiles * std::max(schedule.rows, 2 * gpu::kMmaRows);
    decide(schedule, &S::order, std::max<int64_t>(1, width / schedule.extent(schedule.orderAxis)));
  }

  void decideResidency(Schedule &schedule) const {
    // Later GPUs assemble Ada's PTX in their driver, where a spill cannot be seen and put right.
    int64_t margin = schedule.target == &kAda ? 8 : 0;
    for (Schedule denser = schedule;
         denser.occupancy * schedule.warps <= schedule.target->warpsPerSm; ++denser.occupancy)
      if (denser.occupancy <= 16 && registersFit(denser, margin))
        schedule.occupancy = denser.occupancy;
    // With ragged groups, a CTA must first count their tiles. Persistent CTAs pay for that once.
    schedule.waves = problem.hasRaggedGroups() ? 1 : kUnbounded;
  }

  /// With few CTAs on an SM, or with long functions, the memory idles while they compute. So each
  /// prefetches for the one that will take its place.
  void decidePrefetch(Schedule &schedule) const {
    // A CTA that walks prefetches its own next row.
    if (problem.walksRows)
      return decide(schedule, &S::prefetch, 1);
    const auto &[rows, columns] = problem.axes;
    int64_t across = columns.swept ? 1 : llvm::divideCeilSigned(columns.typical, schedule.columns);
    int64_t wave = llvm::divideCeilSigned(options.smCount * schedule.occupancy, across);
    bool idles = schedule.occupancy <= 4 || llvm::any_of(*alg::LaunchOp(problem.launch).getBody(),
                                                         llvm::IsaPred<math::ErfOp, math::TanhOp>);
    bool helps = idles && wave * schedule.rows < rows.typical;
    decide(schedule, &S::prefetch, helps ? std::min<int64_t>(wave, 4096) : 0);
  }

  const Problem &problem;
  const Overrides &overrides;
  const Options &options;
};

} // namespace

bool hasColumnScales(const Problem &problem) {
  return llvm::any_of(problem.scales, [](const auto &scale) { return scale.second[2] == 1; });
}

void complete(Schedule &schedule, const Problem &problem, const Overrides &overrides,
              const Options &options) {
  Rules(problem, overrides, options).apply(schedule);
}

void widen(Schedule &schedule, const Problem &largest, const Overrides &overrides,
           const Options &options) {
  Rules(largest, overrides, options).widen(schedule);
}

void deriveResources(const Problem &problem, Schedule &schedule) {
  if (!problem.isMatmul())
    return;
  schedule.longAxis = problem.longAxis();
  int64_t left = schedule.target->sharedLimit(schedule.occupancy) - sharedBytes(problem, schedule);
  schedule.stagingBytes =
      schedule.staged ? std::max<int64_t>(0, left) / schedule.computeWarps() : 0;
  shareRegisters(problem, schedule);
}

} // namespace octile::lowering
