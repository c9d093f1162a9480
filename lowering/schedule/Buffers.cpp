#include "lowering/schedule/Buffers.h"

#include "lowering/dialects/pipe/Pipe.h"
#include "lowering/target/Gpu.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;

int64_t startAlignment(const Problem &problem, const Schedule &schedule, unsigned axis) {
  const Axis &along = problem.axes[axis];
  if (along.within != 0)
    return schedule.extent(axis) * schedule.clusterAlong(axis);
  if (!problem.isMatmul())
    return std::lcm(along.block, along.vector);
  // Four f32 scales are the 16 bytes on which a TMA box must start. A narrow tile cannot spare the
  // three rows that this may waste, so cp.async copies its scales, as it does those of gathered
  // rows.
  bool copied = along.gathered || (schedule.async && schedule.extent(axis) <= kNarrowTile);
  return std::lcm(along.block, copied ? 1 : 4);
}

/// The entries of a scale along each axis, and their grains.
static std::pair<ScaleGrains, ScaleGrains>
scalesShape(const Problem &problem, const Schedule &schedule, ScaleGrains grains) {
  ScaleGrains shape;
  grains[0] = std::gcd(grains[0], gpu::kStep);
  shape[0] = gpu::kStep / grains[0];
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

int64_t tableSlots(std::optional<int64_t> groups, int64_t warps) {
  // Each thread has the loads of all its slots in flight at once, which takes registers.
  constexpr int64_t kSlotsOfThread = 4;
  constexpr int64_t kMostSlots = 512;
  auto most = static_cast<int64_t>(
      llvm::bit_floor<uint64_t>(std::min(kMostSlots, kSlotsOfThread * warps * gpu::kLanes)));
  return static_cast<int64_t>(llvm::bit_ceil<uint64_t>(std::min(groups.value_or(most), most)));
}

static int64_t tableBytes(const Problem &problem, int64_t warps) {
  std::optional<int64_t> groups = 1;
  for (Value group : problem.groups) {
    std::optional<int64_t> extent = getConstantIntValue(extentOf(group));
    groups = groups && extent ? llvm::checkedMul(*groups, *extent) : std::nullopt;
  }
  return (tableSlots(groups, warps) + warps) * 4 + 2 * gpu::kBarrierBytes;
}

int64_t shortSumStages(std::optional<int64_t> length) {
  return length && *length <= gpu::kShortStep ? 1 : 2;
}

int64_t stageBytes(const Problem &problem, const Schedule &schedule) {
  bool hasRelay =
      problem.axes[kRows].gathered || problem.axes[kColumns].gathered || problem.computes();
  int64_t bytes = (hasRelay ? 3 : 2) * gpu::kBarrierBytes;
  for (unsigned axis : {kRows, kColumns})
    bytes += (problem.axes[axis].copiedBytes + problem.axes[axis].computedBytes) *
             schedule.extent(axis) * gpu::kStep;
  for (auto [scale, grains] : problem.scales) {
    int64_t entries = llvm::product_of(scalesShape(problem, schedule, grains).first);
    bytes += static_cast<int64_t>(llvm::alignTo(entries * 4, gpu::kTmaSharedAlignment)) *
             pipe::kScaleCopies * (schedule.spread != 0 && grains[2] != 0 ? 2 : 1);
  }
  bytes += problem.axes[kColumns].copiedBytes * schedule.spread * gpu::kStep;
  return bytes;
}

int64_t sharedBytes(const Problem &problem, const Schedule &schedule) {
  int64_t warps = schedule.computeWarps();
  int64_t bytes = schedule.stages * stageBytes(problem, schedule);
  for (alg::ContractOp contract : problem.shortSums)
    bytes += shortSumStages(getConstantIntValue(extentOf(contract.getOver()))) *
             ((schedule.rows + schedule.columns) * gpu::kPanelBytes + 2 * gpu::kBarrierBytes);
  if (problem.hasRaggedGroups())
    bytes += tableBytes(problem, warps);
  if (problem.axes[kRows].block > gpu::kWarpRows)
    bytes += warps * schedule.chunk * 4; // Partial results of reductions across warps.
  if (schedule.split > 1) {
    int64_t owners = problem.axes[kRows].block > gpu::kWarpRows ? 1 : schedule.split;
    int64_t warpBytes =
        std::ssize(problem.contracts) * schedule.rows * schedule.columns * 4 / warps;
    bytes += llvm::divideCeilSigned(warps, owners) * (schedule.split - 1) * warpBytes +
             warps * gpu::kBarrierBytes;
  }
  return bytes;
}

} // namespace octile::lowering
