// Sends the atomic additions into a narrow output through an FP32 workspace.
//
// An atomic addition in BF16 would round after each point, and stall at 256 ones. FP8 has none.

#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_WIDENSCATTERS
#include "lowering/passes/alg/Passes.h.inc"

namespace {

void widen(alg::TensorOp output, ArrayRef<alg::StoreOp> stores) {
  Builder builder(stores.front());
  Value totals = createWorkspace(builder, alg::Format::F32, output.getShape());
  alg::declarationOf(totals).setMajor(output.getMajor());
  SmallVector<Value> element = createIndices(builder, output);
  Value zero = builder.f32(0);
  alg::StoreOp::create(builder, zero, totals, element, ValueRange());

  for (alg::StoreOp store : stores)
    store.getTensorMutable().set(totals);

  // An element that no point has reached keeps its bits.
  builder.setInsertionPointAfter(stores.back());
  Value total = alg::LoadOp::create(builder, totals, element);
  Value isReached = arith::CmpFOp::create(builder, arith::CmpFPredicate::UNE, total, zero);
  alg::StoreOp::create(builder, total, output, element, isReached);
}

struct WidenScatters : impl::WidenScattersBase<WidenScatters> {
  void runOnOperation() override {
    llvm::MapVector<alg::TensorOp, SmallVector<alg::StoreOp>> narrow;
    for (alg::StoreOp store : getOperation().getOps<alg::StoreOp>())
      if (alg::TensorOp tensor = alg::declarationOf(store.getTensor());
          store.getAtomic() && alg::bitWidth(tensor.getFormat()) < 32)
        narrow[tensor].push_back(store);
    for (auto &[tensor, stores] : narrow)
      widen(tensor, stores);
  }
};

} // namespace
} // namespace octile::lowering
