#include "lowering/schedule/report/Plan.h"

#include "lowering/analysis/Typical.h"
#include "lowering/schedule/Buffers.h"
#include "lowering/schedule/Registers.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Hopper.h"

using namespace mlir;

namespace octile::lowering {

constexpr StringLiteral kPlan = "plan";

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
    arithmetic += launch.candidate.estimate.arithmeticBound;
    memory += launch.candidate.estimate.memoryBound;
  }
  // A gather or a `where` may leave most of an argument alone.
  return std::max(arithmetic,
                  std::min(memory, argumentBytes(kernel) / (real(options.bandwidth) * 1e3)));
}

/// The names of the tensors that a launch's loads or stores have.
template <typename Access>
static ArrayAttr tensorsOf(alg::LaunchOp launch) {
  llvm::SmallSetVector<StringRef, 8> names;
  for (alg::TensorOp tensor : launch->getBlock()->getOps<alg::TensorOp>())
    if (llvm::any_of(launch.getOps<Access>(), [&](Access op) { return op.getTensor() == tensor; }))
      names.insert(tensor.getName());
  return mlir::Builder(launch.getContext()).getStrArrayAttr(names.getArrayRef());
}

static DictionaryAttr describe(const PlannedLaunch &planned) {
  const Problem &problem = planned.problem;
  const auto &[schedule, estimate] = planned.candidate;
  alg::LaunchOp launch = problem.launch;
  mlir::Builder builder(launch.getContext());
  NamedAttrList fields;
  auto count = [&](StringRef name, int64_t value) {
    fields.set(name, builder.getI64IntegerAttr(value));
  };
  auto measure = [&](StringRef name, double value) {
    fields.set(name, builder.getF64FloatAttr(value));
  };

  NamedAttrList points;
  for (Value group : problem.groups)
    points.set(nameOf(group),
               builder.getI64IntegerAttr(typicalValue(extentOf(group), kTypicalGroups)));
  for (const Axis &axis : problem.axes)
    if (axis.index)
      points.set(axis.name, builder.getI64IntegerAttr(axis.typical));
  fields.set("indices", points.getDictionary(launch.getContext()));
  fields.set("writes", tensorsOf<alg::StoreOp>(launch));
  fields.set("reads", tensorsOf<alg::LoadOp>(launch));
  fields.set("scheduled", builder.getBoolAttr(planned.isMain));
  count("matmuls", std::ssize(problem.contracts));
  count("reductions", std::ssize(collect<alg::ReduceOp>(launch)));
  count("registers", registersNeeded(problem, schedule));
  count("register_limit", registersAvailable(schedule));
  count("warps", schedule.computeWarps());
  measure("tiles", estimate.tiles);
  measure("waves", estimate.waves);
  measure("arithmetic_microseconds", estimate.arithmeticBound);
  measure("memory_microseconds", estimate.memoryBound);
  measure("microseconds", estimate.time);
  if (problem.isMatmul()) {
    count("depth", problem.sum.typical);
    count("shared_bytes", sharedBytes(problem, schedule));
    count("shared_limit", hopper::sharedLimit(schedule.occupancy));
    count("stages", schedule.stages);
    count("stage_bytes", stageBytes(problem, schedule));
  }
  return fields.getDictionary(launch.getContext());
}

void recordPlan(alg::KernelOp kernel, ArrayRef<PlannedLaunch> plan, const Options &options) {
  mlir::Builder builder(kernel.getContext());
  SmallVector<Attribute> steps;
  for (const PlannedLaunch &launch : plan)
    steps.push_back(describe(launch));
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
