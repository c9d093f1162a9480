// Rewrites a reduction over a short index as an alg.fold, which needs no axis of the tile.

#pragma once

#include "dsl/alg/Alg.h"

namespace octile::lowering {

/// The most steps that count as short.
constexpr int64_t kShortFold = 16;

/// The indices of `reduce` that are better folded than laid along a tile: those that are short, or
/// that pick rows, unless memory runs along them.
llvm::SmallVector<mlir::Value> findFoldedIndices(alg::ReduceOp reduce);

/// Whether `reduce` runs along just one index, which is short.
bool isShort(alg::ReduceOp reduce);

/// Folds `reduce` along `index`, and erases it if it has no other. Returns false, and does nothing,
/// if a reduction inside it changes along that index.
bool foldAlong(alg::ReduceOp reduce, mlir::Value index);

} // namespace octile::lowering
