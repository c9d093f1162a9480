// Decides whether a kernel, already divided into launches, may write an output over an input.

#pragma once

#include "dsl/alg/Alg.h"

namespace octile::lowering {

/// Whether each of `loads` is done with its element before that element of `output` is stored.
bool precedeStores(llvm::ArrayRef<alg::LoadOp> loads, alg::TensorOp output);

} // namespace octile::lowering
