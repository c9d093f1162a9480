#include "lowering/analysis/LowerBound.h"

#include <cmath>

using namespace mlir;

namespace octile::lowering {
namespace {

constexpr double kUnbounded = -std::numeric_limits<double>::infinity();
/// Expressions share their parts, so a walk without a limit could take exponential time.
constexpr int kMaxDepth = 12;

std::optional<double> constantOf(Value value) {
  APFloat constant(0.0F);
  if (!matchPattern(value, m_ConstantFloat(&constant)))
    return std::nullopt;
  return constant.convertToFloat();
}

/// `value` is at least `bound`, in one arm of a select.
struct Fact {
  Value value;
  double bound = kUnbounded;
};

Fact factOf(Value condition, bool holds) {
  using enum arith::CmpFPredicate;
  auto test = condition.getDefiningOp<arith::CmpFOp>();
  if (!test || !llvm::is_contained({OGT, OGE, OLT, OLE}, test.getPredicate()))
    return {};
  bool lhsIsLarger = llvm::is_contained({OGT, OGE}, test.getPredicate()) == holds;
  return {test->getOperand(lhsIsLarger ? 0 : 1),
          constantOf(test->getOperand(lhsIsLarger ? 1 : 0)).value_or(kUnbounded)};
}

double boundOf(Value value, Fact fact, int depth);

double boundOfResult(Operation *op, Fact fact, int depth) {
  auto operand = [&](unsigned number) { return boundOf(op->getOperand(number), fact, depth); };
  auto ifNotNegative = [](double bound) { return bound >= 0 ? bound : kUnbounded; };
  return TypeSwitch<Operation *, double>(op)
      .Case([&](arith::SelectOp select) {
        Value condition = select.getCondition();
        return std::min(boundOf(select.getTrueValue(), factOf(condition, true), depth),
                        boundOf(select.getFalseValue(), factOf(condition, false), depth));
      })
      .Case([&](arith::AddFOp) { return operand(0) + operand(1); })
      .Case([&](arith::MulFOp) {
        double lhs = operand(0);
        return lhs < 0 ? kUnbounded : lhs * ifNotNegative(operand(1));
      })
      .Case([&](arith::DivFOp divide) {
        double divisor = constantOf(divide.getRhs()).value_or(0);
        return divisor > 0 ? operand(0) / divisor : kUnbounded;
      })
      .Case([&](math::AbsFOp) { return std::max(0.0, operand(0)); })
      .Case([&](math::SqrtOp) { return std::sqrt(std::max(0.0, operand(0))); })
      .Case([&](math::ExpOp) { return std::exp(operand(0)); })
      .Case([&](math::Exp2Op) { return std::exp2(operand(0)); })
      .Case([&](math::Log2Op) { return std::log2(operand(0)); })
      .Case([&](math::CeilOp) { return operand(0); })
      .Case([&](math::FloorOp) { return operand(0) - 1; })
      .Case([&](alg::RoundOp round) {
        bool keepsRange =
            round.getFormat() == alg::Format::E8M0 || round.getFormat() == alg::Format::BF16;
        return keepsRange ? ifNotNegative(operand(0)) / 2 : kUnbounded;
      })
      .Default(kUnbounded);
}

double boundOf(Value value, Fact fact, int depth) {
  double bound = kUnbounded;
  if (std::optional<double> constant = constantOf(value))
    bound = *constant;
  else if (value.getDefiningOp() && depth < kMaxDepth)
    bound = boundOfResult(value.getDefiningOp(), fact, depth + 1);
  // An f32 underflows where this double does not.
  if (bound > 0 && bound < std::numeric_limits<float>::min())
    bound = 0;
  // Unlike std::max, fmax takes the NaN of a meaningless bound for no bound.
  return std::fmax(bound, value == fact.value ? fact.bound : kUnbounded);
}

} // namespace

double lowerBound(Value value) { return boundOf(value, {}, 0); }

} // namespace octile::lowering
