#include "lowering/analysis/Products.h"

#include "lowering/analysis/Operands.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {
namespace {

bool roundsToFp8(Operation *op) {
  auto round = dyn_cast_if_present<alg::RoundOp>(op);
  return round && alg::isFp8(round.getFormat());
}

/// The distinct values that `root` is made of by ops of these kinds.
template <typename... Ops>
SmallVector<Value> leavesOf(Value root) {
  auto isLeaf = [](Operation *op) { return !isa<Ops...>(op); };
  SmallVector<Value> leaves;
  for (Operation *op : sliceOf(root, isLeaf))
    if (isLeaf(op))
      leaves.push_back(op->getResult(0));
  return leaves;
}

/// Adds the factors of `value` that change along `index`. Fails on a divisor that does at every
/// step.
bool collectFactors(Value value, Value index, Variation &variation, SmallVectorImpl<Value> &found) {
  Operation *op = value.getDefiningOp();
  if (variation.grain(value, index) == 0)
    return true;
  if (!isa<arith::MulFOp, arith::DivFOp, arith::NegFOp>(op)) {
    found.push_back(value);
    return true;
  }
  if (isa<arith::DivFOp>(op) && variation.grain(op->getOperand(1), index) % gpu::kMmaDepth != 0)
    return false;
  return llvm::all_of(op->getOperands(), [&](Value factor) {
    return collectFactors(factor, index, variation, found);
  });
}

bool canFetch(Value operand, Value other, Value index, Variation &variation) {
  auto load = operand.getDefiningOp<alg::LoadOp>();
  if (!load || elementBytes(load) < elementBytes(other))
    return true;
  alg::TensorOp tensor = alg::declarationOf(load.getTensor());
  return variation.findSubscript(load.getSubscripts(), index) == tensor.getMajor()
             ? startsAligned(load, index)
             : !alg::isFp8(tensor.getFormat());
}

} // namespace

bool areCompatible(Value lhs, Value rhs) {
  return elementBytes(lhs) != elementBytes(rhs) || alg::canMultiply(formatOf(lhs), formatOf(rhs));
}

bool isMatmul(Value summand, ValueRange over, Variation &variation) {
  auto isFine = [&](Value value, Value index) { return variation.grain(value, index) == 1; };
  auto anyPair = [](ArrayRef<Value> left, ArrayRef<Value> right, auto holds) {
    return llvm::any_of(left, [&](Value lhs) {
      return llvm::any_of(right, [&](Value rhs) { return holds(lhs, rhs); });
    });
  };
  auto crosses = [&](Value lhs, Value rhs) {
    return hasOwnIndex(lhs, rhs, over, variation) && hasOwnIndex(rhs, lhs, over, variation);
  };
  // The tensors that a factor reads along the sum. An FP8 output counts as one.
  auto tensorsOf = [&](Value factor) {
    SmallVector<Value> tensors;
    for (Operation *op :
         sliceOf(factor, [](Operation *it) { return isReduction(it) || roundsToFp8(it); }))
      if ((isa<alg::LoadOp>(op) || roundsToFp8(op)) &&
          llvm::any_of(over, [&](Value index) { return isFine(op->getResult(0), index); }))
        tensors.push_back(op->getResult(0));
    return tensors;
  };

  auto isFineAlongSum = [&](Value factor) {
    return llvm::any_of(over, [&](Value index) { return isFine(factor, index); });
  };
  // A cast of another matmul's result reads no tensor along the sum. It is an operand if the tensor
  // cores can take the product as it stands, which otherwise is a plain sum.
  auto isChain = [&](ArrayRef<Value> factors) {
    SmallVector<Value> fine = llvm::filter_to_vector(factors, isFineAlongSum);
    if (fine.size() != 2 || !alg::operandFormat(fine[0]) || !alg::operandFormat(fine[1]) ||
        llvm::none_of(sliceOf(ValueRange(fine)), isReduction))
      return false;
    return crosses(fine[0], fine[1]) && areCompatible(fine[0], fine[1]);
  };

  return llvm::any_of(leavesOf<arith::AddFOp, arith::SubFOp>(summand), [&](Value term) {
    SmallVector<Value> factors = leavesOf<arith::MulFOp, arith::DivFOp, arith::NegFOp>(term);
    return isChain(factors) || anyPair(factors, factors, [&](Value lhs, Value rhs) {
             return crosses(lhs, rhs) && anyPair(tensorsOf(lhs), tensorsOf(rhs), crosses);
           });
  });
}

bool isMatmul(alg::ReduceOp reduce, Variation &variation) {
  return reduce.getCombiner() == alg::Combiner::Sum &&
         isMatmul(reduce.getValue(), reduce.getOver(), variation);
}

Value findSummedIndex(alg::ReduceOp sum, Variation &variation) {
  Value index = variation.findContiguousIndex(sum.getValue());
  return llvm::is_contained(sum.getOver(), index) ? index : sum.getOver().back();
}

std::optional<Product> matchProduct(alg::ReduceOp sum, Variation &variation) {
  if (sum.getCombiner() != alg::Combiner::Sum || !sum.getWithin().empty() || sum.getOver().empty())
    return std::nullopt;
  Value index = findSummedIndex(sum, variation);
  SmallVector<Value> factors;
  if (variation.ofAll(sum.getConditions()).contains(index) ||
      !collectFactors(sum.getValue(), index, variation, factors))
    return std::nullopt;
  llvm::erase_if(
      factors, [&](Value factor) { return variation.grain(factor, index) % gpu::kMmaDepth == 0; });
  auto isOperand = [&](Value factor) {
    return variation.grain(factor, index) == 1 && alg::operandFormat(factor);
  };
  if (factors.size() != 2 || !llvm::all_of(factors, isOperand) ||
      !areCompatible(factors[0], factors[1]) ||
      !canFetch(factors[0], factors[1], index, variation) ||
      !canFetch(factors[1], factors[0], index, variation))
    return std::nullopt;
  return Product{index, {factors[0], factors[1]}};
}

bool hasOwnIndex(Value operand, Value other, ValueRange over, Variation &variation) {
  return llvm::any_of(variation.of(operand), [&](const std::pair<Value, int64_t> &entry) {
    return entry.second == 1 && variation.grain(other, entry.first) != 1 &&
           !llvm::is_contained(over, entry.first);
  });
}

} // namespace octile::lowering
