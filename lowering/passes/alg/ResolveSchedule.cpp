// Gives each launch the fastest schedule that the user's directives allow, and describes it.

#include "lowering/passes/alg/ResolveSchedule.h"

#include "lowering/passes/alg/Passes.h"
#include "lowering/schedule/Directives.h"
#include "lowering/schedule/Sections.h"
#include "lowering/schedule/grids/Joining.h"
#include "lowering/schedule/report/Warnings.h"
#include "lowering/schedule/variants/Sweep.h"
#include "lowering/support/Expressions.h"
#include "lowering/support/Grids.h"
#include "lowering/target/Gpu.h"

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

std::string printSource(alg::KernelOp kernel, ArrayRef<PlannedLaunch> plan) {
  std::optional<Service> service = Service::of(kernel);
  bool isConditional = service && !kernel.getOps<alg::WhenOp>().empty();
  SmallVector<std::string> lines;
  int sections = 0;
  for (const PlannedLaunch &launch : plan) {
    if (!launch.isScheduled)
      continue;
    if (++sections > 1)
      lines.push_back(formatv("{0} {1}", kSection, sections));
    llvm::append_range(lines, printDirectives(launch.candidate.schedule, launch.problem));
  }
  return formatv("schedule {0}{1} {{\n  {2}\n}\n", kernel.getName(),
                 isConditional ? " when " + service->printCondition() : "",
                 llvm::join(lines, "\n  "));
}

/// The legal schedules of a launch, the best first.
struct Ranking {
  static FailureOr<Ranking> of(alg::LaunchOp launch, const Options &options) {
    auto kernel = launch->getParentOfType<alg::KernelOp>();
    FailureOr<Problem> problem = Problem::analyse(launch);
    if (failed(problem))
      return failure();
    std::optional<Service> service = Service::of(kernel);
    FailureOr<std::vector<Case>> cases = service ? service->cases(launch) : std::vector<Case>();
    auto directives = directivesOf(launch);
    if (failed(cases) || failed(directives))
      return failure();
    auto candidates = rankSchedules(*problem, *directives, options, *cases);
    if (failed(candidates))
      return failure();
    // The order must not follow the hints, but the times that the plan reports do.
    if (ignoresHints(launch, options))
      for (auto &[schedule, cost] : *candidates)
        cost = estimate(orient(*problem, schedule), schedule, options);
    return Ranking{*problem, std::move(*candidates),
                   llvm::is_contained(scheduledLaunches(kernel), launch)};
  }

  PlannedLaunch at(size_t place) const {
    return {orient(problem, candidates[place].schedule), candidates[place], isScheduled};
  }

  Problem problem;
  std::vector<Candidate> candidates;
  bool isScheduled;
};

/// The longest interval between promotions, which bounds the error of every FP8 matmul.
std::optional<int64_t> longestPromotion(ArrayRef<PlannedLaunch> plan) {
  std::optional<int64_t> longest;
  for (const PlannedLaunch &launch : plan) {
    if (!launch.problem.multipliesFp8())
      continue;
    if (launch.candidate.schedule.promote == Schedule::kNever)
      return Schedule::kNever;
    longest = std::max(longest.value_or(0), launch.candidate.schedule.promote);
  }
  return longest;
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
    std::vector<PlannedLaunch> plan;
    std::vector<std::vector<Candidate>> rankings;
    for (alg::LaunchOp launch : kernel.getOps<alg::LaunchOp>()) {
      FailureOr<Ranking> ranking = Ranking::of(launch, options);
      if (failed(ranking))
        return signalPassFailure();
      if (ranking->problem.isMatmul()) {
        for (int64_t spilled : spills ? spills.asArrayRef() : ArrayRef<int64_t>())
          if (spilled == matmuls)
            passOverSpill(ranking->candidates);
        ++matmuls;
      }
      plan.push_back(ranking->at(0));
      rankings.push_back(std::move(ranking->candidates));
    }
    joinLaunches(plan, rankings, options);
    for (const PlannedLaunch &planned : plan) {
      planned.candidate.schedule.attachTo(planned.problem.launch);
      if (planned.isJoined)
        markJoined(planned.problem.launch);
    }
    OpBuilder builder(kernel);
    if (!plan.empty())
      kernel->setAttr(kSource, builder.getStringAttr(printSource(kernel, plan)));
    if (std::optional<int64_t> interval = longestPromotion(plan))
      kernel->setAttr(kPromotion, builder.getI64IntegerAttr(*interval));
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
  return interval ? interval.getInt() : gpu::kStep;
}

void noteSpills(alg::KernelOp kernel, ArrayRef<int64_t> matmuls) {
  kernel->setAttr(kSpills, DenseI64ArrayAttr::get(kernel.getContext(), matmuls));
}

std::vector<std::string> candidateSchedules(alg::KernelOp kernel, const Options &options,
                                            unsigned limit) {
  OwningOpRef<alg::KernelOp> copy = withLaunches(kernel, options);
  if (!copy)
    return {};
  std::vector<Ranking> rankings;
  std::vector<PlannedLaunch> best;
  size_t places = 0;
  for (alg::LaunchOp launch : scheduledLaunches(*copy)) {
    FailureOr<Ranking> ranking = Ranking::of(launch, options);
    if (failed(ranking))
      return {};
    best.push_back(rankings.emplace_back(std::move(*ranking)).at(0));
    places = std::max(places, rankings.back().candidates.size());
  }
  // Each of the others differs from the best in one launch, and the launches take turns.
  std::vector<std::string> sources = {printSource(kernel, best)};
  for (size_t place = 1; place < places && sources.size() < limit; ++place) {
    for (auto [launch, ranking] : llvm::enumerate(rankings)) {
      if (place >= ranking.candidates.size())
        continue;
      std::vector<PlannedLaunch> plan = best;
      plan[launch] = ranking.at(place);
      sources.push_back(printSource(kernel, plan));
    }
  }
  sources.resize(std::min<size_t>(sources.size(), limit));
  return sources;
}

} // namespace octile::lowering
