// The fields that shape a schedule are tried in every combination. The others follow by rule.

#include "lowering/schedule/Search.h"

#include "lowering/Target.h"
#include "lowering/schedule/Directives.h"
#include "lowering/schedule/Resources.h"

using namespace mlir;

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;

namespace {

using S = Schedule;
using Values = SmallVector<int64_t>;

constexpr int64_t kMostStages = 8;
/// What a CTA's share of the memory brings while the previous kernel ends. Prefetches that are
/// still under way after that hold up the loads.
constexpr int64_t kPrefetchBytes = 32L * 1024;
constexpr int64_t kUnbounded = 1 << 16;

/// The search in one orientation of the tile.
class Search {
public:
  Search(const Problem &problem, const Request &request, const Options &options, int64_t swap,
         std::vector<Candidate> &legal, std::optional<Fault> &nearest)
      : problem(problem), request(request), options(options), legal(legal), nearest(nearest) {
    if (request.get(&S::swap).value_or(swap) != swap)
      return;
    Schedule schedule = {
        .swap = swap, .dependent = options.dependentLaunch, .sms = options.smCount};
    SmallVector<Choice> choices = problem.isMatmul() ? matmulChoices() : streamChoices();
    explore(schedule, choices);
  }

private:
  using Choice = std::pair<Field, Values>;

  SmallVector<Choice> matmulChoices() const {
    Values columns;
    for (int64_t width = 8; width <= hopper::kMmaMaxColumns; width += width < 64 ? 8 : 16)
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

  Values streamExtents(const Axis &axis, int64_t most) const {
    Values extents;
    for (int64_t extent = axis.block; extent <= std::max(most, axis.block); extent *= 2)
      extents.push_back(extent);
    // A tile that covers a whole row needs no second read of it.
    if (axis.swept && axis.fixed)
      for (int64_t unit : {256, 1024})
        extents.push_back(static_cast<int64_t>(
            llvm::alignTo(std::max<int64_t>(*axis.fixed, 1), std::lcm(unit, axis.block))));
    llvm::sort(extents);
    extents.erase(llvm::unique(extents), extents.end());
    return extents;
  }

  SmallVector<Choice> streamChoices() const {
    const Axis &rows = problem.axes[kRows];
    const Axis &columns = problem.axes[kColumns];
    Values warps = {4, 8, 16};
    if (columns.swept && columns.fixed)
      warps = llvm::to_vector(llvm::seq_inclusive<int64_t>(1, 16));
    return {{&S::rows, rows.index ? streamExtents(rows, 256) : Values{1}},
            {&S::columns, streamExtents(columns, 8192)},
            {&S::warps, warps}};
  }

  void explore(Schedule schedule, ArrayRef<Choice> choices) {
    if (choices.empty())
      return consider(schedule);
    const auto &[field, values] = choices.front();
    std::optional<int64_t> decided = request.get(field);
    for (int64_t value : decided ? ArrayRef(*decided) : ArrayRef(values)) {
      schedule.*field = value;
      if (decided || !isPointless(field, schedule))
        explore(schedule, choices.drop_front());
    }
  }

  /// Whether the value just given to `field` repeats another schedule, or is never the best.
  bool isPointless(Field field, const Schedule &schedule) const {
    if (field == &S::clusterAxis)
      return schedule.cluster == 1 && schedule.clusterAxis != kRows;
    if (field == &S::split)
      return schedule.split > 1 && schedule.cluster > 1;
    if (field == &S::consumers)
      return schedule.consumers != mostConsumers(schedule.rows);
    if (field == &S::occupancy)
      return schedule.occupancy > 1 && schedule.cluster > 1;
    if (field == &S::stream)
      return schedule.stream &&
             (schedule.split > 1 || schedule.occupancy > 1 || problem.hasRaggedGroups());
    if (field == &S::spread)
      return schedule.spread != 0 && !spreadsEvenly(schedule);
    return false;
  }

  static int64_t mostConsumers(int64_t rows) {
    int64_t slabs = rows / hopper::kMmaRows;
    return slabs % 3 == 0 ? 3 : std::gcd(slabs, 2);
  }

  /// Whether the spread is the least that covers the remainder, on tiles that fit the scales.
  bool spreadsEvenly(const Schedule &schedule) const {
    int64_t extent = problem.axes[kColumns].fixed.value_or(0);
    int64_t tiles = extent / schedule.columns;
    return tiles > 0 && schedule.columns % hopper::kMmaRows == 0 &&
           llvm::divideCeilSigned(extent % schedule.columns, tiles * hopper::kMmaColumnStep) ==
               schedule.spread / hopper::kMmaColumnStep;
  }

  void decide(Schedule &schedule, Field field, int64_t value) const {
    schedule.*field = request.get(field).value_or(value);
  }

  bool registersFit(const Schedule &schedule, int64_t margin = 0) const {
    return registersNeeded(problem, schedule) + margin <= registersAvailable(schedule);
  }

  void decideFragments(Schedule &schedule) const {
    int64_t interval = hopper::kStep;
    for (auto [scale, grains] : problem.scales)
      interval = std::gcd(interval, grains[0]);
    decide(schedule, &S::promote, interval);

    // The widest chunk that fits reads the other operand the fewest times.
    int64_t unit = std::lcm(hopper::kMmaColumnStep, problem.axes[kColumns].block);
    schedule.chunk = std::min(schedule.columns, hopper::kMmaMaxColumns);
    for (int64_t chunk = schedule.chunk; chunk >= std::max(unit, schedule.columns / 4); --chunk) {
      if (chunk % unit != 0 || schedule.columns % chunk != 0)
        continue;
      schedule.chunk = chunk;
      if (registersFit(schedule) && chunk / 2 < equalShare(schedule))
        break;
    }
    decide(schedule, &S::chunk, schedule.chunk);
  }

  void decideRing(Schedule &schedule) const {
    auto outputBytes =
        static_cast<int64_t>(problem.bytesWritten) * schedule.rows * schedule.columns;
    decide(schedule, &S::staged, !schedule.swap);
    int64_t staging = schedule.staged ? std::min(outputBytes, schedule.computeWarps() * 2048) : 0;
    schedule.stages = 0;
    int64_t room =
        hopper::sharedLimit(schedule.occupancy) - sharedBytes(problem, schedule) - staging;
    // A CTA that is meant to have an SM to itself takes enough to keep a second one out.
    int64_t most = kMostStages;
    if (schedule.occupancy == 1)
      most = std::max(most, hopper::sharedLimit(1) * 2 / 3 / stageBytes(problem, schedule));
    decide(schedule, &S::stages,
           std::clamp<int64_t>(room / stageBytes(problem, schedule), 2, most));

    int64_t stepPoints = std::ssize(problem.contracts) * schedule.rows * schedule.columns;
    decide(schedule, &S::loaders, stepPoints <= 128L * 64 ? 2 : 1);
    unsigned axis = problem.longAxis();
    int64_t stepBytes = std::ssize(problem.operands[axis]) * schedule.extent(axis) * hopper::kStep;
    int64_t tiles = llvm::divideCeilSigned(problem.axes[axis].typical, schedule.extent(axis));
    if (tiles * schedule.split > options.smCount)
      stepBytes *= schedule.occupancy;
    decide(schedule, &S::prefetch,
           options.dependentLaunch ? std::clamp<int64_t>(kPrefetchBytes / stepBytes, 1, 8) : 0);
  }

  /// Turns `field` on, unless the user has decided it or that would break a rule.
  void prefer(Schedule &schedule, Field field, bool wanted) const {
    schedule.*field = request.get(field).value_or(wanted);
    if (wanted && !request.get(field) && findFault(problem, schedule))
      schedule.*field = 0;
  }

  void decideLoop(Schedule &schedule) const {
    const Axis &rows = problem.axes[kRows];
    int64_t idleRows = (schedule.rows - rows.typical % schedule.rows) % schedule.rows;
    // A tile that ends early falls out of step with those that read the same weights, and the L2
    // cache then brings them twice. That is rare without groups, and a cluster keeps in step.
    prefer(schedule, &S::skip,
           schedule.consumers > 1 && (rows.conditioned ? schedule.clusterAlong(kRows) > 1
                                                       : idleRows >= hopper::kMmaRows));
    prefer(schedule, &S::overlap,
           schedule.partials == 1 &&
               schedule.rows * schedule.columns > schedule.mapExtent(kRows) * schedule.chunk);
    prefer(schedule, &S::preload, problem.bytesRead > 0 && schedule.staged);

    // Unrolling gives ptxas room to use, and it spills where there is none.
    bool byColumn =
        llvm::any_of(problem.scales, [](const auto &scale) { return scale.second[2] == 1; });
    bool cramped = !registersFit(schedule, byColumn ? 64 : 8) ||
                   (schedule.promote != S::kNever && schedule.promote < hopper::kStep);
    int64_t steps = llvm::divideCeilSigned(problem.sum.typical, hopper::kStep * schedule.split);
    int64_t unroll = cramped && schedule.partials == 1 ? 1 : 4;
    // Two partials drain at the end of each run of steps, so wide ones get long runs.
    if (schedule.partials > 1 && schedule.chunk > 64 && !byColumn)
      for (int64_t run = unroll = 8; run <= 16; ++run)
        unroll = steps % run == 0 && !problem.sum.cutEnd ? run : unroll;
    decide(schedule, &S::unroll, unroll);
  }

  /// A wave of tiles reads the least when it covers a square of the output.
  void decideOrder(Schedule &schedule) const {
    int64_t rowTiles = llvm::divideCeilSigned(problem.axes[kRows].typical, schedule.rows);
    int64_t columnTiles = llvm::divideCeilSigned(problem.axes[kColumns].typical, schedule.columns);
    bool oneLine = rowTiles == 1 || columnTiles == 1;
    decide(schedule, &S::orderAxis, oneLine && columnTiles >= rowTiles ? kColumns : kRows);
    // A narrower panel meets fewer experts, each of which has weights of its own.
    int64_t side = problem.axes[schedule.orderAxis].versions > 1 ? 1024 : 2048;
    int64_t panel = std::max<int64_t>(1, side / schedule.extent(schedule.orderAxis));
    decide(schedule, &S::order, oneLine ? 0 : panel);
  }

  void decideResidency(Schedule &schedule) const {
    for (Schedule denser = schedule; denser.occupancy * schedule.warps <= 64; ++denser.occupancy)
      if (denser.occupancy <= 16 && registersFit(denser))
        schedule.occupancy = denser.occupancy;
    // A CTA that must walk the groups to find its tile should then stay for more.
    schedule.waves = problem.hasRaggedGroups() ? 1 : kUnbounded;
  }

  /// With few CTAs on an SM, the memory idles while they compute. So each prefetches for the one
  /// that will take its place.
  void decidePrefetch(Schedule &schedule) const {
    const auto &[rows, columns] = problem.axes;
    int64_t across = columns.swept ? 1 : llvm::divideCeilSigned(columns.typical, schedule.columns);
    int64_t wave = llvm::divideCeilSigned(options.smCount * schedule.occupancy, across);
    bool helps = schedule.occupancy <= 4 && wave * schedule.rows < rows.typical;
    decide(schedule, &S::prefetch, helps ? std::min<int64_t>(wave, 4096) : 0);
  }

  void consider(Schedule schedule) {
    if (problem.isMatmul()) {
      decideFragments(schedule);
      // A second partial is not worth narrower chunks.
      if (schedule.partials > 1 && schedule.chunk < schedule.columns && !request.get(&S::partials))
        return;
      decideRing(schedule);
      decideOrder(schedule);
      request.impose(schedule);
      if (!findFault(problem, schedule))
        decideLoop(schedule);
    } else {
      decideResidency(schedule);
      decidePrefetch(schedule);
    }
    request.impose(schedule);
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
  const Request &request;
  const Options &options;
  std::vector<Candidate> &legal;
  std::optional<Fault> &nearest;
};

/// The search in each orientation that a launch can have.
struct Outcome {
  Outcome(ArrayRef<Problem> problems, ArrayRef<Request> requests, const Options &options) {
    for (auto [swap, problem, request] : llvm::enumerate(problems, requests))
      Search(problem, request, options, static_cast<int64_t>(swap), legal, nearest);
    llvm::stable_sort(legal, [](const Candidate &lhs, const Candidate &rhs) {
      return lhs.estimate.time < rhs.estimate.time;
    });
  }

  std::vector<Candidate> legal;
  /// The fault of the schedule that came nearest to being legal.
  std::optional<Fault> nearest;
};

/// Reports `fault` at a directive without which some schedule works, and says what would.
void report(const Fault &fault, ArrayRef<Problem> problems, ArrayRef<Request> requests,
            ArrayRef<alg::DirectiveOp> directives, const Options &options) {
  SetVector<alg::DirectiveOp> suspects;
  for (Field field : fault.suspects)
    for (const Request &request : requests)
      if (alg::DirectiveOp directive = request.origin(field))
        suspects.insert(directive);
  suspects.insert_range(directives);

  for (alg::DirectiveOp suspect : suspects) {
    auto rest =
        llvm::map_to_vector(requests, [&](const Request &all) { return all.without(suspect); });
    Outcome outcome(problems, rest, options);
    if (outcome.legal.empty())
      continue;
    Schedule best = outcome.legal.front().schedule;
    const Problem &problem = problems[best.swap];
    InFlightDiagnostic error = emitError(suspect.getLoc(), fault.message);
    if (suspect == requests.front().origin(&S::stages)) {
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

} // namespace

FailureOr<std::vector<Candidate>> rankSchedules(const Problem &problem,
                                                ArrayRef<alg::DirectiveOp> directives,
                                                const Options &options) {
  SmallVector<Problem, 2> problems = {problem};
  if (problem.isMatmul())
    problems.push_back(problem.swapped());
  SmallVector<Request, 2> requests;
  for (const Problem &oriented : problems) {
    FailureOr<Request> request = Request::parse(directives, oriented);
    if (failed(request))
      return failure();
    requests.push_back(*request);
  }
  if (options.batchInvariant && requests.front().get(&S::split).value_or(1) > 1) {
    emitError(requests.front().origin(&S::split).getLoc(),
              "a split sum is added in another order, so it is not batch-invariant")
            .attachNote()
        << "'split 1' would work";
    return failure();
  }
  if (options.batchInvariant && requests.front().get(&S::stream).value_or(0) != 0) {
    emitError(requests.front().origin(&S::stream).getLoc(),
              "the number of tiles decides where 'stream' cuts a sum, so it is not batch-invariant")
            .attachNote()
        << "'stream off' would work";
    return failure();
  }

  Outcome outcome(problems, requests, options);
  if (!outcome.legal.empty())
    return std::move(outcome.legal);
  if (outcome.nearest)
    report(*outcome.nearest, problems, requests, directives, options);
  return failure();
}

} // namespace octile::lowering
