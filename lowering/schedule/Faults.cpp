// The rules that a schedule must obey, each with the message for breaking it.

#include "lowering/schedule/Faults.h"

#include "lowering/schedule/Buffers.h"
#include "lowering/schedule/Converters.h"
#include "lowering/schedule/FindLayout.h"
#include "lowering/schedule/Registers.h"
#include "lowering/target/Gpu.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;

namespace {

using Verdict = std::optional<Fault>;
using S = Schedule;

template <typename... Arguments>
Fault fault(std::initializer_list<Field> suspects, int64_t excess, const char *format,
            Arguments... arguments) {
  return {.excess = excess, .suspects = suspects, .message = formatv(format, arguments...)};
}

Field extentField(unsigned axis) { return axis == kRows ? &S::rows : &S::columns; }

Verdict checkMmaShape(const Problem &problem, const Schedule &schedule) {
  if (schedule.rows % gpu::kMmaRows != 0)
    return fault({&S::rows, &S::swap}, 0,
                 "the tensor cores take '{0}' in multiples of {1}, not {2}",
                 problem.axes[kRows].name, gpu::kMmaRows, schedule.rows);
  if (schedule.columns % gpu::kMmaColumnStep != 0)
    return fault({&S::columns}, 0, "the tensor cores take '{0}' in multiples of {1}, not {2}",
                 problem.axes[kColumns].name, gpu::kMmaColumnStep, schedule.columns);
  return {};
}

Verdict checkFragments(const Problem &problem, const Schedule &schedule) {
  for (alg::StoreOp store : problem.stores)
    if (schedule.swap && store.getTensor().getType().getFormat() == alg::Format::E5M6)
      return fault({&S::swap}, 0,
                   "two e5m6 elements share a byte, and a swap would give them to two threads");
  if (schedule.rows % schedule.mapExtent(kRows) != 0)
    return fault({&S::consumers, &S::rows}, 0,
                 "{0} consumers take {1} rows at a time, but the tile has {2}", schedule.consumers,
                 schedule.mapExtent(kRows), schedule.rows);
  if (schedule.chunk % gpu::kMmaColumnStep != 0 || schedule.columns % schedule.chunk != 0)
    return fault({&S::chunk, &S::columns}, 0,
                 "a chunk must be a multiple of {0} that divides the tile's {1} columns, not {2}",
                 gpu::kMmaColumnStep, schedule.columns, schedule.chunk);
  return {};
}

Verdict checkBlocks(const Problem &problem, const Schedule &schedule) {
  for (unsigned axis : {kRows, kColumns}) {
    const Axis &along = problem.axes[axis];
    int64_t extent = schedule.mapExtent(axis);
    bool splitsDigit = problem.isMatmul() && along.block % (axis == kRows ? 16 : 8) != 0 &&
                       !llvm::isPowerOf2_64(along.block);
    if (extent % along.block != 0 || splitsDigit)
      return fault(
          {extentField(axis), axis == kRows ? &S::consumers : &S::chunk, &S::swap}, 0,
          "registers must hold whole blocks of {0} along '{1}', but they hold {2} at a time",
          along.block, along.name, extent);
    if (along.within % (schedule.extent(axis) * schedule.clusterAlong(axis)) != 0)
      return fault({schedule.clusterAlong(axis) > 1 ? &S::cluster : extentField(axis)}, 0,
                   "an operand changes every {0} points of '{1}', so {2} of them cannot share it",
                   along.within, along.name, schedule.extent(axis) * schedule.clusterAlong(axis));
  }
  return {};
}

Verdict checkPromotion(const Problem &problem, const Schedule &schedule) {
  int64_t interval = schedule.promote;
  if (interval % gpu::kStep != 0 && interval != 32 && interval != 64)
    return fault({&S::promote}, 0,
                 "partial sums can be promoted every 32, 64 or any multiple of "
                 "128 elements, not {0}",
                 interval);
  for (auto [scale, grains] : problem.scales)
    if (interval == Schedule::kNever || grains[0] % interval != 0)
      return fault({&S::promote}, 0,
                   "a scale changes every {0} elements of '{1}', and a partial sum must be "
                   "promoted before it does",
                   grains[0], problem.sum.name);
  if (schedule.partials > 1 && (interval == Schedule::kNever || interval > gpu::kStep))
    return fault({&S::partials}, 0,
                 "a second partial is of use only with a promotion in every step");
  return {};
}

Verdict checkCluster(const Problem &problem, const Schedule &schedule) {
  if (schedule.cluster > 1 && schedule.split > 1)
    return fault({&S::cluster, &S::split}, 0,
                 "a cluster can share an operand or a sum, but not both");
  for (unsigned axis : {kRows, kColumns}) {
    int64_t sharers = schedule.clusterAlong(1 - axis);
    int64_t share = schedule.extent(axis) / sharers;
    if (sharers > 1 && problem.axes[axis].gathered)
      return fault({&S::cluster}, 0,
                   "the rows along '{0}' are gathered, and only TMA can multicast to a cluster",
                   problem.axes[axis].name);
    if (sharers > 1 && !problem.computed[axis].empty())
      return fault({&S::cluster, &S::fuse}, 0,
                   "the rows along '{0}' are computed, and only TMA can multicast to a cluster",
                   problem.axes[axis].name);
    if (schedule.extent(axis) % (sharers * gpu::kSwizzleRows) != 0)
      return fault({&S::cluster, extentField(axis)}, 0,
                   "each of {0} CTAs must load a multiple of {1} rows of the {2} that they share",
                   sharers, gpu::kSwizzleRows, schedule.extent(axis));
    if (share > gpu::kTmaMaxBox && share % (2 * gpu::kSwizzleRows) != 0)
      return fault({extentField(axis)}, 0, "{0} rows do not divide into TMA boxes", share);
  }
  return {};
}

Verdict checkOverlap(const Problem &problem, const Schedule &schedule) {
  bool hasLastStep = problem.sum.fixed.value_or(0) > 0 && !problem.sum.cutStart &&
                     !problem.sum.cutEnd && schedule.split == 1;
  if (schedule.overlap && !hasLastStep)
    return fault({&S::overlap}, 0, "'overlap' needs a sum of a fixed length that is not split");
  return {};
}

Verdict checkStreamK(const Problem &, const Schedule &schedule) {
  if (schedule.stream && schedule.split > 1)
    return fault({&S::stream, &S::split}, 0, "'stream' or 'split' can divide a sum, but not both");
  if (schedule.stream && schedule.overlap)
    return fault({&S::overlap, &S::stream}, 0,
                 "'overlap' stores during a tile's last step, before 'stream' has added its parts");
  return {};
}

Verdict checkSpread(const Problem &problem, const Schedule &schedule) {
  const Axis &columns = problem.axes[kColumns];
  if (schedule.spread == 0)
    return {};
  if (!columns.fixed || columns.cutStart || columns.cutEnd || columns.block != 1 ||
      columns.within != 0 || columns.conditioned)
    return fault({&S::spread}, 0, "'spread' needs a fixed '{0}' with no blocks or conditions on it",
                 columns.name);
  if (columns.gathered)
    return fault({&S::spread}, 0,
                 "'spread' needs rows along '{0}' that TMA can fetch, not gathered ones",
                 columns.name);
  int64_t tiles = *columns.fixed / schedule.columns;
  int64_t left = *columns.fixed % schedule.columns;
  if (schedule.spread % gpu::kMmaColumnStep != 0 || left == 0 || tiles * schedule.spread < left)
    return fault({&S::spread, &S::columns}, 0,
                 "{0} tiles cannot share the {1} columns that are left over by taking {2} each, "
                 "which must be a multiple of {3}",
                 tiles, left, schedule.spread, gpu::kMmaColumnStep);
  if (schedule.spread > schedule.columns)
    return fault({&S::spread, &S::columns}, 0, "a tile of {0} columns cannot take {1} more",
                 schedule.columns, schedule.spread);
  if (schedule.chunk + schedule.spread > gpu::kMmaMaxColumns)
    return fault({&S::chunk, &S::spread}, 0,
                 "a chunk and the spread make {0} columns; the tensor cores take {1}",
                 schedule.chunk + schedule.spread, gpu::kMmaMaxColumns);
  if (llvm::any_of(problem.scales, [&](const auto &scale) {
        auto [sum, down, across] = scale.second;
        return across != 0 &&
               (down == 1 || std::gcd(across, schedule.columns) % schedule.spread != 0);
      }))
    return fault({&S::spread}, 0, "the {0} columns that a tile takes must share their scales",
                 schedule.spread);
  if (schedule.promote == S::kNever || schedule.promote > gpu::kStep || schedule.split > 1 ||
      schedule.clusterAlong(kColumns) > 1)
    return fault({&S::spread}, 0,
                 "'spread' needs a promotion in every step, no split, and no cluster along '{0}'",
                 columns.name);
  return {};
}

Verdict checkSkip(const Problem &problem, const Schedule &schedule) {
  if (schedule.skip && (schedule.rows != schedule.mapExtent(kRows) || schedule.split > 1 ||
                        problem.axes[kRows].block > gpu::kWarpRows || problem.needsMask()))
    return fault({&S::skip}, 0,
                 "a consumer can sit a tile out only if it has 64 rows of it, and shares no block, "
                 "split or cut sum with the others");
  return {};
}

Verdict checkConverters(const Problem &problem, const Schedule &schedule) {
  if (schedule.fuse && !problem.computes())
    return fault(
        {&S::fuse}, 0,
        "'fuse' needs an operand that is cast from boxes of tensors, one k-block at a time");
  if (schedule.fuse && schedule.spread != 0)
    return fault({&S::spread, &S::fuse}, 0, "'spread' needs operands that are not computed");
  if (schedule.fuse && equalShare(schedule) < kConverterRegisters)
    return fault({&S::occupancy, &S::consumers}, kConverterRegisters - equalShare(schedule),
                 "the warps that compute an operand need {0} registers in each thread; they can "
                 "have {1}",
                 kConverterRegisters, equalShare(schedule));
  return {};
}

Verdict checkShortSums(const Problem &problem, const Schedule &schedule) {
  if (problem.shortSums.empty())
    return {};
  constexpr std::pair<Field, const char *> kExcluded[] = {
      {&S::overlap, "overlap"}, {&S::spread, "spread"}, {&S::skip, "skip"}, {&S::stream, "stream"}};
  for (auto [field, name] : kExcluded)
    if (schedule.*field != 0)
      return fault({field}, 0, "'{0}' needs one K loop, and the sum over '{1}' is a second", name,
                   nameOf(alg::ContractOp(problem.shortSums.front()).getOver()));
  return {};
}

Verdict checkWalk(const Problem &problem, const Schedule &schedule) {
  const auto &[rows, columns] = problem.axes;
  if (schedule.walk && !problem.walksRows)
    return fault({&S::walk}, 0,
                 "'walk' needs a first launch that reduces wide rows and also their columns, in "
                 "tiles of 8, 16, 32 or 64 rows");
  if (problem.walksRows && (schedule.rows != rows.block || schedule.columns < columns.fixed))
    return fault({&S::rows, &S::columns}, 0,
                 "a tile that carries its columns' totals must be {0} whole rows", rows.block);
  return {};
}

Verdict checkLayout(const Problem &problem, const Schedule &schedule) {
  if (!findLayout(problem, schedule))
    return fault({&S::rows, &S::columns, &S::warps}, 0,
                 "{0} warps cannot share a tile of {1} x {2} evenly, in vectors and whole blocks",
                 schedule.warps, schedule.rows, schedule.columns);
  return {};
}

Verdict checkRegisters(const Problem &problem, const Schedule &schedule) {
  int64_t needed = registersNeeded(problem, schedule);
  int64_t available = registersAvailable(schedule);
  // Without a matmul, some spills are better than no kernel. The cost model avoids them.
  if (needed > available * (problem.isMatmul() ? 1 : 2))
    return fault(
        {&S::occupancy, &S::partials, &S::chunk, &S::consumers, &S::warps, &S::promote, &S::rows,
         &S::columns},
        needed - available,
        "a tile of {0} x {1} needs {2} registers in each thread of {3} warps; they can have {4}",
        schedule.rows, schedule.columns, needed, schedule.computeWarps(), available);
  return {};
}

Verdict checkShared(const Problem &problem, const Schedule &schedule) {
  int64_t needed = sharedBytes(problem, schedule);
  int64_t limit = schedule.target->sharedLimit(schedule.occupancy);
  if (needed > limit)
    return fault({&S::stages, &S::occupancy, &S::split, &S::rows, &S::columns}, needed - limit,
                 "{0} stages need {1} KiB of shared memory; {2} has {3} KiB{4}", schedule.stages,
                 llvm::divideCeil(needed, 1024), schedule.target->name, limit / 1024,
                 schedule.occupancy > 1 ? " for each CTA at this occupancy" : "");
  return {};
}

using Check = Verdict (*)(const Problem &, const Schedule &);
constexpr Check kMatmulChecks[] = {checkMmaShape, checkFragments,  checkBlocks,    checkPromotion,
                                   checkCluster,  checkOverlap,    checkSpread,    checkSkip,
                                   checkStreamK,  checkConverters, checkShortSums, checkRegisters,
                                   checkShared};
constexpr Check kStreamChecks[] = {checkWalk, checkBlocks, checkLayout, checkRegisters};

} // namespace

std::optional<Fault> findFault(const Problem &problem, const Schedule &schedule) {
  ArrayRef<Check> checks = problem.isMatmul() ? ArrayRef(kMatmulChecks) : ArrayRef(kStreamChecks);
  for (auto [passed, check] : llvm::enumerate(checks)) {
    if (Verdict verdict = check(problem, schedule)) {
      verdict->passed = static_cast<int>(passed);
      return verdict;
    }
  }
  return std::nullopt;
}

} // namespace octile::lowering
