// Picking the variants is a facility location problem: the plans are the facilities, and the cells
// are their customers. A greedy choice, improved by exchanges, comes close to the best.

#include "lowering/schedule/variants/Ladder.h"

#include "lowering/schedule/Sections.h"

#include "mlir/IR/OperationSupport.h"

#include <set>

using namespace mlir;

namespace octile::lowering {
namespace {

/// A further variant must remove this much of the mean loss, which is 0.04% of the time.
constexpr double kLeastGain = 0.0064;
/// Every this many cells, the best few schedules become plans.
constexpr size_t kScoutingStep = 3;
constexpr size_t kPlansOfCell = 6;
constexpr double kNever = std::numeric_limits<double>::infinity();

/// A value for each cell.
using Profile = std::vector<double>;

/// Neighbouring cells in which the kernel has the same launches.
struct Stretch {
  OwningOpRef<alg::KernelOp> kernel;
  size_t begin = 0;
  size_t end = 0;
};

/// One launch: what it asks in each cell, in both orientations, and the schedules that it can have.
struct Choices {
  double time(size_t choice, size_t cell, const Options &options) const {
    const Schedule &schedule = candidates[choice].schedule;
    return estimate(problems[cell][schedule.swap], schedule, options).time;
  }

  std::vector<size_t> fastest(size_t cell, const Options &options) const {
    std::vector<size_t> choices;
    std::vector<double> times;
    for (size_t choice = 0; choice < candidates.size(); ++choice) {
      choices.push_back(choice);
      times.push_back(time(choice, cell, options));
    }
    size_t count = std::min(kPlansOfCell, choices.size());
    std::ranges::partial_sort(choices, choices.begin() + static_cast<ptrdiff_t>(count), {},
                              [&](size_t choice) { return std::pair(times[choice], choice); });
    choices.resize(count);
    return choices;
  }

  std::vector<std::array<Problem, 2>> problems;
  std::vector<Candidate> candidates;
};

class Survey {
public:
  Survey(alg::KernelOp kernel, const Sweep &sweep, FormLaunches formLaunches,
         const Options &options)
      : original(kernel.clone()), sweep(sweep), cells(sweep.cells()), formLaunches(formLaunches),
        options(options) {}

  /// The loss in each cell of each plan, which is a schedule for every launch.
  std::vector<Profile> run() {
    ScopedDiagnosticHandler quiet(original->getContext(), [](Diagnostic &) {});
    std::vector<Profile> times;
    std::vector<std::pair<size_t, size_t>> spans;
    std::vector<Profile> refused;
    for (size_t begin = 0; begin < cells.size();) {
      Stretch stretch = findStretch(begin);
      // Directives may not suit these launches. A variant of their own reports that, if a call
      // ever needs it.
      if (!stretch.kernel || failed(timePlans(stretch, times)))
        std::fill_n(&refused.emplace_back(cells.size(), kNever)[begin], stretch.end - begin, 0);
      spans.resize(times.size(), {begin, stretch.end});
      begin = stretch.end;
    }
    Profile best(cells.size(), kNever);
    for (const Profile &plan : times)
      for (auto [least, time] : llvm::zip_equal(best, plan))
        least = std::min(least, time);

    std::vector<Profile> losses(times.size(), Profile(cells.size(), kNever));
    for (auto [given, cell] : llvm::enumerate(cells)) {
      Profile likelihoods = sweep.likelihoods(cell);
      auto truths = llvm::filter_to_vector(llvm::seq(cells.size()),
                                           [&](size_t truth) { return likelihoods[truth] > 0; });
      for (auto [plan, span, loss] : llvm::zip_equal(times, spans, losses)) {
        if (given < span.first || given >= span.second)
          continue;
        loss[given] = 0;
        for (size_t truth : truths)
          loss[given] += likelihoods[truth] * lossOf(plan[truth], best[truth]);
      }
    }
    llvm::append_range(losses, refused);
    return losses;
  }

private:
  OwningOpRef<alg::KernelOp> formAt(size_t cell) {
    sweep.planFor(*original, cells[cell].last);
    return formLaunches(*original);
  }

  /// Few tiles may call for other launches than many, but the first ones never come back.
  Stretch findStretch(size_t begin) {
    Stretch stretch{formAt(begin), begin, cells.size()};
    auto isAlike = [&](size_t cell) {
      OwningOpRef<alg::KernelOp> other = formAt(cell);
      if (!other || !stretch.kernel)
        return !other && !stretch.kernel;
      return OperationEquivalence::isRegionEquivalentTo(
          &stretch.kernel->getRegion(), &other->getRegion(), OperationEquivalence::IgnoreLocations);
    };
    if (!isAlike(cells.size() - 1)) {
      auto later = llvm::seq(begin + 1, cells.size());
      stretch.end = begin + 1 + (llvm::partition_point(later, isAlike) - later.begin());
    }
    return stretch;
  }

  /// Appends the times of the plans that do well somewhere in the stretch.
  LogicalResult timePlans(const Stretch &stretch, std::vector<Profile> &times) {
    alg::KernelOp kernel = *stretch.kernel;
    std::vector<Choices> launches;
    for (alg::LaunchOp launch : kernel.getOps<alg::LaunchOp>()) {
      Choices &choices = launches.emplace_back();
      for (const Cell &cell : cells) {
        FailureOr<Problem> problem = sweep.analyse(launch, cell);
        if (failed(problem))
          return failure();
        choices.problems.push_back({*problem, problem->swapped()});
      }
      auto directives = directivesOf(launch);
      if (failed(directives))
        return failure();
      // Which schedules are legal does not depend on the value.
      auto ranked = rankSchedules(choices.problems[(stretch.begin + stretch.end) / 2][0],
                                  *directives, options);
      if (failed(ranked))
        return failure();
      choices.candidates = std::move(*ranked);
      if (ignoresHints(launch, options))
        choices.candidates.resize(1);
    }

    std::set<std::vector<size_t>> plans;
    for (size_t cell = stretch.begin; cell < stretch.end; ++cell)
      if ((cell - stretch.begin) % kScoutingStep == 0 || llvm::isPowerOf2_64(cells[cell].last))
        scout(launches, cell, plans);
    for (const std::vector<size_t> &plan : plans)
      for (auto [cell, time] : llvm::enumerate(times.emplace_back(cells.size())))
        for (auto [launch, choice] : llvm::zip_equal(launches, plan))
          time += launch.time(choice, cell, options);
    return success();
  }

  /// Adds the plans that differ from the cell's best in one launch at most.
  void scout(ArrayRef<Choices> launches, size_t cell, std::set<std::vector<size_t>> &plans) const {
    auto leaders = llvm::map_to_vector(
        launches, [&](const Choices &launch) { return launch.fastest(cell, options); });
    std::vector<size_t> best;
    for (const std::vector<size_t> &choices : leaders)
      best.push_back(choices.front());
    plans.insert(best);
    for (auto [launch, choices] : llvm::enumerate(leaders)) {
      std::vector<size_t> plan = best;
      for (size_t choice : choices) {
        plan[launch] = choice;
        plans.insert(plan);
      }
    }
  }

  OwningOpRef<alg::KernelOp> original;
  const Sweep &sweep;
  ArrayRef<Cell> cells;
  FormLaunches formLaunches;
  const Options &options;
};

/// A set of plans, in which each cell goes to the one that loses least there.
class Selection {
public:
  Selection(ArrayRef<Profile> losses, double totalWeight) : losses(losses) {
    while (chosen.size() < kMostVariants) {
      auto [plan, loss] = bestAddition(chosen);
      if (total(floorOf(chosen)) - loss < kLeastGain * totalWeight)
        break;
      chosen.push_back(plan);
    }
    for (bool improved = true; std::exchange(improved, false);) {
      for (size_t place = 0; place < chosen.size(); ++place) {
        std::vector<size_t> others = chosen;
        others.erase(others.begin() + static_cast<ptrdiff_t>(place));
        if (auto [plan, loss] = bestAddition(others); loss < total(floorOf(chosen))) {
          chosen[place] = plan;
          improved = true;
        }
      }
    }
  }

  size_t planOf(size_t cell) const {
    return std::ranges::min(chosen, {}, [&](size_t plan) { return losses[plan][cell]; });
  }

private:
  /// What a cell that no plan serves yet is taken to lose. It outweighs any real loss.
  static constexpr double kUnserved = 1e12;

  Profile floorOf(ArrayRef<size_t> plans) const {
    Profile floor(losses.front().size(), kUnserved);
    for (size_t plan : plans)
      for (auto [least, loss] : llvm::zip_equal(floor, losses[plan]))
        least = std::min(least, loss);
    return floor;
  }

  static double total(const Profile &profile) { return llvm::sum_of(profile); }

  std::pair<size_t, double> bestAddition(ArrayRef<size_t> plans) const {
    Profile floor = floorOf(plans);
    std::pair<size_t, double> best = {0, kNever};
    for (size_t plan = 0; plan < losses.size(); ++plan) {
      double sum = 0;
      for (size_t cell = 0; cell < floor.size(); ++cell)
        sum += std::min(floor[cell], losses[plan][cell]);
      if (sum < best.second)
        best = {plan, sum};
    }
    return best;
  }

  ArrayRef<Profile> losses;
  std::vector<size_t> chosen;
};

} // namespace

FailureOr<Ladder> planLadder(alg::KernelOp kernel, StringRef name, FormLaunches formLaunches,
                             const Options &options) {
  OwningOpRef<alg::KernelOp> formed = formLaunches(kernel);
  if (!formed)
    return failure();
  FailureOr<Sweep> sweep = Sweep::find(*formed, name);
  if (failed(sweep))
    return failure();
  std::vector<Profile> losses = Survey(kernel, *sweep, formLaunches, options).run();
  Selection selection(losses, llvm::sum_of(sweep->likelihoods(Range{0, INT32_MAX})));

  llvm::MapVector<size_t, Ranges> rungs;
  for (auto [place, cell] : llvm::enumerate(sweep->cells())) {
    Ranges &ranges = rungs[selection.planOf(place)];
    if (ranges.empty() || ranges.back().last + 1 < cell.first)
      ranges.push_back(cell);
    ranges.back().last = place + 1 == sweep->cells().size() ? INT32_MAX : cell.last;
  }
  auto served = llvm::make_second_range(rungs);
  return Ladder{*sweep, {served.begin(), served.end()}};
}

} // namespace octile::lowering
