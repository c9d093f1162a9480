// How small a number can be, as far as the expression that computes it shows.

#pragma once

#include "dsl/alg/Alg.h"

namespace octile::lowering {

/// A number below which the f32 `value` never lies, rounding errors aside. It may still be NaN.
double lowerBound(mlir::Value value);

} // namespace octile::lowering
