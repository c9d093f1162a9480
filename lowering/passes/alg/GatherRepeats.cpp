// Makes a matmul of a sum in which one operand's rows repeat, as those of `a[m/8, k]` do.
//
// An operand must change at every one of its rows. This one does once the index is clamped, as in
// any gather, since a clamped index has no blocks.

#include "lowering/analysis/Products.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_GATHERREPEATS
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// The quotient of an index at which `operand` has its rows, if `other` does not change with it.
arith::FloorDivSIOp findRepeats(alg::ReduceOp sum, Value operand, Value other) {
  Variation variation;
  if (hasOwnIndex(operand, other, sum.getOver(), variation) ||
      !hasOwnIndex(other, operand, sum.getOver(), variation))
    return {};
  for (arith::FloorDivSIOp quotient : findInSlice<arith::FloorDivSIOp>(operand, isReduction)) {
    Value index = quotient.getLhs();
    int64_t repeats = variation.grain(quotient, index);
    int64_t shared = variation.grain(other, index);
    if (index.getDefiningOp<alg::IndexOp>() && !llvm::is_contained(sum.getOver(), index) &&
        variation.grain(operand, index) == repeats && (shared == 0 || shared > repeats))
      return quotient;
  }
  return {};
}

/// Whether a store relies on `sum` being the same on blocks of `index`.
bool isStoredInBlocks(alg::ReduceOp sum, Value index) {
  return llvm::any_of(sum->getBlock()->getOps<alg::StoreOp>(), [&](alg::StoreOp store) {
    return Variation().ofAll(store.getSubscripts()).lookup(index) > 1 &&
           sliceOf(store->getOperands()).contains(sum);
  });
}

void gatherRepeats(alg::ReduceOp sum) {
  Variation variation;
  std::optional<Product> product = matchProduct(sum, variation);
  for (unsigned side = 0; product && side < 2; ++side) {
    arith::FloorDivSIOp quotient =
        findRepeats(sum, product->operands[side], product->operands[1 - side]);
    if (!quotient || isStoredInBlocks(sum, quotient.getLhs()))
      continue;
    Builder builder(sum);
    Int row = builder(quotient.getLhs()).min(builder(extentOf(quotient.getLhs())) - 1);
    sum.getValueMutable().set(
        substitute(builder, sum.getValue(), quotient, row.floorDiv(quotient.getRhs())));
    return;
  }
}

struct GatherRepeats : impl::GatherRepeatsBase<GatherRepeats> {
  void runOnOperation() override {
    // A copy of an inner sum would be missed, so those go first.
    llvm::for_each(collect<alg::ReduceOp>(getOperation()), gatherRepeats);
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
