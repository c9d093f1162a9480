#include "lowering/schedule/report/Plan.h"

#include "lowering/analysis/Typical.h"
#include "lowering/dialects/tile/Tile.h"
#include "lowering/schedule/Buffers.h"
#include "lowering/schedule/Registers.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {

constexpr StringLiteral kPlan = "plan";
constexpr int64_t kShortCount = 1024;

double typicalBytes(alg::TensorOp tensor) {
  double bytes = alg::bitWidth(tensor.getFormat()) / 8.0;
  for (Value extent : tensor.getShape())
    bytes *= real(typicalValue(extent));
  return bytes;
}

double argumentBytes(alg::KernelOp kernel) {
  double bytes = 0;
  for (alg::TensorOp tensor : kernel.getOps<alg::TensorOp>())
    bytes += tensor.isWorkspace() ? 0 : typicalBytes(tensor);
  return bytes;
}

double totalMicroseconds(ArrayRef<PlannedLaunch> plan) {
  double total = 0;
  for (const PlannedLaunch &launch : plan)
    total += launch.candidate.estimate.time;
  return total;
}

double roofline(alg::KernelOp kernel, ArrayRef<PlannedLaunch> plan, const Options &options) {
  double arithmetic = 0;
  double memory = 0;
  for (const PlannedLaunch &launch : plan) {
    // Any other reduction could often be written as a matmul, or with far fewer pairs.
    const Problem &problem = launch.problem;
    const Axis &steps = problem.axes[tile::kColumns];
    if (problem.isMatmul() ||
        (!addsInTile(problem.launch) && (steps.swept ? steps.typical : steps.block) <= kShortCount))
      arithmetic += launch.candidate.estimate.arithmeticBound;
    memory += launch.candidate.estimate.memoryBound;
  }
  // A gather or a `where` may leave most of an argument alone.
  return std::max(arithmetic,
                  std::min(memory, argumentBytes(kernel) / (real(options.bandwidth) * 1e3)));
}

/// The names of the tensors that the loads or the stores of some launches have.
template <typename Access>
static ArrayAttr tensorsOf(ArrayRef<PlannedLaunch> parts) {
  llvm::SmallSetVector<StringRef, 8> names;
  for (const PlannedLaunch &part : parts) {
    alg::LaunchOp launch = part.problem.launch;
    for (alg::TensorOp tensor : launch->getBlock()->getOps<alg::TensorOp>())
      if (llvm::any_of(launch.getOps<Access>(),
                       [&](Access op) { return op.getTensor() == tensor; }))
        names.insert(tensor.getName());
  }
  return mlir::Builder(parts.front().problem.launch).getStrArrayAttr(names.getArrayRef());
}

/// Describes a grid. Of its `parts`, the slowest stands for all, but for what adds up.
static DictionaryAttr describe(ArrayRef<PlannedLaunch> parts) {
  const PlannedLaunch &planned = *std::ranges::max_element(
      parts, {}, [](const PlannedLaunch &part) { return part.candidate.estimate.time; });
  const Problem &problem = planned.problem;
  const Schedule &schedule = planned.candidate.schedule;
  alg::LaunchOp launch = problem.launch;
  mlir::Builder builder(launch.getContext());
  NamedAttrList fields;
  auto count = [&](StringRef name, int64_t value) {
    fields.set(name, builder.getI64IntegerAttr(value));
  };
  auto measure = [&](StringRef name, double Estimate::*field) {
    double total = 0;
    for (const PlannedLaunch &part : parts)
      total += part.candidate.estimate.*field;
    fields.set(name, builder.getF64FloatAttr(total));
  };

  NamedAttrList points;
  for (Value group : problem.groups)
    points.set(nameOf(group),
               builder.getI64IntegerAttr(typicalValue(extentOf(group), kTypicalGroups)));
  for (const Axis &axis : problem.axes)
    if (axis.index)
      points.set(axis.name, builder.getI64IntegerAttr(axis.typical));
  fields.set("indices", points.getDictionary(launch.getContext()));
  fields.set("writes", tensorsOf<alg::StoreOp>(parts));
  fields.set("reads", tensorsOf<alg::LoadOp>(parts));
  fields.set("scheduled",
             builder.getBoolAttr(llvm::any_of(parts, std::mem_fn(&PlannedLaunch::isScheduled))));
  count("parts", std::ssize(parts));
  count("matmuls", std::ssize(problem.contracts) + std::ssize(problem.shortSums));
  count("reductions", std::ssize(collect<alg::ReduceOp>(launch)));
  count("registers", registersNeeded(problem, schedule));
  count("register_limit", registersAvailable(schedule));
  count("warps", schedule.computeWarps());
  measure("tiles", &Estimate::tiles);
  measure("waves", &Estimate::waves);
  measure("arithmetic_microseconds", &Estimate::arithmeticBound);
  measure("memory_microseconds", &Estimate::memoryBound);
  measure("microseconds", &Estimate::time);
  if (problem.isMatmul()) {
    count("depth", problem.sum.typical);
    count("shared_bytes", sharedBytes(problem, schedule));
    count("shared_limit", schedule.target->sharedLimit(schedule.occupancy));
    count("stages", schedule.stages);
    count("stage_bytes", stageBytes(problem, schedule));
  }
  return fields.getDictionary(launch.getContext());
}

void recordPlan(alg::KernelOp kernel, ArrayRef<PlannedLaunch> plan, const Options &options) {
  mlir::Builder builder(kernel.getContext());
  SmallVector<Attribute> steps;
  for (ArrayRef<PlannedLaunch> rest = plan; !rest.empty();) {
    size_t parts = 1 + rest.drop_front().take_while(std::mem_fn(&PlannedLaunch::isJoined)).size();
    steps.push_back(describe(rest.take_front(parts)));
    rest = rest.drop_front(parts);
  }
  kernel->setAttr(kPlan, builder.getDictionaryAttr(
                             {{"microseconds", builder.getF64FloatAttr(totalMicroseconds(plan))},
                              {"roofline_microseconds",
                               builder.getF64FloatAttr(roofline(kernel, plan, options))},
                              {"steps", builder.getArrayAttr(steps)}}));
}

DictionaryAttr recordedPlan(alg::KernelOp kernel) {
  return kernel->getAttrOfType<DictionaryAttr>(kPlan);
}

} // namespace octile::lowering
