// Builds one thread's part of the ops on fragments: products, scales and promotions.

#pragma once

#include "lowering/passes/thread/emit/Thread.h"

namespace octile::lowering {

/// A fragment's registers, in the order of WGMMA: for each eight columns, two neighbours in one
/// row and then the same two in the row eight below.
using Registers = llvm::SmallVector<mlir::Value>;

inline int64_t countRegisters(tile::FragmentType type) { return type.getColumns() / 2; }

/// The same registers row by row, as a map takes them.
Registers inRows(const Registers &registers);

class Fragments {
public:
  explicit Fragments(Thread &thread) : thread(thread), builder(thread.builder) {}

  /// Returns the sm90 accumulator. `accumulator` is empty if the op has none.
  mlir::Value issue(tile::IssueOp op, const Registers &accumulator);
  Registers wait(tile::WaitOp op, mlir::Value pending);
  Registers read(tile::ReadOp op);
  Registers multiply(const Registers &lhs, const Registers &rhs);
  Registers promote(const Registers &accumulator, const Registers &partial,
                    llvm::ArrayRef<Registers> factors);
  void mask(tile::MaskOp op);

private:
  mlir::Value descriptor(mlir::Value operand, Int row, int64_t element);
  mlir::Value readEntry(mlir::Value scales, std::array<int64_t, 3> place);

  Thread &thread;
  Builder &builder;
  /// The scales that a block has loaded from a buffer, by their first entry.
  llvm::DenseMap<std::tuple<mlir::Block *, mlir::Value, int64_t>, mlir::Value> entries;
};

/// Adds up `parts` over the cluster. Returns whether this warp owns the sums, and then those.
mlir::ValueRange buildCombine(Thread &thread, tile::CombineOp op, const Registers &parts);

void buildDeposit(Thread &thread, tile::DepositOp op, const Registers &parts);
Registers buildCollect(Thread &thread, tile::CollectOp op, const Registers &parts);

} // namespace octile::lowering
