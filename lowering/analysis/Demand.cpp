#include "lowering/analysis/Demand.h"

#include "lowering/analysis/Variation.h"

using namespace mlir;

namespace octile::lowering {

/// Adds the comparisons that follow from `guard`.
static void addParts(Guards &guards, Guard guard) {
  Operation *op = guard.condition.getDefiningOp();
  if (guard.holds ? isa<arith::AndIOp>(op) : isa<arith::OrIOp>(op))
    for (Value part : op->getOperands())
      addParts(guards, {part, guard.holds});
  else if (!llvm::is_contained(guards, guard))
    guards.push_back(guard);
}

Guards with(Guards guards, ValueRange conditions, bool holds) {
  for (Value condition : conditions)
    addParts(guards, {condition, holds});
  return guards;
}

std::optional<Order> matchOrder(Guard guard) {
  using enum arith::CmpIPredicate;
  auto compare = guard.condition.getDefiningOp<arith::CmpIOp>();
  if (!compare || !llvm::is_contained({slt, sle, sgt, sge}, compare.getPredicate()))
    return std::nullopt;
  arith::CmpIPredicate predicate =
      guard.holds ? compare.getPredicate() : arith::invertPredicate(compare.getPredicate());
  if (predicate == slt || predicate == sle)
    return Order{compare.getLhs(), compare.getRhs(), predicate == slt};
  return Order{compare.getRhs(), compare.getLhs(), predicate == sgt};
}

/// Inside a reduction, its indices take other values than those that the guards are about.
static Guards without(Guards guards, ValueRange over) {
  Variation variation;
  llvm::erase_if(guards, [&](Guard guard) {
    return llvm::any_of(over,
                        [&](Value index) { return variation.grain(guard.condition, index) != 0; });
  });
  return guards;
}

Demand::Demand(Block &block) {
  for (Operation &op : llvm::reverse(block))
    if (op.getNumResults() == 0 || guards.contains(op.getResult(0)))
      visit(&op);
}

void Demand::visit(Operation *op) {
  Guards own = op->getNumResults() == 0 ? Guards() : of(op->getResult(0));
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](alg::StoreOp store) {
        note(store.getValue(), with({}, store.getConditions()));
        note(store->getOperands().drop_front(), {});
      })
      .Case([&](alg::ReduceOp reduce) {
        Guards inside = without(own, reduce.getOver());
        note(reduce.getValue(), with(inside, reduce.getConditions()));
        note(reduce->getOperands().drop_front(), inside);
      })
      .Case<alg::ContractOp, alg::FoldOp>(
          [&](auto sum) { note(sum->getOperands(), without(own, sum.getOver())); })
      .Case([&](arith::SelectOp select) {
        note(select.getCondition(), own);
        note(select.getTrueValue(), with(own, select.getCondition()));
        note(select.getFalseValue(), with(own, select.getCondition(), /*holds=*/false));
      })
      .Case<arith::AndIOp, arith::OrIOp>([&](auto both) {
        // The right side matters only where the left leaves the answer open.
        note(both.getLhs(), own);
        note(both.getRhs(),
             both.getType().isInteger(1) ? with(own, both.getLhs(), isa<arith::AndIOp>(op)) : own);
      })
      .Default([&](Operation *) { note(op->getOperands(), own); });
}

void Demand::note(ValueRange values, const Guards &use) {
  for (Value value : values)
    if (auto [entry, isFirst] = guards.try_emplace(value, use); !isFirst)
      llvm::erase_if(entry->second, [&](Guard guard) { return !llvm::is_contained(use, guard); });
}

} // namespace octile::lowering
