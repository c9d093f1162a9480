// The workspaces that are cleared before their one real store.

#pragma once

#include "dsl/alg/Alg.h"

namespace octile::lowering {

struct ClearedWorkspace {
  alg::TensorOp tensor;
  alg::StoreOp clear;
  alg::StoreOp store;
};

/// Lets `rewrite` change each of them in turn, and then erases what it has left dead.
void rewriteClears(alg::KernelOp kernel, llvm::function_ref<void(ClearedWorkspace)> rewrite);

} // namespace octile::lowering
