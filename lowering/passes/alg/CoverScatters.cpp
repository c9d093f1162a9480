// Drops the clear ahead of a scatter that reaches every element.
//
// It does if its positions are those of a stable sort. The place of a point is then the number of
// points with smaller keys, plus the number of earlier ones with the same key.

#include "lowering/analysis/Interval.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Clears.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Expressions.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_COVERSCATTERS
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// Whether `lhs` and `rhs` are computed alike, given the pairs in `known`.
bool areAlike(Value lhs, Value rhs, IRMapping &known) {
  if (known.contains(lhs) || isa<alg::IndexOp, alg::SizeOp, alg::TensorOp>(lhs.getDefiningOp()))
    return known.lookupOrDefault(lhs) == rhs;
  auto compare = [&](Value left, Value right) { return success(areAlike(left, right, known)); };
  auto note = [&](Value left, Value right) { known.map(left, right); };
  return OperationEquivalence::isEquivalentTo(lhs.getDefiningOp(), rhs.getDefiningOp(), compare,
                                              note, OperationEquivalence::IgnoreLocations);
}

/// The comparison whose true points `value` counts along one index, or null.
arith::CmpIOp matchCount(Value value) {
  auto count = value.getDefiningOp<alg::ReduceOp>();
  auto term = count ? count.getValue().getDefiningOp<arith::SelectOp>() : nullptr;
  if (!term || count.getCombiner() != alg::Combiner::Sum || count.getOver().size() != 1 ||
      !count.getWithin().empty() || !matchPattern(term.getTrueValue(), m_One()) ||
      !matchPattern(term.getFalseValue(), m_Zero()))
    return {};
  return term.getCondition().getDefiningOp<arith::CmpIOp>();
}

class Sort {
public:
  /// The number of points, if `smaller + earlier` takes every value below that, or else null.
  Value match(Value smaller, Value earlier) {
    return matchEarlier(earlier) && matchSmaller(smaller) ? extentOf(point) : Value();
  }

private:
  bool matchEarlier(Value value) {
    arith::CmpIOp same = matchCount(value);
    auto count = value.getDefiningOp<alg::ReduceOp>();
    if (!same || same.getPredicate() != arith::CmpIPredicate::eq ||
        count.getConditions().size() != 1)
      return false;
    std::optional<Order> order = matchOrder({count.getConditions().front()});
    if (!order || !order->isStrict || order->small != count.getOver().front() ||
        !order->large.getDefiningOp<alg::IndexOp>())
      return false;
    point = order->large;
    bool isOwnFirst = indicesOf(same.getLhs()).contains(point);
    key = withoutClamps(same->getOperand(isOwnFirst ? 0 : 1));
    return isKeyOf(same->getOperand(isOwnFirst ? 1 : 0), count);
  }

  bool matchSmaller(Value value) {
    // The count may have been stored for each key.
    Value tableIndex;
    if (auto load = value.getDefiningOp<alg::LoadOp>()) {
      alg::StoreOp table = findTable(load);
      if (!table || load.getSubscripts().size() != 1)
        return false;
      Builder builder(load);
      tableIndex = table.getSubscripts().front();
      if (withoutClamps(builder(load.getSubscripts().front()).clampTo(extentOf(tableIndex))) != key)
        return false;
      value = table.getValue();
    }
    arith::CmpIOp below = matchCount(value);
    auto count = value.getDefiningOp<alg::ReduceOp>();
    std::optional<Order> order = below ? matchOrder({below}) : std::nullopt;
    return order && order->isStrict && count.getConditions().empty() &&
           withoutClamps(order->large) == (tableIndex ? tableIndex : key) &&
           isKeyOf(order->small, count);
  }

  /// Whether `value` is the key of the other point, which `count` runs over.
  bool isKeyOf(Value value, alg::ReduceOp count) {
    Value other = count.getOver().front();
    IRMapping known;
    known.map(point, other);
    return indicesOf(key).size() == 1 && extentOf(other) == extentOf(point) &&
           areAlike(key, withoutClamps(value), known);
  }

  Value point;
  Value key;
};

/// How many elements `scatter` fills from the first on, or null if it may leave gaps.
Value findFilled(alg::StoreOp scatter) {
  if (scatter.getAtomic() || !scatter.getConditions().empty() ||
      scatter.getSubscripts().size() != 1)
    return {};
  auto place = scatter.getSubscripts().front().getDefiningOp<arith::AddIOp>();
  if (!place)
    return {};
  Value count = Sort().match(place.getLhs(), place.getRhs());
  return count ? count : Sort().match(place.getRhs(), place.getLhs());
}

void cover(ClearedWorkspace workspace) {
  auto [tensor, clear, scatter] = workspace;
  Value filled = findFilled(scatter);
  if (!filled)
    return;
  clear.erase();
  Value extent = tensor.getShape().front();
  if (isAtMost(extent, filled))
    return;
  tensor.setPartial(true);
  for (alg::LoadOp load : loadsOf(tensor)) {
    Builder builder(load);
    zeroUnless(load, builder(load.getSubscripts().front()).clampTo(extent) < filled);
  }
}

struct CoverScatters : impl::CoverScattersBase<CoverScatters> {
  void runOnOperation() override { rewriteClears(getOperation(), cover); }
};

} // namespace
} // namespace octile::lowering
