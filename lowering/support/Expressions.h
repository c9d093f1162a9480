// Walking, copying and storing the expressions that make up a kernel.

#pragma once

#include "dsl/alg/Alg.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

namespace octile::lowering {

/// The ops that `roots` are computed from, each after its operands. The walk includes an op for
/// which `stop` holds, but not what lies behind it.
llvm::SetVector<mlir::Operation *> sliceOf(mlir::ValueRange roots,
                                           llvm::function_ref<bool(mlir::Operation *)> stop = {});

/// The ops of one kind in the backward slice of `roots`.
template <typename Op>
llvm::SmallVector<Op> findInSlice(mlir::ValueRange roots,
                                  llvm::function_ref<bool(mlir::Operation *)> stop = {}) {
  llvm::SmallVector<Op> found;
  for (mlir::Operation *op : sliceOf(roots, stop))
    if (auto match = mlir::dyn_cast<Op>(op))
      found.push_back(match);
  return found;
}

/// The ops of one kind under `root`, in the order of the program.
template <typename Op>
llvm::SmallVector<Op> collect(mlir::Operation *root) {
  llvm::SmallVector<Op> found;
  root->walk<mlir::WalkOrder::PreOrder>([&](Op op) { found.push_back(op); });
  return found;
}

inline bool isReduction(mlir::Operation *op) {
  return mlir::isa<alg::ReduceOp, alg::ContractOp>(op);
}

/// Whether `root` has a sum that is not a matmul's, and whose result depends on its order.
inline bool addsInTile(mlir::Operation *root) {
  return llvm::any_of(collect<alg::ReduceOp>(root), [](alg::ReduceOp reduce) {
    return reduce.getCombiner() == alg::Combiner::Sum && reduce.getType().isF32();
  });
}

/// Whether `index` is that of an alg.fold, and so belongs to no tile.
inline bool isFolded(mlir::Value index) {
  return llvm::any_of(index.getUsers(), [&](mlir::Operation *user) {
    auto fold = mlir::dyn_cast<alg::FoldOp>(user);
    return fold && fold.getOver() == index;
  });
}

/// Builds a copy of `value` in which `mapping` stands in for its leaves, and records the copied ops
/// there. Values from outside `source` are used as they are. `special` may build an op in its own
/// way, and returns null for the others.
mlir::Value instantiate(mlir::OpBuilder &builder, mlir::Value value, mlir::Region &source,
                        mlir::IRMapping &mapping,
                        llvm::function_ref<mlir::Value(mlir::Operation *)> special = {});

/// `roots` with the replacements in `mapping`. Only the ops that those change are copied.
llvm::SmallVector<mlir::Value> substitute(mlir::OpBuilder &builder, mlir::ValueRange roots,
                                          mlir::IRMapping mapping);
mlir::Value substitute(mlir::OpBuilder &builder, mlir::Value root, mlir::Value from,
                       mlir::Value to);

/// Erases the ops under `root` that have no uses and no effects.
void eraseDeadOps(mlir::Operation *root);

/// A tensor's name in quotes, for diagnostics.
std::string quoteTensor(mlir::Value tensor);

} // namespace octile::lowering
