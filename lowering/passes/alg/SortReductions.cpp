// Turns a reduction of the rows that name its result, `where to[t] == e`, into one over a range.
//
// As written, each result tests every row. Once the kernel has sorted the rows by their keys, it
// reads just its own, and a sum still takes them in a fixed order.

#include "lowering/analysis/Products.h"
#include "lowering/analysis/Work.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Sorting.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Expressions.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_SORTREDUCTIONS
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// The sort compares each key with each group too, so a row must have more points than that.
constexpr double kLeastWidth = 8;
constexpr double kSortLaunches = 3;

/// A condition that `key` is the index `group` of the result.
struct Keyed {
  Value condition;
  Value key;
  Value group;
};

std::optional<Keyed> matchKeyed(alg::ReduceOp reduce, Value condition) {
  auto test = condition.getDefiningOp<arith::CmpIOp>();
  if (!test || test.getPredicate() != arith::CmpIPredicate::eq)
    return std::nullopt;
  Indices whole(llvm::from_range, wholeIndices(reduce));
  for (unsigned side : {0, 1}) {
    Value group = test->getOperand(side);
    Value key = test->getOperand(1 - side);
    // The group will stand for the key, but means something else inside a reduction along it.
    auto captures = [&](alg::ReduceOp inner) {
      return llvm::is_contained(inner.getOver(), group) &&
             sliceOf(inner->getOperands()).contains(key.getDefiningOp());
    };
    if (group.getDefiningOp<alg::IndexOp>() && isRowKey(key) &&
        covers(whole, indicesOf(key).getArrayRef()) &&
        llvm::none_of(findInSlice<alg::ReduceOp>(reduce.getResult()), captures))
      return Keyed{condition, key, group};
  }
  return std::nullopt;
}

/// The select of `sum(select(to[t] == e, x[t], 0))`, which says the same as a `where`.
arith::SelectOp matchSelect(alg::ReduceOp reduce) {
  auto select = reduce.getValue().getDefiningOp<arith::SelectOp>();
  return select && reduce.getCombiner() == alg::Combiner::Sum &&
                 matchPattern(select.getFalseValue(), m_PosZeroFloat())
             ? select
             : nullptr;
}

bool repaysSort(alg::ReduceOp reduce, const Keyed &keyed) {
  Variation variation;
  Grains all = variation.ofAll(reduce->getOperands());
  double points = typicalPoints(all, 1);
  double pairs = typicalPoints(variation.of(keyed.condition));
  return points >= kLeastWidth * pairs &&
         points - points / typicalPoints(variation.of(keyed.group)) > kSortLaunches * kLaunchPoints;
}

bool readsFp8(alg::ReduceOp reduce) {
  return llvm::any_of(findInSlice<alg::LoadOp>(reduce.getValue()), [](alg::LoadOp load) {
    return alg::isFp8(load.getTensor().getType().getFormat());
  });
}

class Sorter {
public:
  explicit Sorter(bool keepsOrder) : keepsOrder(keepsOrder) {}

  /// Sorting copies the reductions behind one, so each is looked for afresh.
  void run(alg::KernelOp kernel) {
    for (bool changed = true; changed;)
      changed = llvm::any_of(collect<alg::StoreOp>(kernel), [&](alg::StoreOp store) {
        return llvm::any_of(findInSlice<alg::ReduceOp>(store->getOperands()),
                            [&](alg::ReduceOp reduce) { return sort(reduce); });
      });
  }

private:
  bool isWanted(alg::ReduceOp reduce, Value value, const Keyed &keyed) const {
    Variation variation;
    auto isMatmulOf = [&](Value summand) {
      return reduce.getCombiner() == alg::Combiner::Sum &&
             isMatmul(summand, reduce.getOver(), variation);
    };
    // A K loop can only run over a range, and cannot gather the steps of FP8 operands.
    if (isMatmulOf(value))
      return value == reduce.getValue() && !readsFp8(reduce);
    // Where a range starts changes the order of its sum, and depends on all the other rows.
    if ((keepsOrder && addsInTile(reduce)) || !repaysSort(reduce, keyed))
      return false;
    // The group will stand for the key. A sum that this made a matmul might be refused.
    Builder builder(reduce);
    return !isMatmulOf(substitute(builder, value, keyed.key, keyed.group));
  }

  bool sort(alg::ReduceOp reduce) {
    for (auto [number, condition] : llvm::enumerate(reduce.getConditions())) {
      std::optional<Keyed> keyed = matchKeyed(reduce, condition);
      if (keyed && isWanted(reduce, reduce.getValue(), *keyed)) {
        reduce.getConditionsMutable().erase(number);
        runOverRange(reduce, *keyed);
        return true;
      }
    }
    arith::SelectOp select = matchSelect(reduce);
    std::optional<Keyed> keyed = select ? matchKeyed(reduce, select.getCondition()) : std::nullopt;
    if (!keyed || !isWanted(reduce, select.getTrueValue(), *keyed))
      return false;
    reduce.getValueMutable().set(select.getTrueValue());
    runOverRange(reduce, *keyed);
    return true;
  }

  SortedRows &sortFor(alg::ReduceOp reduce, const Keyed &keyed) {
    for (auto &[key, rows] : sorts)
      if (key == keyed.key && rows.group() == keyed.group)
        return rows;
    Builder builder(reduce);
    Int key = builder(keyed.key);
    Value count = extentOf(keyed.group);
    Guards isGroup = {{key >= 0}, {key < count}};
    return sorts.emplace_back(key, SortedRows(key, count, isGroup, keyed.group)).second;
  }

  void runOverRange(alg::ReduceOp reduce, const Keyed &keyed) {
    Indices rows = indicesOf(keyed.key);
    SortedRows &sorted = sortFor(reduce, keyed);
    SmallVector<Value> over = {sorted.row()};
    llvm::copy_if(reduce.getOver(), std::back_inserter(over),
                  [&](Value index) { return !rows.contains(index); });
    reduce.getOverMutable().assign(over);
    sorted.permuteOperands(reduce);
    reduce.getConditionsMutable().append(sorted.range());
  }

  bool keepsOrder;
  /// Each sort so far, after its key.
  std::vector<std::pair<Value, SortedRows>> sorts;
};

struct SortReductions : impl::SortReductionsBase<SortReductions> {
  using Base::Base;

  void runOnOperation() override {
    Sorter(batchInvariant).run(getOperation());
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
