// Recognises the conditions that bound an index, so that they can become loop bounds.

#pragma once

#include "lowering/analysis/Variation.h"

namespace octile::lowering {

/// Says that an index is at least, or below, `limit - shifted + (plusOne ? 1 : 0)`, where both
/// values are taken with the index at 0.
struct Bound {
  bool upper = false;
  mlir::Value limit;
  mlir::Value shifted;
  bool plusOne = false;
};

/// The bound that `condition` puts on `index`, if it otherwise depends on `outer` indices alone.
std::optional<Bound> matchBound(mlir::Value condition, mlir::Value index, mlir::ValueRange outer,
                                Variation &variation);

} // namespace octile::lowering
