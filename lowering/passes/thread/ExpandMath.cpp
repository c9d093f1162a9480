// expand-math: rewrites the functions that Hopper has no instruction for into those that it has.
//
// Every expansion is free of branches, and right for NaN and infinities. docs/language.md bounds
// their errors. The polynomials are minimax fits.

#include "lowering/analysis/Pinned.h"
#include "lowering/dialects/thread/Formats.h"
#include "lowering/dialects/thread/Thread.h"
#include "lowering/passes/thread/Passes.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

#include <limits>
#include <numbers>

using namespace mlir;

namespace octile::lowering {

#define GEN_PASS_DEF_EXPANDMATH
#include "lowering/passes/thread/Passes.h.inc"

namespace {

using Predicate = arith::CmpFPredicate;
using thread::Function;

constexpr float kSmallestNormal = 0x1p-126F;
/// Multiplying by this power of two makes any subnormal number normal.
constexpr float kLiftExponent = 24;
constexpr float kLift = 0x1p24F;

/// Builds the expansions, ahead of the op that they replace.
class Expander {
public:
  explicit Expander(Operation *op) : b(op->getLoc(), op) {}

  Value exp2(Value x) {
    // Moving the exponent, where ptxas would halve and square, keeps tiny powers of two exact.
    Value tiny = compare(Predicate::OLT, x, -126);
    Value power = approximate(Function::Exp2, select(tiny, add(x, real(kLiftExponent)), x));
    return select(tiny, mul(power, real(1 / kLift)), power);
  }

  /// Rounding the product costs about as much as an error of one ulp in x would.
  Value exp(Value x) { return approximate(Function::Exp2, mul(x, real(std::numbers::log2e))); }

  Value log2(Value x) {
    // Near 1 the hardware's error is absolute, so use log(x) = 2 atanh((x - 1) / (x + 1)) there.
    Value ratio = mul(add(x, real(-1)), approximate(Function::Reciprocal, add(x, real(1))));
    std::array<double, 7> series{};
    for (auto [i, term] : llvm::enumerate(series))
      term = 2 * std::numbers::log2e / static_cast<double>((2 * i) + 1);
    Value near = mul(ratio, polynomial(mul(ratio, ratio), series));
    Value far = thread::ApproximateOp::create(b, Function::Log2, x, /*flush=*/false);
    return select(isBetween(x, 0.5, 2), near, far);
  }

  /// ceil(log2(x)) or floor(log2(x)), exactly: both can be read off the exponent field.
  Value wholeLog2(Value x, bool up) {
    constexpr int32_t kFractionBits = 23;
    constexpr float kBias = 127;
    Value tiny = compare(Predicate::OLT, x, kSmallestNormal);
    Value normal = select(tiny, mul(x, real(kLift)), x);
    Value bits = arith::BitcastOp::create(b, b.getI32Type(), normal);
    if (up)
      bits = arith::AddIOp::create(b, bits, integer((1 << kFractionBits) - 1));
    Value field = arith::ShRUIOp::create(b, bits, integer(kFractionBits));
    Value exponent = add(arith::SIToFPOp::create(b, b.getF32Type(), field),
                         select(tiny, real(-kBias - kLiftExponent), real(-kBias)));
    Value ordinary = isBetween(x, 0, std::numeric_limits<double>::infinity());
    return select(ordinary, exponent, approximate(Function::Log2, normal));
  }

  Value rsqrt(Value x) {
    return thread::ApproximateOp::create(b, Function::Rsqrt, x, /*flush=*/false);
  }

  Value tanh(Value x, bool relative) {
    // 1 - 2 / (exp(2 |x|) + 1)
    Value size = math::AbsFOp::create(b, x);
    Value growth = approximate(Function::Exp2, mul(size, real(2 * std::numbers::log2e)));
    Value share = approximate(Function::Reciprocal, add(growth, real(1)));
    Value far = math::CopySignOp::create(b, fma(share, real(-2), real(1)), x);
    if (!relative)
      return far;
    Value square = mul(x, x);
    Value cubic = polynomial(square, {-0.333323419, 0.133081734, -0.0519477911, 0.0151952002});
    return select(compare(Predicate::OLT, size, 0.625), mul(x, fma(cubic, square, real(1))), far);
  }

  Value erf(Value x, bool relative) {
    // This fits log2(1 - erf |x|) up to 4, and keeps falling after that.
    Value size = math::AbsFOp::create(b, x);
    Value tail = mul(
        size, polynomial(size, {-1.62790789, -0.918427771, -0.148422335, 0.0281139556,
                                -6.05807778e-4, -1.59727864e-3, 4.79952792e-4, -4.96692151e-5}));
    Value far = math::CopySignOp::create(
        b, arith::SubFOp::create(b, real(1), approximate(Function::Exp2, tail)), x);
    if (!relative)
      return far;
    Value near = mul(x, polynomial(mul(x, x), {1.12837911, -0.376119286, 0.112737335, -0.026360197,
                                               0.00415877765}));
    return select(compare(Predicate::OLT, size, 0.75), near, far);
  }

  /// Measures the angle in turns, so that removing whole periods is exact. 1/2pi is held in two
  /// floats, so that the large RoPE angles of a long context keep their accuracy.
  Value wave(Value x, bool isCosine) {
    constexpr double kTurnsInRadian = 0.5 * std::numbers::inv_pi;
    constexpr double kLeading = static_cast<float>(kTurnsInRadian);
    Value periods = math::RoundEvenOp::create(b, mul(x, real(-kLeading)));
    Value turns = fma(x, real(kTurnsInRadian - kLeading), fma(x, real(kLeading), periods));
    turns = sub(turns, math::RoundEvenOp::create(b, turns));
    Value size = math::AbsFOp::create(b, turns);
    Value quarter =
        isCosine ? sub(real(0.25), size)
                 : math::CopySignOp::create(
                       b, select(compare(Predicate::OGT, size, 0.25), sub(real(0.5), size), size),
                       turns);
    // The series of sin(2 pi q), for q up to a quarter.
    std::array<double, 7> series{};
    double term = 1 / kTurnsInRadian;
    for (auto [i, coefficient] : llvm::enumerate(series))
      coefficient = std::exchange(term, -term / (kTurnsInRadian * kTurnsInRadian *
                                                 static_cast<double>((2 * i + 2) * (2 * i + 3))));
    return mul(quarter, polynomial(mul(quarter, quarter), series));
  }

  Value round(Value x, alg::Format format) {
    return thread::decode(b, format, thread::encode(b, format, x), 1).front();
  }

  /// lhs + rhs or lhs - rhs as a fused multiply-add, if either is a product with no other use.
  Value fuse(Value lhs, Value rhs, bool subtract) {
    auto withSign = [&](Value value) -> Value {
      return subtract ? b.createOrFold<arith::NegFOp>(value) : value;
    };
    auto isFree = [](arith::MulFOp product) {
      return product && product->hasOneUse() && !isPinned(product);
    };
    if (auto product = rhs.getDefiningOp<arith::MulFOp>(); isFree(product))
      return fma(withSign(product.getLhs()), product.getRhs(), lhs);
    if (auto product = lhs.getDefiningOp<arith::MulFOp>(); isFree(product))
      return fma(product.getLhs(), product.getRhs(), withSign(rhs));
    return {};
  }

private:
  /// Horner's rule. The constant term comes first.
  Value polynomial(Value x, ArrayRef<double> coefficients) {
    Value sum = real(coefficients.back());
    for (double coefficient : llvm::reverse(coefficients.drop_back()))
      sum = fma(sum, x, real(coefficient));
    return sum;
  }

  /// One instruction, which takes and gives subnormal numbers as zero.
  Value approximate(Function function, Value x) {
    return thread::ApproximateOp::create(b, function, x, /*flush=*/true);
  }

  Value isBetween(Value x, double low, double high) {
    Value above = compare(Predicate::OGT, x, low);
    return arith::AndIOp::create(b, above, compare(Predicate::OLT, x, high));
  }
  Value compare(Predicate predicate, Value x, double limit) {
    return arith::CmpFOp::create(b, predicate, x, real(limit));
  }
  Value select(Value condition, Value yes, Value no) {
    return arith::SelectOp::create(b, condition, yes, no);
  }
  Value add(Value x, Value y) { return arith::AddFOp::create(b, x, y); }
  Value sub(Value x, Value y) { return arith::SubFOp::create(b, x, y); }
  Value mul(Value x, Value y) { return arith::MulFOp::create(b, x, y); }
  Value fma(Value x, Value y, Value z) { return math::FmaOp::create(b, x, y, z); }
  Value real(double value) {
    return arith::ConstantOp::create(b, b.getF32FloatAttr(static_cast<float>(value)));
  }
  Value integer(int32_t value) { return arith::ConstantOp::create(b, b.getI32IntegerAttr(value)); }

  ImplicitLocOpBuilder b;
};

Value expandWholeLog2(Operation *op) {
  if (!isa<math::CeilOp, math::FloorOp>(op))
    return {};
  auto log = op->getOperand(0).getDefiningOp<math::Log2Op>();
  return log ? Expander(op).wholeLog2(log.getOperand(), isa<math::CeilOp>(op)) : Value();
}

/// False if the result is only added to a constant of 1 or more, as in GELU. That would round away
/// the accuracy near zero, which takes half the instructions.
bool needsRelativeAccuracy(Operation *op) {
  auto isLarge = [](Value value) {
    APFloat constant(0.0F);
    return matchPattern(value, m_ConstantFloat(&constant)) &&
           std::abs(constant.convertToFloat()) >= 1;
  };
  return isPinned(op) || !llvm::all_of(op->getUsers(), [&](Operation *user) {
           return isa<arith::AddFOp, arith::SubFOp>(user) &&
                  llvm::any_of(user->getOperands(), isLarge);
         });
}

Value expandFunction(Operation *op) {
  Expander expander(op);
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](math::ExpOp exp) { return expander.exp(exp.getOperand()); })
      .Case([&](math::Exp2Op exp) { return expander.exp2(exp.getOperand()); })
      .Case([&](math::Log2Op log) { return expander.log2(log.getOperand()); })
      .Case([&](math::SinOp sin) { return expander.wave(sin.getOperand(), /*isCosine=*/false); })
      .Case([&](math::CosOp cos) { return expander.wave(cos.getOperand(), /*isCosine=*/true); })
      .Case([&](math::RsqrtOp rsqrt) { return expander.rsqrt(rsqrt.getOperand()); })
      .Case([&](math::TanhOp tanh) {
        return expander.tanh(tanh.getOperand(), needsRelativeAccuracy(op));
      })
      .Case([&](math::ErfOp erf) {
        return expander.erf(erf.getOperand(), needsRelativeAccuracy(op));
      })
      .Case([&](alg::RoundOp round) { return expander.round(round.getValue(), round.getFormat()); })
      .Default(Value());
}

Value fuseMultiplyAdd(Operation *op) {
  if (!isa<arith::AddFOp, arith::SubFOp>(op))
    return {};
  return Expander(op).fuse(op->getOperand(0), op->getOperand(1), isa<arith::SubFOp>(op));
}

/// Replaces each op for which `rewrite` gives a value, and erases the ops that it absorbed.
void rewriteAll(Operation *root, Value (*rewrite)(Operation *)) {
  root->walk([&](Operation *op) {
    Value replacement = rewrite(op);
    if (!replacement)
      return;
    SetVector<Operation *> inputs;
    for (Value operand : op->getOperands())
      if (Operation *input = operand.getDefiningOp())
        inputs.insert(input);
    op->getResult(0).replaceAllUsesWith(replacement);
    op->erase();
    for (Operation *input : inputs)
      if (isa<arith::MulFOp, math::Log2Op>(input) && input->use_empty())
        input->erase();
  });
}

/// A store rounds by itself, so it can take a value from before a rounding to the same format.
void skipRounding(tile::StoreOp store) {
  auto round = store.getValue().getDefiningOp<alg::RoundOp>();
  if (round && !store.getAdd() && round.getFormat() == store.getTensor().getType().getFormat())
    store.getValueMutable().set(round.getValue());
}

struct ExpandMath : impl::ExpandMathBase<ExpandMath> {
  void runOnOperation() override {
    getOperation().walk(skipRounding);
    rewriteAll(getOperation(), expandWholeLog2);
    rewriteAll(getOperation(), expandFunction);
    rewriteAll(getOperation(), fuseMultiplyAdd);
  }
};

} // namespace
} // namespace octile::lowering
