// Builds a warp's products on a target without WGMMA: ldmatrix, and then mma.sync.

#pragma once

#include "lowering/passes/thread/emit/Fragments.h"

namespace octile::lowering {

/// A warp's sums lie in its registers as they do for WGMMA, so all that follows a product is the
/// same on both targets.
class WarpProducts {
public:
  WarpProducts(Thread &thread, Fragments &fragments)
      : thread(thread), builder(thread.builder), fragments(fragments) {}

  /// Adds the op's product to `sums`.
  Registers multiply(tile::IssueOp op, const Registers &sums);
  /// Promotes the op's product into `sums`, a few columns at a time, so that only those need a
  /// partial however wide the fragment is.
  Registers promote(tile::IssueOp op, const Registers &sums, llvm::ArrayRef<Registers> factors);

private:
  Registers multiplySome(tile::IssueOp op, size_t first, Registers sums);
  mlir::ValueRange loadColumns(mlir::Value operand, int64_t column, int64_t byte);
  mlir::ValueRange load(mlir::Value operand, unsigned axis, int64_t first, int64_t byte);

  Thread &thread;
  Builder &builder;
  Fragments &fragments;
  /// What a block has loaded, by its operand, axis, first row and first byte. The products of a
  /// k-block share it, which spares shared memory's bandwidth.
  llvm::DenseMap<std::tuple<mlir::Block *, mlir::Value, unsigned, int64_t, int64_t>,
                 mlir::Operation *>
      loaded;
};

} // namespace octile::lowering
