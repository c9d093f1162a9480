// Gives the contractions over an index a twin of it that nothing else uses.
//
// Definitions share their indices, so the `k` of one matmul may be the column of the next. Later
// passes take an index to be a K loop or a tile's axis, and never both.

#include "lowering/analysis/Variation.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_ISOLATECONTRACTIONS
#include "lowering/passes/alg/Passes.h.inc"

namespace {

struct IsolateContractions : impl::IsolateContractionsBase<IsolateContractions> {
  void runOnOperation() override {
    alg::KernelOp kernel = getOperation();
    // Contractions that shared an operand or a condition still do.
    DenseMap<Value, IRMapping> twins;
    for (alg::ContractOp contract : llvm::to_vector(kernel.getOps<alg::ContractOp>())) {
      Builder builder(contract);
      Value index = contract.getOver();
      IRMapping &copies = twins[index];
      if (!copies.contains(index))
        builder.clone(*index.getDefiningOp(), copies);
      Variation variation;
      auto keepInvariant = [&](Operation *op) -> Value {
        return variation.grain(op->getResult(0), index) == 0 ? op->getResult(0) : Value();
      };
      for (OpOperand &use : contract->getOpOperands())
        use.set(instantiate(builder, use.get(), kernel.getRegion(), copies, keepInvariant));
    }
    eraseDeadOps(kernel);
  }
};

} // namespace
} // namespace octile::lowering
