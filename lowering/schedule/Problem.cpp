#include "lowering/schedule/Problem.h"

#include "lowering/analysis/Bounds.h"
#include "lowering/analysis/Operands.h"
#include "lowering/analysis/Pressure.h"
#include "lowering/analysis/Rare.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/analysis/Typical.h"
#include "lowering/dialects/tile/Tile.h"
#include "lowering/schedule/Converters.h"
#include "lowering/schedule/Routing.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;

namespace {

constexpr int64_t kMaxVector = 8;
constexpr StringLiteral kUnfused = "unfused";

int64_t typicalCount(Value group) {
  return std::max<int64_t>(1, typicalValue(extentOf(group), kTypicalGroups));
}

class Analysis {
public:
  explicit Analysis(alg::LaunchOp launch) {
    problem.launch = launch;
    problem.stores = llvm::to_vector(launch.getOps<alg::StoreOp>());
    sortContracts();
    for (Value condition : problem.stores.front().getConditions())
      if (llvm::all_of(problem.stores, [&](alg::StoreOp store) {
            return llvm::is_contained(store.getConditions(), condition);
          }))
        problem.conditions.push_back(condition);
  }

  FailureOr<Problem> run() {
    if (problem.isMatmul())
      findMatmulAxes();
    else if (failed(findStreamAxes()))
      return failure();
    for (Value index : problem.launch.getOps<alg::IndexOp>()) {
      if (isSummed(index) || findAxis(index) || isFolded(index))
        continue;
      problem.groups.push_back(index);
      problem.typicalGroups *= typicalCount(index);
    }
    for (Axis &axis : problem.axes)
      describe(axis, problem.conditions);
    if (failed(noteReductions()))
      return failure();
    noteAccesses();
    noteRanges();
    noteRegisters();
    if (problem.isMatmul() && failed(noteContracts()))
      return failure();
    planForRouting(problem);
    return problem;
  }

private:
  /// The K loop is that of a sum which cannot follow another, or else of the longest.
  void sortContracts() {
    auto all = llvm::to_vector(problem.launch.getOps<alg::ContractOp>());
    if (all.empty())
      return;
    Value main =
        std::ranges::max(all, {}, [](alg::ContractOp contract) {
          return std::pair(!canFollow(contract), typicalValue(extentOf(contract.getOver())));
        }).getOver();
    for (alg::ContractOp contract : all)
      (contract.getOver() == main ? problem.contracts : problem.shortSums).push_back(contract);
  }

  bool isSummed(Value index) {
    return llvm::any_of(problem.launch.getOps<alg::ContractOp>(),
                        [&](alg::ContractOp contract) { return contract.getOver() == index; });
  }

  /// The reductions over a tile, as opposed to those in a computed operand.
  SmallVector<alg::ReduceOp> tileReductions() {
    return llvm::filter_to_vector(problem.launch.getOps<alg::ReduceOp>(),
                                  [&](alg::ReduceOp reduce) {
                                    return !llvm::is_contained(reduce.getOver(), problem.sum.index);
                                  });
  }

  Axis *findAxis(Value index) {
    auto *found =
        llvm::find_if(problem.axes, [&](const Axis &axis) { return axis.index == index; });
    return found == problem.axes.end() ? nullptr : found;
  }

  Value contiguousSubscript(Value tensor, ValueRange subscripts) {
    return subscripts.empty() ? Value() : subscripts[alg::declarationOf(tensor).getMajor()];
  }

  bool isContiguousInOutput(Value index) {
    return llvm::any_of(problem.stores, [&](alg::StoreOp store) {
      Value subscript = contiguousSubscript(store.getTensor(), store.getSubscripts());
      return subscript && variation.slope(subscript, index) == 1 && isFull(store.getSubscripts());
    });
  }

  /// Whether an access reaches another element from every point of the tile.
  bool isFull(ValueRange subscripts) {
    Grains grains = variation.ofAll(subscripts);
    return llvm::all_of(problem.axes, [&](const Axis &axis) {
      return !axis.index || grains.lookup(axis.index) == 1;
    });
  }

  void findMatmulAxes() {
    alg::ContractOp first = problem.contracts.front();
    auto [rows, columns] = axesOf(first);
    problem.sum.index = first.getOver();
    problem.axes[kRows].index = rows;
    problem.axes[kColumns].index = columns;
    if (isContiguousInOutput(rows) && !isContiguousInOutput(columns))
      std::swap(problem.axes[kRows], problem.axes[kColumns]);
  }

  /// Reductions need their indices in the tile. After those, memory order decides.
  LogicalResult findStreamAxes() {
    llvm::SmallSetVector<Value, 4> wanted;
    auto reductions = problem.launch.getOps<alg::ReduceOp>();
    for (alg::ReduceOp reduce : reductions)
      wanted.insert_range(reduce.getOver());
    // Rows that share the loads of such a reduction save more than any order of memory.
    for (alg::ReduceOp reduce : reductions)
      for (Value index : indicesOf(reduce.getResult()))
        if (reduce.getType().isInteger() && isPairwise(reduce, index))
          wanted.insert(index);
    SmallVector<Value> values;
    for (alg::StoreOp store : problem.stores)
      values.push_back(store.getValue());
    Value contiguous = variation.findContiguousIndex(values);
    if (contiguous)
      wanted.insert(contiguous);
    SmallVector<Value> subscripts;
    for (alg::StoreOp store : problem.stores) {
      if (Value subscript = contiguousSubscript(store.getTensor(), store.getSubscripts()))
        subscripts.push_back(subscript);
      llvm::append_range(subscripts, llvm::reverse(store.getSubscripts()));
    }
    for (Value subscript : subscripts)
      for (Value index : llvm::make_first_range(variation.of(subscript)))
        if (variation.slope(subscript, index) == 1)
          wanted.insert(index);
    wanted.insert_range(problem.launch.getOps<alg::IndexOp>());
    wanted.remove_if(isFolded);

    SmallVector<Value> chosen(wanted.getArrayRef().take_front(2));
    chosen.resize(2);
    problem.isPairwise = llvm::any_of(reductions, [&](alg::ReduceOp reduce) {
      return llvm::equal(reduce.getOver(), ArrayRef(chosen.front())) &&
             isPairwise(reduce, chosen.back());
    });
    if (contiguous && chosen.back() == contiguous && !problem.isPairwise)
      std::swap(chosen.front(), chosen.back());
    problem.axes[kColumns].index = chosen.front();
    problem.axes[kRows].index = chosen.back();
    if (!reductions.empty() || !problem.launch.getOps<alg::FoldOp>().empty())
      problem.work = measureWork(problem.launch, chosen.back(), chosen.front());
    return success();
  }

  void describe(Axis &axis, ValueRange conditions) {
    if (!axis.index) {
      axis.fixed = 1;
      return;
    }
    axis.name = nameOf(axis.index);
    axis.fixed = getConstantIntValue(extentOf(axis.index));
    axis.conditioned = variation.ofAll(conditions).contains(axis.index);
    for (Value condition : conditions)
      if (std::optional<Bound> bound = matchBound(condition, axis.index, problem.groups, variation))
        (bound->upper ? axis.cutEnd : axis.cutStart) = true;
    // Ranges with two ends divide the axis among the groups, so each gets only a share of it.
    int64_t typical = typicalValue(extentOf(axis.index), kTypicalSize) /
                      (axis.cutStart && axis.cutEnd ? problem.typicalGroups : 1);
    axis.typical = std::max<int64_t>(1, findHint(problem.launch, axis.name).value_or(typical));
  }

  LogicalResult noteReductions() {
    for (alg::ReduceOp reduce : tileReductions()) {
      Grains blocks = variation.ofAll(reduce.getWithin());
      for (Value index : reduce.getOver()) {
        Axis *axis = findAxis(index);
        if (axis && blocks.contains(index))
          axis->block = std::lcm(axis->block, blocks.lookup(index));
        else if (axis)
          axis->swept = true;
        if (axis && !(problem.axes[kRows].swept && problem.axes[kColumns].swept))
          continue;
        InFlightDiagnostic error = emitError(reduce.getLoc())
                                   << "a reduction over '" << nameOf(index)
                                   << "' beside the others of this kernel is not lowered yet";
        error.attachNote() << "a tile has two axes, '" << problem.axes[kRows].name << "' and '"
                           << problem.axes[kColumns].name
                           << "'; compute this output in a kernel of its own";
        return error;
      }
    }
    return success();
  }

  void noteRanges() {
    auto reductions = problem.launch.getOps<alg::ReduceOp>();
    for (const Axis &axis : problem.axes) {
      auto hasRange = [&](alg::ReduceOp reduce) {
        Axis limited;
        limited.index = axis.index;
        describe(limited, reduce.getConditions());
        return limited.cutStart && limited.cutEnd;
      };
      if (axis.swept && !(axis.cutStart && axis.cutEnd) && !findHint(problem.launch, axis.name) &&
          llvm::all_of(reductions, hasRange))
        problem.visited = 1 / static_cast<double>(problem.typicalGroups);
    }
  }

  void noteRegisters() {
    auto program = llvm::to_vector(llvm::make_pointer_range(*problem.launch.getBody()));
    problem.registers = registersPerPoint(program, [&](Value value) { return isFull(value); });
    int64_t totals = llvm::count_if(problem.launch.getOps<alg::ReduceOp>(), isCarried);
    problem.walksRows = totals > 0 && problem.axes[kColumns].swept;
    if (problem.walksRows)
      problem.registers += static_cast<double>(totals);
  }

  void noteAccess(Value tensor, ValueRange subscripts, double &bytes) {
    if (!isFull(subscripts))
      return;
    int64_t bits = alg::bitWidth(alg::declarationOf(tensor).getFormat());
    int64_t steps = 1;
    for (Value index : indicesOf(subscripts))
      steps *= isFolded(index) ? typicalValue(extentOf(index), kTypicalGroups) : 1;
    bytes += static_cast<double>(steps * bits) / 8;
    int64_t vector = std::min<int64_t>(kMaxVector, gpu::kVectorBytes * 8 / bits);
    Value subscript = contiguousSubscript(tensor, subscripts);
    for (Axis &axis : problem.axes)
      if (subscript && axis.index && variation.slope(subscript, axis.index) == 1)
        axis.vector = axis.vector == 1 ? vector : std::min(axis.vector, vector);
  }

  void noteAccesses() {
    for (alg::LoadOp load : problem.launch.getOps<alg::LoadOp>()) {
      double bytes = 0;
      noteAccess(load.getTensor(), load.getSubscripts(), bytes);
      problem.bytesRead += bytes * shareOf(load);
    }
    for (alg::StoreOp store : problem.stores) {
      noteAccess(store.getTensor(), store.getSubscripts(), problem.bytesWritten);
      auto readsIt = [&](alg::LoadOp load) { return load.getTensor() == store.getTensor(); };
      if (alg::declarationOf(store.getTensor()).getAccess() == alg::Access::Accumulate &&
          llvm::none_of(problem.launch.getOps<alg::LoadOp>(), readsIt))
        noteAccess(store.getTensor(), store.getSubscripts(), problem.bytesRead);
      Grains grains = variation.ofAll(store.getSubscripts());
      for (Axis &axis : problem.axes)
        axis.block = std::lcm(axis.block, std::max<int64_t>(1, grains.lookup(axis.index)));
    }
  }

  /// Returns the axis along which an operand or its scale lies, and keeps the other's tiles inside
  /// the blocks on which it is the same.
  unsigned place(Value operand) {
    unsigned side = variation.grain(operand, problem.axes[kRows].index) == 1 ? kRows : kColumns;
    Axis &across = problem.axes[1 - side];
    across.within = std::gcd(across.within, variation.grain(operand, across.index));
    return side;
  }

  void noteOperand(Value operand) {
    unsigned side = place(operand);
    if (isComputed(operand))
      problem.computed[side].insert(operand);
    for (Value source : sourcesOf(operand, problem.axes[side].index, problem.sum.index))
      noteCopy(source, side);
  }

  void noteCopy(Value operand, unsigned side) {
    ValueRange subscripts = operand.getDefiningOp<alg::LoadOp>().getSubscripts();
    Axis &across = problem.axes[1 - side];
    int64_t grain = variation.grain(operand, across.index);
    problem.axes[side].gathered |= isGathered(operand, problem.axes[side].index);
    ValueRange shape =
        alg::declarationOf(operand.getDefiningOp<alg::LoadOp>().getTensor()).getShape();
    for (auto [subscript, extent] : llvm::zip_equal(subscripts, shape))
      if (variation.grain(subscript, across.index) != 0)
        across.experts = std::clamp<int64_t>(typicalValue(extent, kTypicalGroups), 1,
                                             llvm::divideCeilSigned(across.typical, grain));
    if (problem.operands[side].insert(operand))
      problem.axes[side].copiedBytes += elementBytes(operand);
  }

  void noteScale(Value scale) {
    problem.scales[scale] = {variation.grain(scale, problem.sum.index),
                             variation.grain(scale, problem.axes[kRows].index),
                             variation.grain(scale, problem.axes[kColumns].index)};
    if (!findInSlice<alg::ReduceOp>(scale).empty())
      problem.computed[place(scale)].insert(scale);
    auto load = scale.getDefiningOp<alg::LoadOp>();
    for (Axis &axis : problem.axes)
      axis.hasStridedScales |=
          load && variation.grain(scale, axis.index) == 1 &&
          variation.slope(contiguousSubscript(load.getTensor(), load.getSubscripts()),
                          axis.index) != 1;
  }

  bool picksGroups(Value condition) {
    Indices indices = indicesOf(condition);
    return !indices.empty() && covers(indicesOf(problem.groups), indices.getArrayRef()) &&
           !findInSlice<alg::LoadOp>(condition).empty() &&
           llvm::none_of(sliceOf(condition), isReduction);
  }

  LogicalResult noteContracts() {
    alg::ContractOp first = problem.contracts.front();
    describe(problem.sum, first.getConditions());
    for (Value condition : first.getConditions()) {
      if (matchBound(condition, problem.sum.index, problem.groups, variation))
        continue;
      InFlightDiagnostic error = emitError(condition.getLoc())
                                 << "the tensor cores sum the same unbroken range of '"
                                 << problem.sum.name << "' for a whole tile, and this is not one";
      error.attachNote() << "bound it by sizes or by values loaded per group, as in 'where "
                         << "begin[e] <= " << problem.sum.name << " < end[e]'";
      return error;
    }
    int64_t bytes = 0;
    for (alg::ContractOp contract : problem.contracts) {
      noteOperand(contract.getLhs());
      noteOperand(contract.getRhs());
      for (Value scale : contract.getScales())
        noteScale(scale);
      bytes += elementBytes(contract.getLhs());
    }
    problem.elementBytes =
        static_cast<double>(bytes) / static_cast<double>(problem.contracts.size());
    for (alg::ContractOp contract : problem.shortSums) {
      place(contract.getLhs());
      place(contract.getRhs());
    }
    measureConversions(problem);
    for (unsigned side : {kRows, kColumns}) {
      SmallVector<Value> values(problem.operands[side].getArrayRef());
      llvm::append_range(values, problem.conditions);
      llvm::append_range(values, first.getConditions());
      for (Value group : problem.groups)
        if (!variation.ofAll(values).contains(group))
          problem.axes[side].sharers *= typicalCount(group);
    }
    llvm::copy_if(problem.conditions, std::back_inserter(problem.groupConditions),
                  [&](Value condition) { return picksGroups(condition); });
    return success();
  }

  Problem problem;
  Variation variation;
};

} // namespace

FailureOr<Problem> Problem::analyse(alg::LaunchOp launch) { return Analysis(launch).run(); }

Problem Problem::swapped() const {
  Problem other = *this;
  std::swap(other.axes[kRows], other.axes[kColumns]);
  std::swap(other.operands[kRows], other.operands[kColumns]);
  std::swap(other.computed[kRows], other.computed[kColumns]);
  for (auto &[scale, grains] : other.scales)
    std::swap(grains[1], grains[2]);
  return other;
}

bool Problem::multipliesFp8() const { return isMatmul() && elementBytes < 2; }

bool Problem::needsMask() const {
  if (sum.cutStart || sum.cutEnd)
    return true;
  Value extent = extentOf(sum.index);
  // TMA fills in zeros past the end of a tensor, so no mask is needed if the K loop ends there too.
  auto endsThere = [&](Value operand) {
    return endsWithSum(operand.getDefiningOp<alg::LoadOp>(), sum.index);
  };
  return knownMultiple(extent) % gpu::kStep != 0 &&
         !(llvm::all_of(operands[kRows], endsThere) && llvm::all_of(operands[kColumns], endsThere));
}

bool Problem::hasRaggedGroups() const {
  auto isCut = [](const Axis &axis) { return !axis.swept && (axis.cutStart || axis.cutEnd); };
  return !groupConditions.empty() || (!groups.empty() && llvm::any_of(axes, isCut));
}

void markUnfused(alg::LaunchOp launch) {
  launch->setAttr(kUnfused, UnitAttr::get(launch.getContext()));
}

bool isUnfused(alg::LaunchOp launch) { return launch->hasAttr(kUnfused); }

} // namespace octile::lowering
