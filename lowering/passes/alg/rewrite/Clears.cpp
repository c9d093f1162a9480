#include "lowering/passes/alg/rewrite/Clears.h"

#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Expressions.h"

namespace octile::lowering {

void rewriteClears(alg::KernelOp kernel, llvm::function_ref<void(ClearedWorkspace)> rewrite) {
  for (alg::TensorOp tensor : collect<alg::TensorOp>(kernel))
    if (llvm::SmallVector<alg::StoreOp> stores = storesOf(tensor);
        tensor.isWorkspace() && stores.size() == 2 && isClear(stores.front()))
      rewrite({tensor, stores.front(), stores.back()});
  eraseDeadOps(kernel);
}

} // namespace octile::lowering
