#include "lowering/analysis/Reductions.h"

#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {

Indices indicesOf(ValueRange values) {
  Grains grains = Variation().ofAll(values);
  auto indices = llvm::make_first_range(grains);
  return {indices.begin(), indices.end()};
}

bool covers(const Indices &all, ArrayRef<Value> some) {
  return llvm::all_of(some, [&](Value index) { return all.contains(index); });
}

bool same(const Indices &lhs, const Indices &rhs) {
  return lhs.size() == rhs.size() && covers(lhs, rhs.getArrayRef());
}

Indices tileIndicesOf(Operation *reduction) {
  if (isa<alg::ContractOp>(reduction))
    return indicesOf(reduction->getResults());
  return indicesOf(reduction->getOperands());
}

SmallVector<Value> wholeIndices(alg::ReduceOp reduce) {
  Grains blocked = Variation().ofAll(reduce.getWithin());
  return llvm::filter_to_vector(reduce.getOver(),
                                [&](Value index) { return !blocked.contains(index); });
}

SmallVector<Operation *> reductionsBehind(Operation *op) {
  auto isContract = llvm::IsaPred<alg::ContractOp>;
  return llvm::filter_to_vector(coneOf(op->getOperands(), isContract), isReduction);
}

bool sumAlike(Operation *lhs, Operation *rhs) {
  auto first = dyn_cast<alg::ContractOp>(lhs);
  auto second = dyn_cast<alg::ContractOp>(rhs);
  return !first || !second ||
         (first.getOver() == second.getOver() &&
          llvm::equal(first.getConditions(), second.getConditions()));
}

bool cross(Operation *lhs, Operation *rhs) {
  auto crosses = [](alg::ReduceOp along, alg::ReduceOp across) {
    return along && across && !wholeIndices(along).empty() &&
           !covers(indicesOf(along.getOver()), llvm::to_vector(across.getOver()));
  };
  auto first = dyn_cast<alg::ReduceOp>(lhs);
  auto second = dyn_cast<alg::ReduceOp>(rhs);
  return crosses(first, second) || crosses(second, first);
}

} // namespace octile::lowering
