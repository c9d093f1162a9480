// The tiles in which reductions take place, and which reductions can share them.

#pragma once

#include "lowering/analysis/Variation.h"

#include "llvm/ADT/SetVector.h"

namespace octile::lowering {

using Indices = llvm::SmallSetVector<mlir::Value, 4>;

/// The indices that any of `values` depends on.
Indices indicesOf(mlir::ValueRange values);
bool covers(const Indices &all, llvm::ArrayRef<mlir::Value> some);
/// Whether the two sets are equal, whatever their order.
bool same(const Indices &lhs, const Indices &rhs);

/// The indices of the tile in which a reduction or a contraction takes place.
Indices tileIndicesOf(mlir::Operation *reduction);

/// The indices that a reduction runs along from end to end, not just within blocks.
llvm::SmallVector<mlir::Value> wholeIndices(alg::ReduceOp reduce);

/// The indices along which the rows of a contraction's two operands lie: the axes of its tiles.
std::array<mlir::Value, 2> axesOf(alg::ContractOp contract);

/// Whether an operand's rows along an index do not lie next to each other, so that TMA cannot fetch
/// them as a box.
bool isGathered(mlir::Value operand, mlir::Value rows);

/// Whether a reduction runs along nothing but those axes.
bool staysInTile(alg::ReduceOp reduce, alg::ContractOp contract);

/// Whether a `where` ties two indices of a product together, as an expert's range of rows does.
bool isPartlyWanted(alg::ContractOp contract);

/// Whether the two axes of one tile can serve all these reductions.
bool shareTwoAxes(llvm::ArrayRef<mlir::Operation *> reductions);

/// The reductions that `op` is computed from. Those that feed a contraction are left out.
llvm::SmallVector<mlir::Operation *> reductionsBehind(mlir::Operation *op);

/// Whether `sum` is compared with its own maximum, as in an argmax. Both must then see the same
/// bits, though the order of a sum differs from launch to launch.
bool meetsOwnMaximum(mlir::Operation *sum);

/// Whether a contraction can have a loop of its own behind another's K loop, as a low-rank adapter
/// does. It must be a plain sum of two 16-bit boxes.
bool canFollow(alg::ContractOp contract);

/// False only for two contractions that cannot share one tile. They can if they share its K loop,
/// or if one is a short sum that can follow the other.
bool shareTiles(mlir::Operation *lhs, mlir::Operation *rhs);

/// Marks a reduction over blocks of rows that need not be held at once. A tile may take them one by
/// one, and keep a running total for each column.
void markCarried(alg::ReduceOp reduce);
bool isCarried(alg::ReduceOp reduce);

/// Whether one reduction walks whole rows while the other needs many rows at once. Together they
/// would leave a few large tiles, which read their input several times over.
bool cross(mlir::Operation *lhs, mlir::Operation *rhs);

} // namespace octile::lowering
