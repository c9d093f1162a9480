// Keeps a long scan, or a reduction that is read at loaded keys, from taking quadratic time.
//
// A scan is a reduction whose `where` ends its index at a point that moves with the result. It
// splits into the blocks before that point, whose totals a table holds, and the rest of one block.
// A key is a whole number of few values through which a reduction sees its result's indices, as a
// rank among the tokens of one expert sees its token. Tables have an axis for it instead.

#include "lowering/analysis/Interval.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/analysis/Typical.h"
#include "lowering/analysis/Work.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Combiners.h"
#include "lowering/support/Expressions.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_SPLITSCANS
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// How many pairs a point costs that has a load of its own.
constexpr double kLoadPoints = 3;

/// For `t * J + j`, where `j` runs to `J`: `t` and `J`.
std::pair<Value, Value> matchDigits(Value value) {
  auto sum = value.getDefiningOp<arith::AddIOp>();
  for (unsigned side = 0; sum && side < 2; ++side) {
    auto high = sum->getOperand(side).getDefiningOp<arith::MulIOp>();
    auto low = sum->getOperand(1 - side).getDefiningOp<alg::IndexOp>();
    if (high && low && llvm::is_contained(high->getOperands(), low.getExtent()))
      return {high.getLhs() == low.getExtent() ? high.getRhs() : high.getLhs(), low.getExtent()};
  }
  return {};
}

/// A condition that holds for all of `index` on one side of `pivot`, and for none on the other.
struct Scan {
  Value condition;
  Value index;
  Value pivot;
  bool isPrefix = true;
};

std::optional<Scan> matchScan(alg::ReduceOp reduce, Value condition) {
  std::optional<Order> order = matchOrder({condition});
  auto isStep = [&](Value index) { return llvm::is_contained(reduce.getOver(), index); };
  if (!order)
    return std::nullopt;
  bool isPrefix = llvm::any_of(indicesOf(order->small), isStep);
  auto [own, ownOffset] = peelConstant(isPrefix ? order->small : order->large);
  auto [pivot, offset] = peelConstant(isPrefix ? order->large : order->small);
  // The condition changes its answer at `pivot + edge`.
  int64_t edge = offset - ownOffset + (order->isStrict == isPrefix ? 0 : 1);
  if (indicesOf(pivot).empty() || llvm::any_of(indicesOf(pivot), isStep))
    return std::nullopt;
  Builder builder(reduce);
  if (edge != 0 && edge != 1)
    pivot = builder(pivot) + edge;
  if (isStep(own))
    return Scan{condition, own, pivot, isPrefix};
  auto [index, radix] = matchDigits(own);
  auto [row, otherRadix] = matchDigits(pivot);
  if (!isStep(index) || radix != otherRadix)
    return std::nullopt;
  return Scan{condition, index, row, isPrefix};
}

/// What holds wherever `value` is wanted. Unlike Demand, it follows a whole number into the
/// subscripts of a store, and through a table that is read at the points which wrote it.
Guards guardsOf(Value value, const Demand &demand) {
  std::optional<Guards> shared;
  auto note = [&](const Guards &use) {
    if (!shared)
      shared = use;
    llvm::erase_if(*shared, [&](Guard guard) { return !llvm::is_contained(use, guard); });
  };
  for (Operation *user : value.getUsers()) {
    auto store = dyn_cast<alg::StoreOp>(user);
    if (!store)
      return demand.of(value);
    alg::TensorOp tensor = alg::declarationOf(store.getTensor());
    SmallVector<alg::LoadOp> loads = loadsOf(tensor);
    auto isInStep = [&](alg::LoadOp load) {
      return findTable(load) == store && llvm::equal(load.getSubscripts(), store.getSubscripts());
    };
    if (sliceOf(store.getConditions()).contains(value.getDefiningOp()))
      return {};
    if (!tensor.isWorkspace() || !llvm::all_of(loads, isInStep)) {
      note(with({}, store.getConditions()));
      continue;
    }
    for (alg::LoadOp load : loads)
      note(guardsOf(load, demand));
  }
  return shared.value_or(Guards());
}

/// A reduction's operands, with an index of their own in the place of each key.
class Table {
public:
  Table(alg::ReduceOp reduce, ValueRange conditions)
      : reduce(reduce), builder(reduce), kept(indicesOf(reduce->getResults())) {
    SmallVector<Value> roots = conditions;
    roots.push_back(reduce.getValue());
    Guards guards = guardsOf(reduce, Demand(*reduce->getBlock()));
    IRMapping keys;
    sliceOf(roots, [&](Operation *op) { return replaceKey(op->getResult(0), guards, keys); });
    operands = substitute(builder, roots, keys);
  }

  bool hasKeys() const { return !places.getValueMap().empty(); }
  Indices indices() const { return indicesOf(operands); }
  /// The points that it takes to fill the table.
  double points() const {
    Grains grains = Variation().ofAll(operands);
    for (Value index : alg::ReduceOp(reduce).getOver())
      grains[index] = 1;
    return typicalPoints(grains, kSharedRows);
  }

  alg::ReduceOp build(ValueRange within = {}) {
    return alg::ReduceOp::create(builder, reduce.getCombiner(), operands.back(), reduce.getOver(),
                                 within, ArrayRef(operands).drop_back());
  }

  /// What `load` reads of the table, at the keys.
  Value lookUp(Value load) { return substitute(builder, load, places).front(); }

private:
  bool replaceKey(Value value, const Guards &guards, IRMapping &keys) {
    Grains grains = Variation().of(value);
    // The result must tell the key, so this reduction and those inside it may not run along it.
    if (!value.getType().isInteger(32) || grains.empty() ||
        !covers(kept, llvm::to_vector(llvm::make_first_range(grains))))
      return false;
    auto [lowest, highest] = buildInterval(builder, value, guards);
    if (!lowest || !highest)
      return false;
    int64_t values = typicalValue(highest) - typicalValue(lowest) + 1;
    if (values > INT32_MAX || static_cast<double>(values) >= typicalPoints(grains, 1))
      return false;
    Value extent = (builder(highest) - lowest + 1).max(1);
    Int index = builder(alg::IndexOp::create(
        builder, "key." + std::to_string(places.getValueMap().size()), extent));
    keys.map(value, Value(index + lowest));
    places.map(Value(index), Value(builder(value) - lowest));
    return true;
  }

  alg::ReduceOp reduce;
  Builder builder;
  /// The indices of the result.
  Indices kept;
  /// The conditions, and then the value.
  SmallVector<Value> operands;
  /// The key that each new index stands for.
  IRMapping places;
};

class Splitting {
public:
  explicit Splitting(alg::ReduceOp reduce)
      : reduce(reduce), builder(reduce),
        direct(typicalPoints(Variation().ofAll(reduce->getOperands()), kSharedRows) *
               (isPairwise(reduce) ? 1 : kLoadPoints)) {}

  /// Returns a new reduction that may itself be too long, or null.
  alg::ReduceOp run() {
    if (direct <= kLaunchPoints)
      return {};
    if (Table table(reduce, reduce.getConditions());
        table.hasKeys() && table.points() + kLaunchPoints < direct) {
      alg::ReduceOp whole = table.build();
      reduce.replaceAllUsesWith(table.lookUp(storeInWorkspace(whole)));
      return whole;
    }
    for (Value condition : reduce.getConditions())
      if (std::optional<Scan> scan = matchScan(reduce, condition))
        if (alg::ReduceOp blocks = split(*scan))
          return blocks;
    return {};
  }

private:
  /// The block that costs least, or 0 if none is worth a launch. Filling the totals takes `table`
  /// points.
  int64_t chooseBlock(const Scan &scan, double table) {
    auto length = static_cast<double>(typicalValue(extentOf(scan.index)));
    int64_t best = 0;
    double least = direct - table - kLaunchPoints;
    for (int64_t block = 32; block <= 1024; block *= 2) {
      double blocks = length / static_cast<double>(block);
      // The totals are scanned at each result, or once into a table, or in blocks of their own.
      double totals = std::min({direct / static_cast<double>(block) * kLoadPoints,
                                table / length * blocks * blocks + kLaunchPoints,
                                table / length * blocks * 64 + 2 * kLaunchPoints});
      if (double cost = direct / blocks + totals; cost < least) {
        least = cost;
        best = block;
      }
    }
    return best;
  }

  alg::ReduceOp split(const Scan &scan) {
    SmallVector<Value> others = reduce.getConditions();
    llvm::erase(others, scan.condition);
    Table table(reduce, others);
    // Totals pay only if several ends share them. An expert's own rows, up to its count, have one.
    if (covers(table.indices(), indicesOf(scan.pivot).getArrayRef()))
      return {};
    int64_t block = chooseBlock(scan, table.points());
    if (block == 0)
      return {};
    auto totals = storeInWorkspace(table.build(Value(builder(scan.index).floorDiv(block))),
                                   alg::Format::F32, scan.index)
                      .getDefiningOp<alg::LoadOp>();
    Int other = builder(alg::IndexOp::create(builder, (nameOf(scan.index) + ".block").str(),
                                             declarationOf(totals.getTensor()).getShape().back()));
    keepNonEmpty(declarationOf(totals.getTensor()));
    SmallVector<Value> subscripts = totals.getSubscripts();
    subscripts.back() = other;
    Int own = builder(scan.pivot).floorDiv(block);
    auto blocks = alg::ReduceOp::create(
        builder, reduce.getCombiner(),
        table.lookUp(alg::LoadOp::create(builder, totals.getTensor(), subscripts)), Value(other),
        ValueRange(), Value(scan.isPrefix ? other < own : other > own));
    reduce.replaceAllUsesWith(
        combine(builder, reduce.getCombiner(), blocks, reduceBlock(scan, own * block, block)));
    return blocks;
  }

  /// The reduction, on the `block` steps from `start` on.
  Value reduceBlock(const Scan &scan, Int start, int64_t block) {
    Value step = alg::IndexOp::create(builder, nameOf(scan.index), builder.i32(block));
    Int position = start + step;
    IRMapping moved;
    moved.map(scan.index, Value(position));
    SmallVector<Value> conditions = substitute(builder, reduce.getConditions(), moved);
    // A prefix that ends within the index's own range cannot leave it.
    bool isIndex = scan.pivot.getDefiningOp<alg::IndexOp>() != nullptr;
    if (!isIndex)
      conditions.push_back(position >= 0);
    if (!isIndex || !scan.isPrefix || extentOf(scan.pivot) != extentOf(scan.index))
      conditions.push_back(position < extentOf(scan.index));
    SmallVector<Value> over = reduce.getOver();
    std::ranges::replace(over, scan.index, step);
    return alg::ReduceOp::create(builder, reduce.getCombiner(),
                                 substitute(builder, reduce.getValue(), moved).front(), over,
                                 ValueRange(), conditions);
  }

  alg::ReduceOp reduce;
  Builder builder;
  /// The points that the reduction takes as it is.
  double direct;
};

/// A matmul or a reduction into blocks ties its indices to tiles, so they cannot be replaced.
bool canSplit(alg::ReduceOp reduce) {
  Indices own = indicesOf(reduce->getOperands());
  return reduce.getWithin().empty() && llvm::none_of(reductionsBehind(reduce), [&](Operation *op) {
           auto inner = dyn_cast<alg::ReduceOp>(op);
           return !inner ||
                  llvm::any_of(inner.getOver(), [&](Value index) { return own.contains(index); });
         });
}

struct SplitScans : impl::SplitScansBase<SplitScans> {
  using Base::Base;

  void runOnOperation() override {
    alg::KernelOp kernel = getOperation();
    DictionaryAttr hints = kernel.getHintsAttr();
    for (alg::ReduceOp reduce : collect<alg::ReduceOp>(kernel)) {
      if (!canSplit(reduce))
        continue;
      // The blocks order a sum of numbers.
      if (batchInvariant && addsInTile(reduce))
        kernel.removeHintsAttr();
      for (alg::ReduceOp next = reduce; next;)
        next = Splitting(next).run();
      if (hints)
        kernel.setHintsAttr(hints);
    }
    eraseDeadOps(kernel);
  }
};

} // namespace
} // namespace octile::lowering
