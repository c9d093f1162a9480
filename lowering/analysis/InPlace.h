// Whether a kernel that has its launches may write where it reads.

#pragma once

#include "dsl/alg/Alg.h"

namespace octile::lowering {

/// Whether each of `loads` is done with its element before that element of `output` is stored.
bool precedeStores(llvm::ArrayRef<alg::LoadOp> loads, alg::TensorOp output);

} // namespace octile::lowering
