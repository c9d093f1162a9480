// The arithmetic of a reduction, on numbers or on whole numbers.

#pragma once

#include "lowering/support/Builder.h"

#include "dsl/alg/Alg.h"

namespace octile::lowering {

/// What a reduction of this type gives when it has no points.
mlir::Value buildIdentity(Builder &builder, alg::Combiner combiner, mlir::Type type);

/// One step of a reduction. A maximum skips NaN, and a sum of whole numbers wraps.
mlir::Value combine(Builder &builder, alg::Combiner combiner, mlir::Value lhs, mlir::Value rhs);

/// What a point adds to a reduction: `value` if all the conditions hold, and otherwise nothing.
mlir::Value contribute(Builder &builder, alg::Combiner combiner, mlir::Value value,
                       mlir::ValueRange conditions);

} // namespace octile::lowering
