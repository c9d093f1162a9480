// Passing a value from one launch to a later one through a workspace tensor.

#pragma once

#include "lowering/support/Builder.h"

#include "dsl/alg/Alg.h"

namespace octile::lowering {

/// What the launch costs that a workspace needs: the pairs that a GPU compares in that time.
constexpr double kLaunchPoints = 6e6;

/// Declares a workspace tensor whose last axis is contiguous.
mlir::Value createWorkspace(Builder &builder, alg::Format format, mlir::ValueRange shape);

/// An index along each axis of `tensor`.
llvm::SmallVector<mlir::Value> createIndices(Builder &builder, alg::TensorOp tensor);

/// Stores `value` in a new workspace tensor, which has an axis for each index that the value
/// depends on, and returns a load of it. The axis of `contiguous`, if given, comes last. A whole
/// number is always stored as an i32.
mlir::Value storeInWorkspace(mlir::Value value, alg::Format format = alg::Format::F32,
                             mlir::Value contiguous = {});

/// The same, but it takes a workspace that already holds the value that way, if there is one.
mlir::Value throughWorkspace(mlir::Value value, alg::Format format = alg::Format::F32,
                             mlir::Value contiguous = {});

/// Whether `store` is one that `storeInWorkspace` makes for `value` in that format.
bool holdsAll(alg::StoreOp store, mlir::Value value, alg::Format format = alg::Format::F32);

/// Makes everything read `value` from a workspace, except the stores for which `direct` holds.
void cut(mlir::Value value, llvm::function_ref<bool(alg::StoreOp)> direct = {});

/// The accesses to a tensor, in the order of the program.
llvm::SmallVector<alg::LoadOp> loadsOf(alg::TensorOp tensor);
llvm::SmallVector<alg::StoreOp> storesOf(alg::TensorOp tensor);

/// Gives each axis of a workspace at least one element, for the loads whose results a condition
/// discards. That element may be unwritten, so the workspace is partial.
void keepNonEmpty(alg::TensorOp workspace);

/// Replaces `load` by one that gives 0 where its element was not written, as if it had been
/// cleared.
void zeroUnless(alg::LoadOp load, mlir::Value isWritten);

/// Whether `store` writes 0 with no condition.
bool isClear(alg::StoreOp store);

/// The store whose value `load` reads, if it is the tensor's only one and has an index of its own
/// all along each axis.
alg::StoreOp findTable(alg::LoadOp load);

/// Moves what `value` is computed from in front of `op`, where it is not there yet.
void hoistAbove(mlir::Operation *op, mlir::Value value);

/// Erases a store, and its launch if that has no other.
void eraseStore(alg::StoreOp store);

/// Applies the replacements in `copies` to what `store` is computed from. The ops in between are
/// cloned, since other stores may share them.
void rebuildOperands(alg::StoreOp store, mlir::IRMapping &copies);

} // namespace octile::lowering
