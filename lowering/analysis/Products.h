// Which sums of products are matmuls, or could become one.

#pragma once

#include "lowering/analysis/Variation.h"

namespace octile::lowering {

/// Whether the tensor cores can take two operands together. Those of two widths they always can,
/// as FP8 is widened.
bool areCompatible(mlir::Value lhs, mlir::Value rhs);

/// Whether `operand` changes at every step of an index that is not summed `over`, and `other` does
/// not. Its rows then lie along that index.
bool hasOwnIndex(mlir::Value operand, mlir::Value other, mlir::ValueRange over,
                 Variation &variation);

/// Whether the sum multiplies every row of one tensor by every row of another.
bool isMatmul(mlir::Value summand, mlir::ValueRange over, Variation &variation);
bool isMatmul(alg::ReduceOp reduce, Variation &variation);

/// The index of a sum that a K loop would run along.
mlir::Value findSummedIndex(alg::ReduceOp sum, Variation &variation);

struct Product {
  /// The summed index.
  mlir::Value index;
  std::array<mlir::Value, 2> operands;
};

/// Matches a sum of two operands and their scales that the tensor cores would take, if each operand
/// had rows of its own. A pass that gives it those therefore makes no spec fail to compile.
std::optional<Product> matchProduct(alg::ReduceOp sum, Variation &variation);

} // namespace octile::lowering
