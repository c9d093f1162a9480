#include "lowering/schedule/variants/Sweep.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace mlir;
using llvm::formatv;

namespace octile::lowering {
namespace {

constexpr StringLiteral kServes = "serves";

/// The last cell is judged at this value, and holds all that are larger.
constexpr int64_t kLargestSize = 32768;
constexpr int64_t kLargestShare = 8192;
/// Servers pad their batches to powers of two and trainers choose them, so each counts as much as
/// this many octaves of other values.
constexpr double kRoundWeight = 0.35;
/// The octaves by which an estimate may miss the truth, and those that are as likely as none.
constexpr double kReach = 1.25, kLikelyMiss = 0.75;

/// The distance to the next cell's end. A size's time jumps just past the multiples of a tile.
int64_t sizeStep(int64_t value) {
  constexpr std::pair<int64_t, int64_t> kSteps[] = {{4, 1},     {8, 4},     {64, 8},    {256, 16},
                                                    {1024, 32}, {4096, 64}, {8192, 256}};
  for (auto [below, step] : kSteps)
    if (value < below)
      return step;
  return static_cast<int64_t>(std::bit_floor<uint64_t>(value)) / 2;
}

/// Groups vary about their mean, which smooths those jumps.
int64_t shareStep(int64_t value) {
  return std::max<int64_t>(4, static_cast<int64_t>(std::bit_floor<uint64_t>(value)) / 4);
}

/// Each octave is taken to have as many calls as any other.
std::vector<Cell> makeCells(int64_t (*step)(int64_t), int64_t largest, double roundWeight) {
  std::vector<Cell> cells;
  for (int64_t end = 0; end < largest; end += step(end)) {
    int64_t last = end + step(end);
    double octaves = end == 0 ? 1 : std::log2(real(last) / real(end));
    cells.push_back(
        {{end == 0 ? 0 : end + 1, last}, octaves + (llvm::isPowerOf2_64(last) ? roundWeight : 0)});
  }
  return cells;
}

bool overlaps(const Cell &cell, ArrayRef<Range> ranges) {
  return llvm::any_of(
      ranges, [&](Range range) { return range.first <= cell.last && cell.first <= range.last; });
}

} // namespace

FailureOr<Sweep> Sweep::find(alg::KernelOp kernel, StringRef name) {
  SmallVector<StringRef> choices;
  for (alg::SizeOp size : kernel.getOps<alg::SizeOp>()) {
    if (!size.getFixed() && size.getName() == name)
      return Sweep{name.str()};
    if (!size.getFixed())
      choices.push_back(size.getName());
  }
  for (alg::LaunchOp launch : kernel.getOps<alg::LaunchOp>()) {
    FailureOr<Problem> problem = Problem::analyse(launch);
    if (failed(problem))
      return failure();
    for (const Axis &axis : {problem->axes[0], problem->axes[1], problem->sum}) {
      if (!axis.cutEnd || llvm::is_contained(choices, axis.name))
        continue;
      choices.push_back(axis.name);
      if (axis.name != name)
        continue;
      auto size = extentOf(axis.index).getDefiningOp<alg::SizeOp>();
      return Sweep{name.str(), /*isIndex=*/true, size ? size.getName().str() : "",
                   axis.cutStart ? problem->typicalGroups : 1};
    }
  }
  InFlightDiagnostic error = emitError(kernel.getLoc())
                             << "'" << name << "' cannot be swept: it is neither a run-time size "
                             << "nor an index that a 'where' cuts short";
  if (!choices.empty())
    error.attachNote() << "these can be: " << llvm::join(choices, ", ");
  return error;
}

ArrayRef<Cell> Sweep::cells() const {
  static const std::vector<Cell> kOfSize = makeCells(sizeStep, kLargestSize, kRoundWeight);
  static const std::vector<Cell> kOfShare = makeCells(shareStep, kLargestShare, 0);
  return isIndex ? kOfShare : kOfSize;
}

std::vector<double> Sweep::likelihoods(ArrayRef<Range> ranges) const {
  std::vector<double> result(cells().size());
  for (auto [place, given] : llvm::enumerate(cells())) {
    bool isLast = place + 1 == cells().size();
    if (!overlaps(given, ranges) && !(isLast && ranges.back().last >= given.first))
      continue;
    if (!isIndex) {
      result[place] = given.weight;
      continue;
    }
    auto nearness = llvm::map_to_vector(cells(), [&](const Cell &truth) {
      double miss = std::abs(std::log2(real(truth.last) / real(given.last)));
      return std::clamp(kReach - miss, 0.0, kReach - kLikelyMiss);
    });
    double total = llvm::sum_of(nearness);
    for (auto [sum, share] : llvm::zip_equal(result, nearness))
      sum += given.weight * share / total;
  }
  return result;
}

int64_t Sweep::median(ArrayRef<Range> ranges) const {
  auto served =
      llvm::filter_to_vector(cells(), [&](const Cell &cell) { return overlaps(cell, ranges); });
  double left = 0;
  for (const Cell &cell : served)
    left += cell.weight / 2;
  for (const Cell &cell : served) {
    left -= cell.weight;
    if (left < 0)
      return cell.last;
  }
  return ranges.front().first;
}

void Sweep::planFor(alg::KernelOp kernel, int64_t value) const {
  mlir::Builder builder(kernel.getContext());
  NamedAttrList hints(kernel.getHintsAttr());
  hints.set(name, builder.getI64IntegerAttr(value));
  if (!extent.empty())
    hints.set(extent, builder.getI64IntegerAttr(value * shares));
  kernel.setHintsAttr(hints.getDictionary(kernel.getContext()));
}

FailureOr<Problem> Sweep::analyse(alg::LaunchOp launch, const Cell &cell) const {
  auto kernel = launch->getParentOfType<alg::KernelOp>();
  llvm::scope_exit restore([&, hints = kernel.getHintsAttr()] { kernel.setHintsAttr(hints); });
  planFor(kernel, cell.last);
  return Problem::analyse(launch);
}

std::optional<Service> Service::of(alg::KernelOp kernel) {
  auto fields = kernel->getAttrOfType<DictionaryAttr>(kServes);
  if (!fields)
    return std::nullopt;
  Service service{{fields.getAs<StringAttr>("sweep").str()}, {}};
  if (auto shares = fields.getAs<IntegerAttr>("shares"))
    service.sweep = {service.sweep.name, /*isIndex=*/true, fields.getAs<StringAttr>("extent").str(),
                     shares.getInt()};
  ArrayRef<int64_t> ends = fields.getAs<DenseI64ArrayAttr>("ranges").asArrayRef();
  for (; !ends.empty(); ends = ends.drop_front(2))
    service.ranges.push_back({ends[0], ends[1]});
  return service;
}

void Service::attachTo(alg::KernelOp kernel) const {
  mlir::Builder builder(kernel.getContext());
  SmallVector<int64_t> ends;
  for (Range range : ranges)
    ends.append({range.first, range.last});
  NamedAttrList fields;
  fields.set("sweep", builder.getStringAttr(sweep.name));
  fields.set("ranges", builder.getDenseI64ArrayAttr(ends));
  if (sweep.isIndex) {
    fields.set("extent", builder.getStringAttr(sweep.extent));
    fields.set("shares", builder.getI64IntegerAttr(sweep.shares));
  }
  kernel->setAttr(kServes, fields.getDictionary(kernel.getContext()));
}

FailureOr<std::vector<Case>> Service::cases(alg::LaunchOp launch) const {
  std::vector<Case> result;
  for (auto [cell, weight] : llvm::zip_equal(sweep.cells(), sweep.likelihoods(ranges))) {
    if (weight == 0)
      continue;
    FailureOr<Problem> problem = sweep.analyse(launch, cell);
    if (failed(problem))
      return failure();
    result.push_back({std::move(*problem), weight});
  }
  return result;
}

std::string Service::printCondition() const {
  SmallVector<std::string> terms = {formatv("{0} <= {1}", sweep.name, ranges.front().last)};
  for (Range range : llvm::drop_begin(ranges))
    terms.push_back(range.last == INT32_MAX
                        ? formatv("{0} <= {1}", range.first, sweep.name).str()
                        : formatv("{0} <= {1} <= {2}", range.first, sweep.name, range.last).str());
  return llvm::join(terms, " or ");
}

} // namespace octile::lowering
