#include "lowering/analysis/Interval.h"

#include "lowering/analysis/Variation.h"
#include "lowering/support/Expressions.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {

bool isOfSizes(Value value) {
  return value.getType().isInteger(32) &&
         llvm::none_of(sliceOf(value), llvm::IsaPred<alg::IndexOp, alg::LoadOp>);
}

std::pair<Value, int64_t> peelConstant(Value value) {
  Operation *op = value.getDefiningOp();
  for (unsigned side = 0; side < 2 && isa<arith::AddIOp, arith::SubIOp>(op); ++side) {
    std::optional<int64_t> step = getConstantIntValue(op->getOperand(side));
    if (!step || (side == 0 && isa<arith::SubIOp>(op)))
      continue;
    auto [base, offset] = peelConstant(op->getOperand(1 - side));
    return {base, isa<arith::AddIOp>(op) ? offset + *step : offset - *step};
  }
  return {value, 0};
}

bool isAtMost(Value lhs, Value rhs) {
  auto fromAbove = [&](Value part) { return isAtMost(part, rhs); };
  auto fromBelow = [&](Value part) { return isAtMost(lhs, part); };
  Operation *left = lhs.getDefiningOp();
  Operation *right = rhs.getDefiningOp();
  if (isa<arith::MaxSIOp>(left))
    return llvm::all_of(left->getOperands(), fromAbove);
  if (isa<arith::MinSIOp>(right))
    return llvm::all_of(right->getOperands(), fromBelow);
  if ((isa<arith::MinSIOp>(left) && llvm::any_of(left->getOperands(), fromAbove)) ||
      (isa<arith::MaxSIOp>(right) && llvm::any_of(right->getOperands(), fromBelow)))
    return true;
  auto [base, offset] = peelConstant(lhs);
  auto [otherBase, otherOffset] = peelConstant(rhs);
  if (base == otherBase)
    return offset <= otherOffset;
  std::optional<int64_t> most = getConstantIntValue(base);
  std::optional<int64_t> least =
      otherBase.getDefiningOp<alg::SizeOp>() ? 0 : getConstantIntValue(otherBase);
  return most && least && *most + offset <= *least + otherOffset;
}

namespace {

/// A select has two arms, so the walk could take exponential time.
constexpr int kDeepest = 6;

class Intervals {
public:
  explicit Intervals(Builder &builder) : builder(builder) {}

  Interval of(Value value, const Guards &guards, int depth) {
    if (isOfSizes(value))
      return {value, value};
    Interval interval = depth < kDeepest ? ofOperands(value, guards, depth + 1) : Interval();
    for (Guard guard : guards)
      narrow(interval, value, guard);
    return interval;
  }

private:
  Value lesser(Value lhs, Value rhs) { return lhs && rhs ? builder(lhs).min(rhs) : Value(); }
  Value greater(Value lhs, Value rhs) { return lhs && rhs ? builder(lhs).max(rhs) : Value(); }
  static Value either(Value both, Value lhs, Value rhs) { return both ? both : lhs ? lhs : rhs; }

  Interval ofOperands(Value value, const Guards &guards, int depth) {
    Operation *op = value.getDefiningOp();
    if (auto select = dyn_cast<arith::SelectOp>(op)) {
      Interval yes = of(select.getTrueValue(), with(guards, select.getCondition()), depth);
      Interval no = of(select.getFalseValue(), with(guards, select.getCondition(), false), depth);
      return {lesser(yes.lowest, no.lowest), greater(yes.highest, no.highest)};
    }
    if (isa<alg::IndexOp>(op))
      return {builder.i32(0), builder(extentOf(value)) - 1};
    if (!isa<arith::MinSIOp, arith::MaxSIOp, arith::FloorDivSIOp>(op))
      return {};
    Interval lhs = of(op->getOperand(0), guards, depth);
    Interval rhs = of(op->getOperand(1), guards, depth);
    Value low = lesser(lhs.lowest, rhs.lowest);
    Value high = greater(lhs.highest, rhs.highest);
    if (isa<arith::MinSIOp>(op))
      return {low, either(lesser(lhs.highest, rhs.highest), lhs.highest, rhs.highest)};
    if (isa<arith::MaxSIOp>(op))
      return {either(greater(lhs.lowest, rhs.lowest), lhs.lowest, rhs.lowest), high};
    int64_t divisor = getConstantIntValue(op->getOperand(1)).value_or(0);
    if (!lhs.lowest || !lhs.highest || divisor <= 0)
      return {};
    return {builder(lhs.lowest).floorDiv(divisor), builder(lhs.highest).floorDiv(divisor)};
  }

  /// Takes an end that is still open from a comparison of `value` with sizes.
  void narrow(Interval &interval, Value value, Guard guard) {
    std::optional<Order> order = matchOrder(guard);
    if (order && order->small == value && !interval.highest && isOfSizes(order->large))
      interval.highest = builder(order->large) - (order->isStrict ? 1 : 0);
    if (order && order->large == value && !interval.lowest && isOfSizes(order->small))
      interval.lowest = builder(order->small) + (order->isStrict ? 1 : 0);
  }

  Builder &builder;
};

} // namespace

Interval buildInterval(Builder &builder, Value value, const Guards &guards) {
  return Intervals(builder).of(value, guards, 0);
}

Value withoutClamps(Value value) {
  Operation *op = value.getDefiningOp();
  if (!isa<arith::MinSIOp, arith::MaxSIOp>(op) || !isOfSizes(op->getOperand(1)))
    return value;
  Builder builder(op);
  auto [lowest, highest] = buildInterval(builder, op->getOperand(0), {});
  bool isIdle = isa<arith::MinSIOp>(op) ? highest && isAtMost(highest, op->getOperand(1))
                                        : lowest && isAtMost(op->getOperand(1), lowest);
  return isIdle ? withoutClamps(op->getOperand(0)) : value;
}

} // namespace octile::lowering
