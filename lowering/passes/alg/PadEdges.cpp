// Makes each load do at its tensor's edges what the spec says, whatever will run it.
//
// A thread clamps a subscript, while TMA gives zeros outside its box's tensor. A padded load that a
// thread runs therefore gets a select, and an operand that TMA would get wrong is copied first. A
// gathered operand can do either at its rows' edges, but is zero past those of the sum.

#include "lowering/analysis/Reductions.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_PADEDGES
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// Whether the fetch or the gather of an operand treats the edges as `load` does, when its rows lie
/// along `row` and it is summed along `step`.
bool hasRightEdges(alg::LoadOp load, Value row, Value step) {
  Variation variation;
  bool gathered = isGathered(load, row);
  for (auto [axis, subscript] : llvm::enumerate(load.getSubscripts())) {
    if (gathered && axis != alg::declarationOf(load.getTensor()).getMajor())
      continue;
    bool isAlongBox = variation.grain(subscript, row) != 0 || variation.grain(subscript, step) != 0;
    bool mayLeave = !findInSlice<alg::LoadOp>(subscript).empty();
    if (load.isPadded(axis) ? !isAlongBox : isAlongBox && mayLeave)
      return false;
  }
  return true;
}

void copyUnsuitedOperands(alg::ContractOp contract) {
  for (auto [number, row] : llvm::enumerate(axesOf(contract))) {
    auto load = contract->getOperand(number).getDefiningOp<alg::LoadOp>();
    if (!hasRightEdges(load, row, contract.getOver()))
      contract->setOperand(number, throughWorkspace(load, load.getTensor().getType().getFormat(),
                                                    contract.getOver()));
  }
}

void selectZeros(alg::LoadOp load) {
  Builder builder(load);
  Int isInside = builder.i1(true);
  for (auto [axis, subscript, extent] :
       llvm::enumerate(load.getSubscripts(), alg::declarationOf(load.getTensor()).getShape()))
    if (load.isPadded(axis))
      isInside = isInside & (builder(subscript) >= 0) & (builder(subscript) < extent);
  Value element = alg::LoadOp::create(builder, load.getTensor(), load.getSubscripts());
  load.getResult().replaceUsesWithIf(isInside.select(element, builder.f32(0)), [](OpOperand &use) {
    return !isa<alg::ContractOp>(use.getOwner()) || use.getOperandNumber() >= 2;
  });
}

struct PadEdges : impl::PadEdgesBase<PadEdges> {
  void runOnOperation() override {
    alg::KernelOp kernel = getOperation();
    llvm::for_each(collect<alg::ContractOp>(kernel), copyUnsuitedOperands);
    for (alg::LoadOp load : collect<alg::LoadOp>(kernel))
      if (load.getPadded() != 0)
        selectZeros(load);
    eraseDeadOps(kernel);
  }
};

} // namespace
} // namespace octile::lowering
