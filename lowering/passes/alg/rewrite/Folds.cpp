#include "lowering/passes/alg/rewrite/Folds.h"

#include "lowering/analysis/Bounds.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/analysis/Typical.h"
#include "lowering/analysis/Work.h"
#include "lowering/support/Combiners.h"
#include "lowering/support/Expressions.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {

static bool isFixedAndShort(Value index, int64_t most = kShortFold) {
  return getConstantIntValue(extentOf(index)).value_or(INT64_MAX) <= most;
}

/// Whether `index` reaches the rows that `value` reads through a load, as in `d[slot[t, j], n]`.
static bool picksRows(Value value, Value index) {
  return llvm::any_of(findInSlice<alg::LoadOp>(value), [&](alg::LoadOp load) {
    return llvm::any_of(findInSlice<alg::LoadOp>(load.getSubscripts()), [&](alg::LoadOp position) {
      return indicesOf(position.getResult()).contains(index) &&
             !covers(indicesOf(position.getResult()), indicesOf(load.getResult()).getArrayRef());
    });
  });
}

SmallVector<Value> findFoldedIndices(alg::ReduceOp reduce) {
  if (reduce.getOver().empty())
    return {};
  Variation variation;
  Value contiguous = variation.findContiguousIndex(reduce.getValue());
  Indices kept = indicesOf(reduce.getResult());
  SmallVector<Value> whole = wholeIndices(reduce);
  // Rows that a range limits are walked from its start, which a fold cannot do.
  auto isLimited = [&](Value index) {
    return llvm::any_of(reduce.getConditions(), [&](Value condition) {
      return matchBound(condition, index, kept.getArrayRef(), variation).has_value();
    });
  };
  auto isLong = [&](Value index) { return typicalValue(extentOf(index)) > kShortFold; };
  // Of several indices, a tile needs just one, and it should be one that can grow.
  Value longest = std::ranges::max(llvm::to_vector(reduce.getOver()), {}, [](Value index) {
    return std::pair(!isFixedAndShort(index), typicalValue(extentOf(index)));
  });
  SmallVector<Value> folded = llvm::filter_to_vector(whole, [&](Value index) {
    if (index != longest && (reduce.getType().isInteger() || isPairwise(reduce)))
      return !isLong(index);
    if (!kept.contains(contiguous))
      return false;
    // With rows that share its loads, as in a block of a scan, a fold pays at twice the length.
    if (isFixedAndShort(index, isPairwise(reduce) && kept.size() > 1 ? 2 * kShortFold : kShortFold))
      return true;
    return kept.size() > 1 && !isLimited(index) &&
           (!isLong(index) || (picksRows(reduce.getValue(), index) &&
                               typicalValue(extentOf(index), kTypicalGroups) <= 4 * kShortFold));
  });
  // Several short indices make a long way.
  if (folded.size() > 1)
    folded = {folded.back()};
  return folded;
}

bool isShort(alg::ReduceOp reduce) {
  return reduce.getWithin().empty() && reduce.getOver().size() == 1 &&
         isFixedAndShort(reduce.getOver().front());
}

bool foldAlong(alg::ReduceOp reduce, Value index) {
  Variation variation;
  auto changes = [&](Value value) { return variation.grain(value, index) != 0; };
  if (llvm::any_of(reductionsBehind(reduce),
                   [&](Operation *inner) { return changes(inner->getResult(0)); }))
    return false;

  Builder builder(reduce);
  bool isLast = reduce.getOver().size() == 1;
  SmallVector<Value> inner;
  SmallVector<Value> outer;
  for (Value condition : reduce.getConditions())
    (isLast || changes(condition) ? inner : outer).push_back(condition);
  Value own = alg::IndexOp::create(builder, nameOf(index), extentOf(index));
  Value term = substitute(
      builder, contribute(builder, reduce.getCombiner(), reduce.getValue(), inner), index, own);
  Value folded = alg::FoldOp::create(builder, reduce.getCombiner(), term, own);
  if (isLast) {
    reduce.replaceAllUsesWith(folded);
    reduce.erase();
    return true;
  }
  reduce.getValueMutable().set(folded);
  reduce.getConditionsMutable().assign(outer);
  reduce.getOverMutable().erase(llvm::find(reduce.getOver(), index) - reduce.getOver().begin());
  return true;
}

} // namespace octile::lowering
