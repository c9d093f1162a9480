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

/// `value` as a base plus a constant.
std::pair<mlir::Value, int64_t> peelConstant(mlir::Value value);

/// Whether one expression of sizes is provably at most another.
bool isAtMost(mlir::Value lhs, mlir::Value rhs);

/// `value` without the outer minima and maxima that provably change nothing.
mlir::Value withoutClamps(mlir::Value value);

/// Builds the ends for `value`, wherever `guards` hold. It follows clamps and selects.
Interval buildInterval(Builder &builder, mlir::Value value, const Guards &guards);

} // namespace octile::lowering
