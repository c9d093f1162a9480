#include "lowering/analysis/Reductions.h"

#include "lowering/analysis/Operands.h"
#include "lowering/analysis/Typical.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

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

static Value findOwnIndex(Value operand, Value other) {
  Variation variation;
  // A computed operand lies as the largest tensor that it reads does.
  auto fineIndices = [&](alg::LoadOp load) {
    return llvm::count(llvm::make_second_range(variation.of(load)), 1);
  };
  alg::LoadOp load = isComputed(operand)
                         ? std::ranges::max(findInSlice<alg::LoadOp>(operand), {}, fineIndices)
                         : operand.getDefiningOp<alg::LoadOp>();
  ValueRange subscripts = load.getSubscripts();
  for (Value subscript : llvm::reverse(subscripts))
    for (Value index : llvm::make_first_range(variation.of(subscript)))
      if (variation.findSubscript(subscripts, index) && variation.grain(other, index) != 1)
        return index;
  // No index runs along a box, so the rows will be gathered. The longest index fills tiles best.
  Value longest;
  for (auto [index, grain] : Grains(variation.of(operand)))
    if (grain == 1 && variation.grain(other, index) != 1 &&
        (!longest || typicalValue(extentOf(index)) > typicalValue(extentOf(longest))))
      longest = index;
  return longest;
}

bool isGathered(Value operand, Value rows) {
  auto load = operand.getDefiningOp<alg::LoadOp>();
  return load && !Variation().findSubscript(load.getSubscripts(), rows);
}

std::array<Value, 2> axesOf(alg::ContractOp contract) {
  return {findOwnIndex(contract.getLhs(), contract.getRhs()),
          findOwnIndex(contract.getRhs(), contract.getLhs())};
}

bool staysInTile(alg::ReduceOp reduce, alg::ContractOp contract) {
  std::array<Value, 2> axes = axesOf(contract);
  return llvm::all_of(reduce.getOver(),
                      [&](Value index) { return llvm::is_contained(axes, index); });
}

bool isPartlyWanted(alg::ContractOp contract) {
  Indices own = indicesOf(contract.getResult());
  std::array<Value, 2> axes = axesOf(contract);
  auto ties = [&](Value condition) {
    Indices tied = indicesOf(condition);
    return tied.size() > 1 && covers(own, tied.getArrayRef()) &&
           !same(tied, {axes.begin(), axes.end()});
  };
  return contract->getParentOp()
      ->walk([&](Operation *op) {
        ValueRange conditions;
        if (auto store = dyn_cast<alg::StoreOp>(op))
          conditions = store.getConditions();
        else if (auto reduce = dyn_cast<alg::ReduceOp>(op))
          conditions = reduce.getConditions();
        return llvm::any_of(conditions, ties) ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
}

bool shareTwoAxes(ArrayRef<Operation *> reductions) {
  Indices over;
  for (Operation *reduction : reductions)
    if (auto reduce = dyn_cast<alg::ReduceOp>(reduction))
      over.insert_range(reduce.getOver());
  return over.size() <= 2;
}

SmallVector<Operation *> reductionsBehind(Operation *op) {
  auto isContract = llvm::IsaPred<alg::ContractOp>;
  return llvm::filter_to_vector(sliceOf(op->getOperands(), isContract), isReduction);
}

bool meetsOwnMaximum(Operation *sum) {
  auto isMaximum = [&](alg::ReduceOp reduce) {
    return reduce != sum && reduce.getCombiner() == alg::Combiner::Max &&
           sliceOf(reduce.getValue()).contains(sum);
  };
  auto meet = [&](Value own, Value other) {
    return sliceOf(own, isReduction).contains(sum) &&
           llvm::any_of(findInSlice<alg::ReduceOp>(other, isReduction), isMaximum);
  };
  return llvm::any_of(sum->getBlock()->getOps<arith::CmpFOp>(), [&](arith::CmpFOp compare) {
    return meet(compare.getLhs(), compare.getRhs()) || meet(compare.getRhs(), compare.getLhs());
  });
}

bool canFollow(alg::ContractOp contract) {
  Value over = contract.getOver();
  auto isBox = [&](Value operand, Value rows) {
    auto load = operand.getDefiningOp<alg::LoadOp>();
    return load && elementBytes(load) == 2 && !isGathered(load, rows) &&
           (endsWithSum(load, over) || knownMultiple(extentOf(over)) % gpu::kShortStep == 0);
  };
  auto [rows, columns] = axesOf(contract);
  return contract.getScales().empty() && contract.getConditions().empty() &&
         isBox(contract.getLhs(), rows) && isBox(contract.getRhs(), columns);
}

/// Such a loop has two stages at most, so a longer sum is faster in a launch of its own.
static bool isShortSum(alg::ContractOp contract) {
  constexpr int64_t kLongest = 512;
  return canFollow(contract) && typicalValue(extentOf(contract.getOver())) <= kLongest;
}

bool shareTiles(Operation *lhs, Operation *rhs) {
  auto first = dyn_cast<alg::ContractOp>(lhs);
  auto second = dyn_cast<alg::ContractOp>(rhs);
  if (!first || !second)
    return true;
  return std::ranges::is_permutation(axesOf(first), axesOf(second)) &&
         (first.getOver() == second.getOver()
              ? llvm::equal(first.getConditions(), second.getConditions())
              : isShortSum(first) || isShortSum(second));
}

constexpr StringLiteral kCarried = "carried";

void markCarried(alg::ReduceOp reduce) {
  reduce->setAttr(kCarried, UnitAttr::get(reduce.getContext()));
}

bool isCarried(alg::ReduceOp reduce) { return reduce->hasAttr(kCarried); }

bool cross(Operation *lhs, Operation *rhs) {
  auto crosses = [](alg::ReduceOp along, alg::ReduceOp across) {
    if (!along || !across || isCarried(across))
      return false;
    // What is carried belongs with the whole rows, and so crosses all that they do.
    if (isCarried(along))
      return llvm::is_contained(across.getOver(), along.getOver().front());
    return !wholeIndices(along).empty() &&
           !covers(indicesOf(along.getOver()), llvm::to_vector(across.getOver()));
  };
  auto first = dyn_cast<alg::ReduceOp>(lhs);
  auto second = dyn_cast<alg::ReduceOp>(rhs);
  return crosses(first, second) || crosses(second, first);
}

} // namespace octile::lowering
