// The list of a contraction's scales.

#pragma once

#include "lowering/support/Builder.h"

namespace octile::lowering {

/// Adds `factor` to `scales`. Scales of one shape are multiplied before they reach the promotion.
void appendScale(Builder &builder, mlir::Value factor, llvm::SmallVectorImpl<mlir::Value> &scales);

} // namespace octile::lowering
