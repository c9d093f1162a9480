// Builds the code that converts between values in registers and their stored bits.

#pragma once

#include "dsl/alg/Alg.h"

#include "mlir/IR/Builders.h"

namespace octile::thread {

/// The little-endian words that hold `values` as consecutive elements. A last word that they do not
/// fill has zeros above them. Words are i32, except that f32 elements are their own words.
llvm::SmallVector<mlir::Value> encode(mlir::ImplicitLocOpBuilder &builder, alg::Format format,
                                      mlir::ValueRange values);

/// The first `count` elements of `words`. The bits above them may hold anything.
llvm::SmallVector<mlir::Value> decode(mlir::ImplicitLocOpBuilder &builder, alg::Format format,
                                      mlir::ValueRange words, unsigned count);

} // namespace octile::thread
