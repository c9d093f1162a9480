// What a dependent launch may read before it waits for the previous one.
//
// A launch lets the next one start only after its own wait. So once a launch runs, all before the
// previous one have ended, and a tensor is settled unless the previous launch writes it. Nothing is
// settled in a kernel's first launch, since any kernel may come before that.

#pragma once

#include "dsl/alg/Alg.h"

namespace octile::lowering {

/// Whether an op of a tiled launch, and all inside it, does no more to tensors than read settled
/// ones.
bool readsOnlySettled(mlir::Operation *op);

} // namespace octile::lowering
