// A stable sort of rows by a key, which the kernel does in launches ahead of those that need it.

#pragma once

#include "lowering/analysis/Demand.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/support/Builder.h"

#include "mlir/IR/IRMapping.h"

namespace octile::lowering {

/// Whether `key` comes from memory, and may change at every step of its indices.
bool isRowKey(mlir::Value key);

/// The sort has the form that `route` has in the library, which later passes know how to split.
class SortedRows {
public:
  /// Sorts the points of the indices of `key` into `count` groups, to which the key is clamped. A
  /// point that fails one of the `guards` is in none. The groups get an index of their own, unless
  /// `keyIndex` is one that equals the key wherever the guards hold.
  /// The sort goes right behind the key, so the guards must need nothing else from memory.
  SortedRows(mlir::Value key, mlir::Value count, const Guards &guards, mlir::Value keyIndex = {});

  /// The index along the sorted rows, and that of their groups.
  mlir::Value row() const { return sortedRow; }
  mlir::Value group() const { return owner; }
  /// The conditions that the row is one of the group's.
  mlir::ValueRange range() const { return bounds; }

  /// Gives `op` the operands that it has at the sorted row. Ops that shared a value still do.
  void permuteOperands(mlir::Operation *op);

private:
  /// `summed` is the index of the nearest reduction that takes `value`, if any does.
  mlir::Value permute(Builder &builder, mlir::Value value, mlir::Value summed,
                      Variation &variation);
  bool isBetterStored(mlir::Operation *op, Variation &variation) const;
  bool isBetterUnsorted(mlir::Operation *op, mlir::Operation *sorted, Variation &variation) const;

  mlir::Value key;
  mlir::Value count;
  Indices rows;
  mlir::Value sortedRow;
  mlir::Value owner;
  llvm::SmallVector<mlir::Value, 2> bounds;
  mlir::IRMapping permuted;
};

} // namespace octile::lowering
