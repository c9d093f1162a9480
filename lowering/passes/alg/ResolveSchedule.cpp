// Gives each launch the fastest schedule that the user's directives allow, and describes it.

#include "lowering/passes/alg/ResolveSchedule.h"

#include "lowering/passes/alg/Passes.h"
#include "lowering/schedule/Directives.h"
#include "lowering/schedule/report/Warnings.h"
#include "lowering/schedule/variants/Sweep.h"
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

// What the driver tells of earlier tries.
constexpr StringLiteral kSpills = "spills";

std::string printSource(alg::KernelOp kernel, const Problem &problem, const Schedule &schedule) {
  std::optional<Service> service = Service::of(kernel);
  bool isConditional = service && !kernel.getOps<alg::WhenOp>().empty();
  return formatv("schedule {0}{1} {{\n  {2}\n}\n", kernel.getName(),
                 isConditional ? " when " + service->printCondition() : "",
                 llvm::join(printDirectives(schedule, orient(problem, schedule)), "\n  "));
}

FailureOr<std::vector<Candidate>> rank(const Problem &problem, const Options &options) {
  std::optional<Service> service = Service::of(problem.launch->getParentOfType<alg::KernelOp>());
  FailureOr<std::vector<Case>> cases =
      service ? service->cases(problem.launch) : std::vector<Case>();
  if (failed(cases))
    return failure();
  return rankSchedules(problem, directivesOf(problem.launch), options, *cases);
}

/// Drops the best candidate and all that hold the same in registers, unless no other is left.
void passOverSpill(std::vector<Candidate> &ranked) {
  auto footprint = [](const Schedule &s) {
    return std::tuple(s.swap, s.rows, s.columns, s.consumers, s.chunk, s.partials, s.spread,
                      s.occupancy, s.split > 1, s.stream);
  };
  auto spills = [&, spilled = footprint(ranked.front().schedule)](const Candidate &candidate) {
    return footprint(candidate.schedule) == spilled;
  };
  if (!llvm::all_of(ranked, spills))
    llvm::erase_if(ranked, spills);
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
    auto spills = kernel->getAttrOfType<DenseI64ArrayAttr>(kSpills);
    int64_t matmuls = 0;
    auto launches = llvm::to_vector(kernel.getOps<alg::LaunchOp>());
    alg::LaunchOp main = findMainLaunch(kernel);
    OpBuilder builder(kernel);
    std::vector<PlannedLaunch> plan;
    for (alg::LaunchOp launch : launches) {
      FailureOr<Problem> problem = Problem::analyse(launch);
      if (failed(problem))
        return signalPassFailure();
      FailureOr<std::vector<Candidate>> ranked = rank(*problem, options);
      if (failed(ranked))
        return signalPassFailure();
      if (problem->isMatmul()) {
        for (int64_t spilled : spills ? spills.asArrayRef() : ArrayRef<int64_t>())
          if (spilled == matmuls)
            passOverSpill(*ranked);
        ++matmuls;
      }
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
    for (alg::DirectiveOp directive : collect<alg::DirectiveOp>(kernel))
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

void noteSpills(alg::KernelOp kernel, ArrayRef<int64_t> matmuls) {
  kernel->setAttr(kSpills, DenseI64ArrayAttr::get(kernel.getContext(), matmuls));
}

std::vector<std::string> candidateSchedules(alg::KernelOp kernel, const Options &options,
                                            unsigned limit) {
  OwningOpRef<alg::KernelOp> copy = withLaunches(kernel, options);
  if (!copy)
    return {};
  FailureOr<Problem> problem = Problem::analyse(findMainLaunch(*copy));
  if (failed(problem))
    return {};
  FailureOr<std::vector<Candidate>> ranked = rank(*problem, options);
  if (failed(ranked))
    return {};
  std::vector<std::string> sources;
  for (const Candidate &candidate : ArrayRef(*ranked).take_front(limit))
    sources.push_back(printSource(kernel, *problem, candidate.schedule));
  return sources;
}

} // namespace octile::lowering
