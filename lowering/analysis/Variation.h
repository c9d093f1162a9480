// How a value changes along the indices that it depends on.
//
// This one analysis tells an operand from a scale, a per-tensor scale from a blocked one, a loop
// bound from a mask, and how many registers of a thread need their own copy of a value.

#pragma once

#include "dsl/alg/Alg.h"

#include "llvm/ADT/MapVector.h"

namespace octile::lowering {

/// For each index, the size of the aligned blocks on which a value is constant: its grain. An index
/// is an alg.index, or a coordinate of a tile.map or a tile.gather.
using Grains = llvm::SmallMapVector<mlir::Value, int64_t, 4>;

/// Answers are cached, so make a new one after changing an op that it has seen.
class Variation {
public:
  const Grains &of(mlir::Value value);
  Grains ofAll(mlir::ValueRange values);

  /// The grain of `value` along `index`: 1 if it can change at every point, and 0 if it never does.
  /// With that convention, a result's grain is the greatest common divisor of its operands' grains.
  int64_t grain(mlir::Value value, mlir::Value index) { return of(value).lookup(index); }

  /// The constant c for which `value` is c * index plus something that does not depend on `index`.
  std::optional<int64_t> slope(mlir::Value value, mlir::Value index);

  /// The one place in `subscripts` that moves one for one with `index`, if no other depends on it.
  std::optional<unsigned> findSubscript(mlir::ValueRange subscripts, mlir::Value index);

  /// The index along which the largest tensor that `values` read is contiguous, or null.
  mlir::Value findContiguousIndex(mlir::ValueRange values);

private:
  Grains compute(mlir::Value value);

  llvm::DenseMap<mlir::Value, std::unique_ptr<Grains>> cache;
};

/// A number that always divides `value`, taking the index `zeroed` as 0 if one is given. The result
/// is 0 if `value` is.
int64_t knownMultiple(mlir::Value value, mlir::Value zeroed = {});

inline mlir::Value extentOf(mlir::Value index) {
  return index.getDefiningOp<alg::IndexOp>().getExtent();
}

inline llvm::StringRef nameOf(mlir::Value index) {
  return index.getDefiningOp<alg::IndexOp>().getName();
}

} // namespace octile::lowering
