// Gives each launch the fastest schedule that the user's directives allow, and describes it.

#include "lowering/passes/alg/ResolveSchedule.h"

#include "lowering/passes/alg/Passes.h"
#include "lowering/schedule/Directives.h"
#include "lowering/schedule/report/Warnings.h"
#include "lowering/schedule/search/Search.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Hopper.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace octile::lowering {
#define GEN_PASS_DEF_RESOLVESCHEDULE
#include "lowering/passes/alg/Passes.h.inc"

namespace {

// What the kernel keeps of its schedule once the launches have been lowered.
constexpr StringLiteral kSource = "schedule";
constexpr StringLiteral kPromotion = "promotion";

/// The launch that directives speak of: the first matmul, or else the first launch.
alg::LaunchOp findMainLaunch(alg::KernelOp kernel) {
  alg::LaunchOp main;
  for (alg::LaunchOp launch : kernel.getOps<alg::LaunchOp>()) {
    if (!launch.getOps<alg::ContractOp>().empty())
      return launch;
    main = main ? main : launch;
  }
  return main;
}

std::string printSource(alg::KernelOp kernel, const Problem &problem, const Schedule &schedule) {
  return formatv("schedule {0} {{\n  {1}\n}\n", kernel.getName(),
                 llvm::join(printDirectives(schedule, orient(problem, schedule)), "\n  "));
}

LogicalResult checkOrderIsFixed(alg::KernelOp kernel) {
  for (alg::StoreOp store : collect<alg::StoreOp>(kernel)) {
    if (!store.getAtomic() || store.getValue().getType().isInteger())
      continue;
    InFlightDiagnostic error =
        emitError(store.getLoc(), "points that collide at a loaded position are added in an open "
                                  "order, so this '+=' is not batch-invariant");
    error.attachNote() << "for a fixed order, write 'where i[t] == n' and 'y[n] += sum(x[t])'";
    return error;
  }
  return success();
}

struct ResolveSchedule : impl::ResolveScheduleBase<ResolveSchedule> {
  using Base::Base;

  void runOnOperation() override {
    alg::KernelOp kernel = getOperation();
    Options options = {smCount, bandwidth, batchInvariant, dependentLaunch};
    if (batchInvariant && failed(checkOrderIsFixed(kernel)))
      return signalPassFailure();
    auto directives = llvm::to_vector(kernel.getOps<alg::DirectiveOp>());
    auto launches = llvm::to_vector(kernel.getOps<alg::LaunchOp>());
    alg::LaunchOp main = findMainLaunch(kernel);
    OpBuilder builder(kernel);
    std::vector<PlannedLaunch> plan;
    for (alg::LaunchOp launch : launches) {
      FailureOr<Problem> problem = Problem::analyse(launch);
      if (failed(problem))
        return signalPassFailure();
      auto ranked = rankSchedules(
          *problem, launch == main ? directives : ArrayRef<alg::DirectiveOp>(), options);
      if (failed(ranked))
        return signalPassFailure();
      const Schedule &schedule = ranked->front().schedule;
      schedule.attachTo(launch);

      plan.push_back({orient(*problem, schedule), ranked->front(), launch == main});
      if (launch != main)
        continue;
      kernel->setAttr(kSource, builder.getStringAttr(printSource(kernel, *problem, schedule)));
      if (problem->isMatmul())
        kernel->setAttr(kPromotion, builder.getI64IntegerAttr(schedule.promote));
    }
    warnOfSlowPlan(kernel, plan, options);
    recordPlan(kernel, plan, options);
    for (alg::DirectiveOp directive : directives)
      directive.erase();
  }
};

} // namespace

std::string printSchedule(alg::KernelOp kernel) {
  auto text = kernel->getAttrOfType<StringAttr>(kSource);
  return text ? text.str() : "";
}

int64_t promotionInterval(alg::KernelOp kernel) {
  auto interval = kernel->getAttrOfType<IntegerAttr>(kPromotion);
  return interval ? interval.getInt() : hopper::kStep;
}

std::vector<std::string> candidateSchedules(alg::KernelOp kernel, const Options &options,
                                            unsigned limit) {
  OwningOpRef<alg::KernelOp> copy = kernel.clone();
  PassManager manager(kernel.getContext(), alg::KernelOp::getOperationName());
  addLaunchPasses(manager, options);
  if (failed(manager.run(*copy)))
    return {};
  FailureOr<Problem> problem = Problem::analyse(findMainLaunch(*copy));
  if (failed(problem))
    return {};
  auto ranked = rankSchedules(*problem, llvm::to_vector(copy->getOps<alg::DirectiveOp>()), options);
  if (failed(ranked))
    return {};
  std::vector<std::string> sources;
  for (const Candidate &candidate : ArrayRef(*ranked).take_front(limit))
    sources.push_back(printSource(kernel, *problem, candidate.schedule));
  return sources;
}

} // namespace octile::lowering
