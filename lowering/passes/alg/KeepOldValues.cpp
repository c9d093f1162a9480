// Makes sure that a load of what an output held before its `+=` still finds that.
//
// Usually the thread that adds into an element is the only one to read it, and reads it first.
// Otherwise a launch of its own copies the output ahead of all the others.

#include "lowering/analysis/InPlace.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_KEEPOLDVALUES
#include "lowering/passes/alg/Passes.h.inc"

namespace {

Value copyFirst(alg::TensorOp output) {
  Builder builder(*output->getBlock()->getOps<alg::LaunchOp>().begin());
  Value copy = createWorkspace(builder, output.getFormat(), output.getShape());
  alg::declarationOf(copy).setMajor(output.getMajor());
  builder.fill(alg::LaunchOp::create(builder).getRegion(), {}, [&](ValueRange) {
    SmallVector<Value> element = createIndices(builder, output);
    alg::StoreOp::create(builder, alg::LoadOp::create(builder, output, element), copy, element,
                         ValueRange());
  });
  return copy;
}

struct KeepOldValues : impl::KeepOldValuesBase<KeepOldValues> {
  void runOnOperation() override {
    llvm::MapVector<alg::TensorOp, SmallVector<alg::LoadOp>> loadsByTensor;
    for (alg::LoadOp load : collect<alg::LoadOp>(getOperation()))
      if (load.getOld())
        loadsByTensor[alg::declarationOf(load.getTensor())].push_back(load);
    for (auto &[output, loads] : loadsByTensor) {
      // Behind a matmul, each store loads what it needs, so the addition has to come last.
      for (alg::StoreOp store : collect<alg::StoreOp>(getOperation()))
        if (store.getTensor() == output)
          store->moveBefore(store->getBlock(), store->getBlock()->end());
      Value source = precedeStores(loads, output) ? output : copyFirst(output);
      for (alg::LoadOp load : loads) {
        load.setOld(false);
        load.getTensorMutable().set(source);
      }
    }
  }
};

} // namespace
} // namespace octile::lowering
