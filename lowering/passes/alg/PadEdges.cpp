// Makes each load do at its tensor's edges what the spec says, whatever will run it.
//
// A thread clamps a subscript, while TMA gives zeros outside its box's tensor. A padded load that a
// thread runs therefore gets a select, and an operand that TMA would get wrong is copied first.

#include "lowering/analysis/Reductions.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_PADEDGES
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// Whether TMA treats the edges as `load` does, when its boxes lie along `row` and `step`.
bool suitsTma(alg::LoadOp load, Value row, Value step) {
  Variation variation;
  for (auto [axis, subscript] : llvm::enumerate(load.getSubscripts())) {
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
    if (row && !suitsTma(load, row, contract.getOver()))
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
