// The values of a launch's alg program, as seen from one place in its tiled form.

#pragma once

#include "lowering/schedule/Problem.h"
#include "lowering/support/Builder.h"

#include "mlir/IR/IRMapping.h"

namespace octile::lowering {

/// The points from `lower` up to `upper`. Both lie between 0 and the index's extent.
struct Range {
  Int lower;
  Int upper;

  /// Whether it holds any of the `size` points from `start` on.
  Int meets(Int start, int64_t size) const {
    return (start < upper) & (start + size > lower) & (lower < upper);
  }
};

/// Builds each value once, where it is first asked for. A nested region works on a copy.
class TileScope {
public:
  /// Builds a value that the scope cannot copy by itself, or returns null.
  using Special = llvm::function_ref<mlir::Value(mlir::Operation *)>;

  TileScope(Builder &builder, const Problem &problem, Variation &variation)
      : builder(builder), problem(problem), variation(variation) {}

  /// Does nothing for a null `value`, such as the index of a missing axis.
  void bind(mlir::Value value, mlir::Value built);
  /// A copy in which `index` is `position`. Nothing built so far may depend on that index.
  TileScope with(mlir::Value index, mlir::Value position) const;

  mlir::Value get(mlir::Value value, Special special = {});
  llvm::SmallVector<mlir::Value> getAll(mlir::ValueRange values, Special special = {});

  /// Builds now what `roots` need that does not depend on `index`, ahead of a loop over it.
  void hoist(mlir::ValueRange roots, mlir::Value index, Special special = {});

  /// What is left of `index` by those of `conditions` that bound it.
  Range rangeOf(mlir::Value index, mlir::ValueRange conditions);

private:
  Builder &builder;
  const Problem &problem;
  Variation &variation;
  mlir::IRMapping mapping;
};

} // namespace octile::lowering
