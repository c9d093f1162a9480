// Rewrites a reduction that one tile cannot do as phases, which pass values on in a workspace.

#pragma once

#include "lowering/analysis/Variation.h"

namespace octile::lowering {

/// The widest block that a matmul's epilogue reduces over, and the block of a partial result.
constexpr int64_t kTileBlock = 128;

/// Whether tiles can be made of whole blocks of these sizes.
bool tilesHold(const Grains &blocks);

/// Makes each tile leave a partial result, and returns the reduction that combines them. Where each
/// result has a range of rows, as an expert has, only the tiles that meet it take part.
alg::ReduceOp reduceInTwoPhases(alg::ReduceOp reduce);

/// Reduces each block in pieces that any tile can hold, which a later launch combines.
void reduceInPieces(alg::ReduceOp reduce);

/// Gives reductions along different indices a common one, so that one tile can do them all, and
/// returns it. Returns null, and does nothing, unless their results are alike and need no such
/// index.
mlir::Value shareIndex(llvm::ArrayRef<alg::ReduceOp> reductions);

/// A tile holds a part of one product, so a reduction along any other index, such as a batch,
/// reads the products from a workspace.
void storeBatches(alg::ReduceOp reduce);

} // namespace octile::lowering
