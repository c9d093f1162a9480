// A mark on arithmetic that must give the same bits wherever a kernel computes it.

#pragma once

#include "mlir/IR/Operation.h"

namespace octile::lowering {

constexpr llvm::StringLiteral kPinned = "pinned";

/// Rules out the lowerings of `op` that depend on its uses, or on how its operands vary in a tile.
inline void pin(mlir::Operation *op) {
  op->setAttr(kPinned, mlir::UnitAttr::get(op->getContext()));
}

inline bool isPinned(mlir::Operation *op) { return op->hasAttr(kPinned); }

} // namespace octile::lowering
