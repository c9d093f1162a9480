// The fields that shape a schedule are tried in every combination. The others follow by rule.

#include "lowering/schedule/search/Search.h"

#include "lowering/analysis/Rare.h"
#include "lowering/analysis/Typical.h"
#include "lowering/dialects/tile/Tile.h"
#include "lowering/schedule/Directives.h"
#include "lowering/schedule/Faults.h"
#include "lowering/schedule/Features.h"
#include "lowering/schedule/search/Rules.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;

namespace {

using S = Schedule;
using Values = SmallVector<int64_t>;

/// The search in one orientation of the tile.
class Search {
public:
  Search(const Problem &problem, const Overrides &overrides, const Options &options, int64_t swap,
         std::vector<Candidate> &legal, std::optional<Fault> &nearest)
      : problem(problem), overrides(overrides), options(options), legal(legal), nearest(nearest) {
    if (overrides.get(&S::swap).value_or(swap) != swap)
      return;
    const Target &target = Target::of(problem.launch);
    Schedule schedule = {.swap = swap,
                         .walk = problem.walksRows,
                         .fuse = problem.computes(),
                         .dependent = options.dependentLaunch && target.hasDependentLaunch,
                         .sms = options.smCount,
                         .target = &target};
    SmallVector<Choice> choices = problem.isMatmul() ? matmulChoices() : streamChoices();
    explore(schedule, choices);
  }

private:
  using Choice = std::pair<Field, Values>;

  SmallVector<Choice> matmulChoices() const {
    Values columns;
    for (int64_t width = 8; width <= gpu::kMmaMaxColumns; width += width < 64 ? 8 : 16)
      columns.push_back(width);
    return {{&S::rows, {64, 128, 192, 256}},
            {&S::columns, columns},
            {&S::consumers, {1, 2, 3}},
            {&S::cluster, {1, 2}},
            {&S::clusterAxis, {kRows, kColumns}},
            {&S::split, options.batchInvariant ? Values{1} : Values{1, 2, 3, 4, 6, 8}},
            {&S::occupancy, {1, 2}},
            {&S::partials, {1, 2}},
            {&S::spread, {0, 8, 16}},
            {&S::stream, options.batchInvariant ? Values{0} : Values{0, 1}}};
  }

  /// The extents that just cover an axis of a fixed length, in these units.
  static Values wholeRows(const Axis &axis, ArrayRef<int64_t> units) {
    int64_t length = std::max<int64_t>(axis.fixed.value_or(0), 1);
    Values extents = llvm::map_to_vector(units, [&](int64_t unit) {
      return static_cast<int64_t>(llvm::alignTo(length, std::lcm(unit, axis.block)));
    });
    extents.erase(llvm::unique(extents), extents.end());
    return extents;
  }

  Values streamExtents(const Axis &axis, int64_t most) const {
    Values extents;
    for (int64_t extent = axis.block; extent <= std::max(most, axis.block); extent *= 2)
      extents.push_back(extent);
    // A tile that covers a whole row needs no second read of it.
    if (axis.swept && axis.fixed)
      extents.append(wholeRows(axis, {256, 1024}));
    llvm::sort(extents);
    extents.erase(llvm::unique(extents), extents.end());
    return extents;
  }

  SmallVector<Choice> streamChoices() const {
    const Axis &rows = problem.axes[kRows];
    const Axis &columns = problem.axes[kColumns];
    Values warps = {4, 8, 16};
    // A warp skips a rare step only if all its rows do, so it gets just one.
    if (!columns.swept && rows.block == 1 && rows.vector == 1 &&
        llvm::any_of(alg::LaunchOp(problem.launch).getOps<alg::LoadOp>(), isRare))
      return {{&S::rows, {1}}, {&S::columns, streamExtents(columns, 8192)}, {&S::warps, {1, 2, 4}}};
    if (columns.swept && columns.fixed)
      warps = llvm::to_vector(llvm::seq_inclusive<int64_t>(1, 16));
    // Eight warps have the most registers, and each takes 256 columns at a time.
    if (problem.walksRows)
      return {{&S::rows, {rows.block}},
              {&S::columns, wholeRows(columns, {256, 1024, 2048})},
              {&S::warps, warps}};
    return {{&S::rows, rows.index ? streamExtents(rows, 256) : Values{1}},
            {&S::columns, streamExtents(columns, 8192)},
            {&S::warps, warps}};
  }

  void explore(Schedule schedule, ArrayRef<Choice> choices) {
    if (choices.empty())
      return consider(schedule);
    const auto &[field, values] = choices.front();
    std::optional<int64_t> decided = overrides.get(field);
    if (const Feature *lacking = findLacking(field, problem, *schedule.target))
      decided = lacking->off;
    for (int64_t value : decided ? ArrayRef(*decided) : ArrayRef(values)) {
      schedule.*field = value;
      if (decided || !isPointless(field, schedule))
        explore(schedule, choices.drop_front());
    }
  }

  /// Whether the value just given to `field` repeats another schedule, or is never the best.
  bool isPointless(Field field, const Schedule &schedule) const {
    // A role that gathers or casts is slower than TMA, and a cluster makes both CTAs wait for it.
    if (field == &S::cluster)
      return schedule.cluster > 1 && llvm::any_of(problem.axes, [](const Axis &axis) {
               return axis.gathered || axis.reducesBlocks;
             });
    if (field == &S::clusterAxis)
      return schedule.cluster == 1 ? schedule.clusterAxis != kRows
                                   : !suitsCluster(static_cast<unsigned>(schedule.clusterAxis));
    // A slab's rows are only the caller's guess, and a tall tile loses most if they are more.
    if (field == &S::rows)
      return schedule.rows > 2 * gpu::kMmaRows && problem.axes[kRows].cutEnd &&
             !problem.axes[kRows].cutStart;
    // Sorted experts have tiles enough, and large clusters of them leave SMs and the memory idle.
    if (field == &S::split)
      return (schedule.split > 1 && schedule.cluster > 1) ||
             (schedule.split > 4 && llvm::any_of(problem.axes, std::mem_fn(&Axis::cutEnd)));
    // A warp that multiplies from registers loads less if it has more rows, so fewer may be better.
    if (field == &S::consumers && !schedule.target->hasWgmma)
      return schedule.consumers > 1 && schedule.rows % schedule.mapExtent(kRows) != 0;
    if (field == &S::consumers)
      return schedule.consumers != mostConsumers(schedule.rows);
    // A cluster with several CTAs on each SM is seldom faster than either choice alone. And four
    // consumers on an SM lack the registers for a weight gradient's scales.
    if (field == &S::occupancy)
      return schedule.occupancy > 1 &&
             (schedule.cluster > 1 || (schedule.target->hasWgmma && schedule.consumers > 1 &&
                                       !schedule.swap && hasColumnScales(problem)));
    if (field == &S::stream)
      return schedule.stream && (schedule.split > 1 || schedule.occupancy > 1);
    if (field == &S::spread)
      return schedule.spread != 0 && !spreadsEvenly(schedule);
    return false;
  }

  /// Tiles of different experts have different weights, so a multicast has nothing to share. And
  /// tiles that share an expert's rows drift from those that read the same weights.
  bool suitsCluster(unsigned axis) const {
    return !problem.hasExperts() && !problem.axes[1 - axis].cutEnd;
  }

  static int64_t mostConsumers(int64_t rows) {
    int64_t slabs = rows / gpu::kMmaRows;
    return slabs % 3 == 0 ? 3 : std::gcd(slabs, 2);
  }

  /// Whether the spread is the least that covers the remainder, on tiles that fit the scales.
  bool spreadsEvenly(const Schedule &schedule) const {
    int64_t extent = problem.axes[kColumns].fixed.value_or(0);
    int64_t tiles = extent / schedule.columns;
    return tiles > 0 && schedule.columns % gpu::kMmaRows == 0 &&
           llvm::divideCeilSigned(extent % schedule.columns, tiles * gpu::kMmaColumnStep) ==
               schedule.spread / gpu::kMmaColumnStep;
  }

  void consider(Schedule schedule) {
    complete(schedule, problem, overrides, options);
    // A second partial is not worth narrower chunks.
    if (schedule.partials > 1 && schedule.chunk < schedule.columns && !overrides.get(&S::partials))
      return;
    if (std::optional<Fault> fault = findFault(problem, schedule)) {
      if (!nearest ||
          std::pair(fault->passed, -fault->excess) > std::pair(nearest->passed, -nearest->excess))
        nearest = std::move(fault);
      return;
    }
    deriveResources(problem, schedule);
    legal.push_back({schedule, estimate(problem, schedule, options)});
  }

  const Problem &problem;
  const Overrides &overrides;
  const Options &options;
  std::vector<Candidate> &legal;
  std::optional<Fault> &nearest;
};

/// The search in each orientation that a launch can have.
struct Outcome {
  Outcome(ArrayRef<Problem> problems, ArrayRef<Overrides> orientedOverrides,
          const Options &options) {
    for (auto [swap, problem, overrides] : llvm::enumerate(problems, orientedOverrides))
      Search(problem, overrides, options, static_cast<int64_t>(swap), legal, nearest);
    llvm::stable_sort(legal, [](const Candidate &lhs, const Candidate &rhs) {
      return lhs.estimate.time < rhs.estimate.time;
    });
  }

  std::vector<Candidate> legal;
  /// The fault of the schedule that came nearest to being legal.
  std::optional<Fault> nearest;
};

/// Reports `fault` at a directive without which some schedule works, and says what would.
void report(const Fault &fault, ArrayRef<Problem> problems, ArrayRef<Overrides> orientedOverrides,
            ArrayRef<alg::DirectiveOp> directives, const Options &options) {
  SetVector<alg::DirectiveOp> suspects;
  for (Field field : fault.suspects)
    for (const Overrides &overrides : orientedOverrides)
      if (alg::DirectiveOp directive = overrides.origin(field))
        suspects.insert(directive);
  suspects.insert_range(directives);

  for (alg::DirectiveOp suspect : suspects) {
    auto rest = llvm::map_to_vector(orientedOverrides,
                                    [&](const Overrides &all) { return all.without(suspect); });
    Outcome outcome(problems, rest, options);
    if (outcome.legal.empty())
      continue;
    Schedule best = outcome.legal.front().schedule;
    const Problem &problem = problems[best.swap];
    InFlightDiagnostic error = emitError(suspect.getLoc(), fault.message);
    if (suspect == orientedOverrides.front().origin(&S::stages)) {
      while (!findFault(problem, best))
        ++best.stages;
      error.attachNote() << "with this tile, 2 to " << best.stages - 1 << " stages fit";
      return;
    }
    for (const std::string &line : printDirectives(best, problem))
      if (StringRef(line).split(' ').first == suspect.getName())
        error.attachNote() << "'" << line << "' would work";
    return;
  }
  Location location =
      suspects.empty() ? problems.front().launch->getLoc() : suspects.front()->getLoc();
  emitError(location, fault.message).attachNote()
      << (suspects.empty() ? "no tile fits this kernel; give it fewer matmuls or smaller blocks"
                           : "leave the schedule out, and 'octile explain' prints one that works");
}

/// The rules skip rows where a group has a single tile. In other cases it may have several.
void addWithoutSkip(std::vector<Candidate> &candidates, ArrayRef<Problem> problems,
                    ArrayRef<Overrides> orientedOverrides) {
  for (size_t place : llvm::seq(candidates.size())) {
    Candidate other = candidates[place];
    int64_t swap = other.schedule.swap;
    if (std::exchange(other.schedule.skip, 0) && problems[swap].axes[kRows].cutEnd &&
        !orientedOverrides[swap].get(&S::skip))
      candidates.push_back(other);
  }
}

/// Reorders the candidates by their loss over all the cases, and makes each suit the last.
void judgeOver(ArrayRef<Case> cases, std::vector<Candidate> &candidates,
               ArrayRef<Overrides> orientedOverrides, const Options &options) {
  std::array<Problem, 2> problems;
  std::vector<double> losses(candidates.size());
  for (const auto &[problem, weight] : cases) {
    problems = {problem, problem.swapped()};
    auto times = llvm::map_to_vector(candidates, [&](const Candidate &candidate) {
      return estimate(problems[candidate.schedule.swap], candidate.schedule, options).time;
    });
    double best = *llvm::min_element(times);
    for (auto [loss, time] : llvm::zip_equal(losses, times))
      loss += weight * lossOf(time, best);
  }
  auto order = llvm::to_vector(llvm::seq(candidates.size()));
  llvm::stable_sort(order, [&](size_t lhs, size_t rhs) { return losses[lhs] < losses[rhs]; });
  std::vector<Candidate> ranked;
  for (size_t place : order) {
    Schedule &schedule = ranked.emplace_back(candidates[place]).schedule;
    widen(schedule, problems[schedule.swap], orientedOverrides[schedule.swap], options);
  }
  candidates = std::move(ranked);
}

} // namespace

bool ignoresHints(alg::LaunchOp launch, const Options &options) {
  return options.batchInvariant && addsInTile(launch);
}

FailureOr<std::vector<Candidate>> rankSchedules(const Problem &problem,
                                                ArrayRef<alg::DirectiveOp> directives,
                                                const Options &options, ArrayRef<Case> cases) {
  SmallVector<Problem, 2> problems = {problem};
  if (ignoresHints(problem.launch, options)) {
    for (Axis &axis : problems.front().axes)
      axis.typical = std::max<int64_t>(1, axis.fixed.value_or(kTypicalSize));
    cases = {};
  }
  if (problem.isMatmul())
    problems.push_back(problems.front().swapped());
  SmallVector<Overrides, 2> orientedOverrides;
  for (const Problem &oriented : problems) {
    FailureOr<Overrides> overrides = Overrides::parse(directives, oriented);
    if (failed(overrides))
      return failure();
    orientedOverrides.push_back(*overrides);
  }
  if (options.batchInvariant && orientedOverrides.front().get(&S::split).value_or(1) > 1) {
    emitError(orientedOverrides.front().origin(&S::split).getLoc(),
              "a split sum is added in another order, so it is not batch-invariant")
            .attachNote()
        << "'split 1' would work";
    return failure();
  }
  if (options.batchInvariant && orientedOverrides.front().get(&S::stream).value_or(0) != 0) {
    emitError(orientedOverrides.front().origin(&S::stream).getLoc(),
              "the number of tiles decides where 'stream' cuts a sum, so it is not batch-invariant")
            .attachNote()
        << "'stream off' would work";
    return failure();
  }

  Outcome outcome(problems, orientedOverrides, options);
  if (outcome.legal.empty()) {
    if (outcome.nearest)
      report(*outcome.nearest, problems, orientedOverrides, directives, options);
    return failure();
  }
  if (!cases.empty()) {
    addWithoutSkip(outcome.legal, problems, orientedOverrides);
    judgeOver(cases, outcome.legal, orientedOverrides, options);
  }
  return std::move(outcome.legal);
}

} // namespace octile::lowering
