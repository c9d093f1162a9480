// Turns each sum that is a matmul into an alg.contract, by sorting the factors of its product.
//
// A factor that changes at every step of the sum is an operand, one that is constant on blocks is a
// scale, and one that does not depend on the sum moves outside it. No recipe is named: per-tensor,
// per-row and block scaling differ only in the grains of their factors.
//
// An operand that is not a tensor as it lies in memory goes through a workspace. `fuse-operands`
// may later compute it in the matmul's own launch.

#include "lowering/analysis/Operands.h"
#include "lowering/analysis/Products.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Scales.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_FACTORSCALES
#include "lowering/passes/alg/Passes.h.inc"

namespace {

InFlightDiagnostic refuse(Location location, const Twine &reason, const Twine &wayRound) {
  InFlightDiagnostic error = emitError(location, reason);
  error.attachNote() << wayRound;
  return error;
}

class Factoring {
public:
  Factoring(alg::ReduceOp sum, Value index) : sum(sum), index(index), builder(sum) {}

  /// What replaces the sum, or null after an error. The tensor cores take one index, and an
  /// ordinary reduction of their results takes any others.
  Value run() {
    SmallVector<Value> otherConditions;
    for (Value condition : sum.getConditions())
      (sum.getOver().size() == 1 || variation.grain(condition, index) != 0 ? conditions
                                                                           : otherConditions)
          .push_back(condition);
    SmallVector<Value> others = sum.getOver();
    llvm::erase(others, index);
    Value total = rewrite(sum.getValue());
    if (!total || others.empty())
      return total;
    return alg::ReduceOp::create(builder, alg::Combiner::Sum, total, others, sum.getWithin(),
                                 otherConditions);
  }

private:
  /// What replaces the sum of `summand`, or null after an error.
  Value rewrite(Value summand) {
    if (!isMatmul(summand, index, variation))
      return alg::ReduceOp::create(builder, alg::Combiner::Sum, summand, index, ValueRange(),
                                   conditions);
    Operation *op = summand.getDefiningOp();
    if (!isa<arith::AddFOp, arith::SubFOp>(op))
      return contract(summand);
    IRMapping terms;
    for (Value term : op->getOperands()) {
      Value total = rewrite(term);
      if (!total)
        return {};
      terms.map(term, total);
    }
    return builder.clone(*op, terms)->getResult(0);
  }

  void collectFactors(Value value, SmallVectorImpl<Value> &factors) {
    Operation *op = variation.grain(value, index) == 0 ? nullptr : value.getDefiningOp();
    if (auto product = dyn_cast_if_present<arith::MulFOp>(op)) {
      collectFactors(product.getLhs(), factors);
      collectFactors(product.getRhs(), factors);
    } else if (auto quotient = dyn_cast_if_present<arith::DivFOp>(op)) {
      collectFactors(quotient.getLhs(), factors);
      factors.push_back(
          arith::DivFOp::create(builder, op->getLoc(), builder.f32(1), quotient.getRhs()));
    } else if (auto negation = dyn_cast_if_present<arith::NegFOp>(op)) {
      collectFactors(negation.getOperand(), factors);
      factors.push_back(builder.f32(-1));
    } else {
      factors.push_back(value);
    }
  }

  LogicalResult checkOperand(Value factor) {
    if (alg::operandFormat(factor) && isComputed(factor))
      return success();
    for (arith::FloorDivSIOp block : findInSlice<arith::FloorDivSIOp>(factor))
      if (auto size = block.getRhs().getDefiningOp<alg::SizeOp>();
          size && variation.grain(block, index) != 0)
        return refuse(block.getLoc(), "the length of a scale block must be known at compile time",
                      "fix it with '--size " + size.getName() + "=128'");
    if (alg::operandFormat(factor))
      return success();
    return refuse(factor.getLoc(),
                  "a matmul multiplies two tensors of e4m3, e5m2, bf16 or f16, but this factor is "
                  "none of those, and it changes at every step of '" +
                      nameOf(index) + "'",
                  "cast it, as in 'bf16(x[m, " + nameOf(index) +
                      "])', or make it a scale that is constant on blocks of 32, such as 's[m, " +
                      nameOf(index) + "/32]'");
  }

  LogicalResult checkOperands(ArrayRef<Value> factors) {
    if (llvm::any_of(factors, [&](Value factor) { return failed(checkOperand(factor)); }))
      return failure();
    if (factors.size() != 2)
      return refuse(sum.getLoc(),
                    "a matmul multiplies two tensors, but this sum has " + Twine(factors.size()),
                    "make one operand of the others with a cast, as in 'bf16(x[m, k] * g[k])'");
    if (!areCompatible(factors[0], factors[1]))
      return refuse(sum.getLoc(), "the tensor cores cannot multiply bf16 by f16",
                    "cast one to the other's type, as in 'bf16(x[m, k])'");
    return success();
  }

  /// `factor` as a load that TMA can bring to the tensor cores, or null after an error. FP8 beside
  /// a 16-bit `other` is widened, which is exact.
  Value asOperand(Value factor, Value other) {
    if (elementBytes(factor) < elementBytes(other))
      return throughWorkspace(factor, formatOf(other), index);
    if (auto round = factor.getDefiningOp<alg::RoundOp>())
      return throughWorkspace(round.getValue(), round.getFormat(), index);
    auto load = factor.getDefiningOp<alg::LoadOp>();
    alg::TensorOp tensor = alg::declarationOf(load.getTensor());
    if (variation.findSubscript(load.getSubscripts(), index) != tensor.getMajor()) {
      if (!alg::isFp8(tensor.getFormat()))
        return throughWorkspace(load, tensor.getFormat(), index);
      refuse(load.getLoc(),
             quoteTensor(tensor) + " is not contiguous along the summed index '" + nameOf(index) +
                 "', and Hopper's tensor cores cannot transpose FP8",
             "store it with that axis last or name the axis with 'major'; a quantiser can write "
             "the transposed copy from the same read");
      return {};
    }
    if (!startsAligned(load, index)) {
      std::string multiple = std::to_string(gpu::kVectorBytes / elementBytes(load));
      refuse(load.getLoc(),
             "TMA needs the sum over " + quoteTensor(tensor) + " to start on a multiple of " +
                 multiple,
             "fix the sizes in its offset, or declare a loaded offset 'multiple " + multiple + "'");
      return {};
    }
    return load;
  }

  /// The rows of a plain matmul that each have an entry of `scale`, or null. TMA can copy the
  /// scales of a workspace that is contiguous along them.
  Value findOwnRows(Value scale) {
    const Grains &grains = variation.of(scale);
    if (variation.of(sum).size() != 2 || grains.size() != 2 || sum.getOver().size() != 1 ||
        !findInSlice<alg::ContractOp>(scale).empty())
      return {};
    auto [row, grain] = grains.front().first == index ? grains.back() : grains.front();
    return grain == 1 ? row : Value();
  }

  LogicalResult addScale(Value factor, SmallVectorImpl<Value> &scales) {
    if (int64_t grain = variation.grain(factor, index); grain % gpu::kMmaDepth != 0)
      return refuse(factor.getLoc(),
                    "this scale changes every " + Twine(grain) + " steps of '" + nameOf(index) +
                        "', but the tensor cores sum 32 at a time",
                    "use blocks of a multiple of 32");
    if (llvm::any_of(sliceOf(factor), isReduction))
      factor = throughWorkspace(factor, alg::Format::F32, findOwnRows(factor));
    appendScale(builder, factor, scales);
    return success();
  }

  Value contract(Value product) {
    SmallVector<Value> factors;
    collectFactors(product, factors);
    SmallVector<Value> fine = llvm::filter_to_vector(
        factors, [&](Value factor) { return variation.grain(factor, index) == 1; });
    if (failed(checkOperands(fine)))
      return {};
    SmallVector<Value> operands;
    SmallVector<Value> scales;
    Value outside;
    for (Value factor : factors) {
      int64_t grain = variation.grain(factor, index);
      if (grain == 0) {
        outside = outside ? arith::MulFOp::create(builder, outside, factor) : factor;
      } else if (grain == 1) {
        if (!operands.emplace_back(asOperand(factor, fine[1 - operands.size()])))
          return {};
      } else if (failed(addScale(factor, scales))) {
        return {};
      }
    }
    Value total =
        alg::ContractOp::create(builder, operands[0], operands[1], index, scales, conditions);
    return outside ? arith::MulFOp::create(builder, total, outside) : total;
  }

  alg::ReduceOp sum;
  Value index;
  SmallVector<Value> conditions;
  Builder builder;
  Variation variation;
};

struct FactorScales : impl::FactorScalesBase<FactorScales> {
  void runOnOperation() override {
    for (alg::ReduceOp sum : llvm::to_vector(getOperation().getOps<alg::ReduceOp>())) {
      Variation variation;
      if (!isMatmul(sum, variation))
        continue;
      Value index = findSummedIndex(sum, variation);
      if (variation.ofAll(sum.getWithin()).contains(index)) {
        refuse(sum.getLoc(),
               "a matmul that sums into blocks of '" + nameOf(index) + "' is not lowered yet",
               "give the blocks an axis of their own in both operands");
        return signalPassFailure();
      }
      Value total = Factoring(sum, index).run();
      if (!total)
        return signalPassFailure();
      sum.replaceAllUsesWith(total);
    }
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
