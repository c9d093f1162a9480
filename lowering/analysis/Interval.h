// The ends of the range in which a whole number lies, as expressions of sizes.

#pragma once

#include "lowering/analysis/Demand.h"
#include "lowering/support/Builder.h"

namespace octile::lowering {

/// Both ends are included. One that is not known is null.
struct Interval {
  mlir::Value lowest;
  mlir::Value highest;
};

/// Whether `value` is arithmetic on sizes alone, which the host can compute.
bool isOfSizes(mlir::Value value);

/// Builds the ends for `value`, wherever `guards` hold. It follows clamps and selects.
Interval buildInterval(Builder &builder, mlir::Value value, const Guards &guards);

} // namespace octile::lowering
