// Makes division cheap where it runs at every point of a map.
//
// An IEEE division takes about ten instructions and a branch, which would leave a quantiser short
// of the memory's speed. But its divisor is a scale that many points share. So that is inverted
// once, into two numbers whose sum is good to 43 bits, and each quotient takes two instructions.
// Under one in a million differs from the IEEE quotient, by lying that close to a tie, and none
// does if the divisor has at most 17 significant bits. Beyond 2^100 or 2^-100 the error is one ulp.

#include "lowering/analysis/LowerBound.h"
#include "lowering/analysis/Pinned.h"
#include "lowering/analysis/Variation.h"
#include "lowering/passes/thread/Passes.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_HOISTRECIPROCALS
#include "lowering/passes/thread/Passes.h.inc"

namespace {

/// Whether the divisor is known to be positive, and to have a finite reciprocal.
bool hasTameDivisor(arith::DivFOp division) { return lowerBound(division.getRhs()) > 0x1p-120; }

Value invert(Builder &builder, Value value) {
  if (matchPattern(value, m_Constant()))
    return builder.createOrFold<arith::DivFOp>(builder.f32(1), value);
  return thread::ApproximateOp::create(builder, thread::Function::Reciprocal, value,
                                       /*flush=*/true);
}

/// A power of two that brings `divisor` to where both parts of its reciprocal are normal.
Value buildScale(Builder &builder, Value divisor) {
  Value size = builder.createOrFold<math::AbsFOp>(divisor);
  auto sizeIs = [&](arith::CmpFPredicate predicate, float limit) {
    return builder(builder.createOrFold<arith::CmpFOp>(predicate, size, builder.f32(limit)));
  };
  Value scale =
      sizeIs(arith::CmpFPredicate::OLT, 0x1p-90F).select(builder.f32(0x1p40F), builder.f32(1));
  return sizeIs(arith::CmpFPredicate::OGT, 0x1p90F).select(builder.f32(0x1p-40F), scale);
}

Value divideByShared(arith::DivFOp division) {
  Builder builder(division);
  auto multiply = [&](Value lhs, Value rhs) {
    return builder.createOrFold<arith::MulFOp>(lhs, rhs);
  };
  Value scale = hasTameDivisor(division) && !matchPattern(division.getRhs(), m_Constant())
                    ? builder.f32(1)
                    : buildScale(builder, division.getRhs());
  Value divisor = multiply(division.getRhs(), scale);
  Value estimate = invert(builder, divisor);

  // The high part is made slightly too small, so that both parts have the same sign. That preserves
  // infinities and the sign of zero. The maximum replaces the NaN that a divisor of zero or
  // infinity gives.
  Value high = multiply(estimate, builder.f32(1 - 0x1p-22F));
  Value shortfall = math::FmaOp::create(builder, builder.createOrFold<arith::NegFOp>(divisor), high,
                                        builder.f32(1));
  Value low =
      multiply(estimate, arith::MaxNumFOp::create(builder, shortfall, builder.f32(0x1p-30F)));

  Value dividend = multiply(division.getLhs(), scale);
  return math::FmaOp::create(builder, dividend, high, multiply(dividend, low));
}

/// A division that is good to two ulp, for a divisor that changes at every point.
Value divideByOwn(arith::DivFOp division) {
  Builder builder(division);
  Value scale = hasTameDivisor(division) ? builder.f32(1) : buildScale(builder, division.getRhs());
  Value reciprocal = invert(builder, builder.createOrFold<arith::MulFOp>(division.getRhs(), scale));
  Value dividend = builder.createOrFold<arith::MulFOp>(division.getLhs(), scale);
  return builder.createOrFold<arith::MulFOp>(reciprocal, dividend);
}

struct HoistReciprocals : impl::HoistReciprocalsBase<HoistReciprocals> {
  void runOnOperation() override {
    Variation variation;
    auto changesAlong = [&](Value value) {
      return llvm::count(llvm::make_second_range(variation.of(value)), 1);
    };
    SmallVector<std::pair<arith::DivFOp, Value>> quotients;
    for (tile::MapOp map : collect<tile::MapOp>(getOperation())) {
      for (arith::DivFOp division : collect<arith::DivFOp>(map)) {
        if (isPinned(division))
          continue;
        if (changesAlong(division.getRhs()) == 2)
          quotients.emplace_back(division, divideByOwn(division));
        else if (changesAlong(division.getRhs()) < changesAlong(division))
          quotients.emplace_back(division, divideByShared(division));
      }
    }
    // The ops are replaced last, so that the analyses see each division as it was written.
    for (auto [division, quotient] : quotients) {
      division.replaceAllUsesWith(quotient);
      division.erase();
    }
  }
};

} // namespace
} // namespace octile::lowering
