// Makes division cheap where it runs at every point of a map.
//
// An IEEE division takes about ten instructions and a branch, which would leave a quantiser short
// of the memory's speed. But its divisor is a scale that many points share. So that is inverted
// once, and one Newton step turns each product into the correctly rounded quotient.

#include "lowering/analysis/Variation.h"
#include "lowering/passes/Passes.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_HOISTRECIPROCALS
#include "lowering/passes/Passes.h.inc"

namespace {

Value divideByReciprocal(arith::DivFOp division) {
  Builder builder(division);
  auto multiply = [&](Value lhs, Value rhs) { return builder.createOrFold<arith::MulFOp>(lhs, rhs); };
  auto negate = [&](Value value) { return builder.createOrFold<arith::NegFOp>(value); };
  auto compare = [&](arith::CmpFPredicate predicate, Value lhs, Value rhs) {
    return builder(builder.createOrFold<arith::CmpFOp>(predicate, lhs, rhs));
  };
  // A subnormal divisor has no finite reciprocal, so both sides are lifted by a power of two.
  Value size = builder.createOrFold<math::AbsFOp>(division.getRhs());
  Value lift = compare(arith::CmpFPredicate::OLT, size, builder.f32(0x1p-126F))
                   .select(builder.f32(0x1p24F), builder.f32(1));
  Value divisor = multiply(division.getRhs(), lift);
  Value reciprocal = builder.createOrFold<arith::DivFOp>(builder.f32(1), divisor);

  Value dividend = multiply(division.getLhs(), lift);
  Value estimate = multiply(dividend, reciprocal);
  Value excess = math::FmaOp::create(builder, estimate, divisor, negate(dividend));
  Value quotient = math::FmaOp::create(builder, negate(excess), reciprocal, estimate);
  // A zero or an infinity makes the correction NaN, and then the estimate is right as it is.
  return compare(arith::CmpFPredicate::UNO, quotient, quotient).select(estimate, quotient);
}

struct HoistReciprocals : impl::HoistReciprocalsBase<HoistReciprocals> {
  void runOnOperation() override {
    Variation variation;
    SmallVector<arith::DivFOp> shared;
    for (tile::MapOp map : collect<tile::MapOp>(getOperation())) {
      auto changesAlong = [&](Value value) {
        return llvm::count(llvm::make_second_range(variation.of(value)), 1);
      };
      map.walk([&](arith::DivFOp division) {
        if (changesAlong(division.getRhs()) == 2)
          division.setFastmath(arith::FastMathFlags::afn);
        else if (changesAlong(division.getRhs()) < changesAlong(division))
          shared.push_back(division);
      });
    }
    for (arith::DivFOp division : shared) {
      division.replaceAllUsesWith(divideByReciprocal(division));
      division.erase();
    }
  }
};

} // namespace
} // namespace octile::lowering
