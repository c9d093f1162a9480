// Marks on the steps of a sum that are expected to be skipped, as the choices of experts on other
// GPUs are. Like hints, they never change a result.

#pragma once

#include "mlir/IR/Builders.h"

namespace octile::lowering {

constexpr llvm::StringLiteral kRare = "rare";

/// Says of a load, or of a select that may update a total, what share of the rows needs it.
inline void markRare(mlir::Operation *op, double share) {
  op->setAttr(kRare, mlir::Builder(op->getContext()).getF64FloatAttr(share));
}

inline bool isRare(mlir::Operation *op) { return op->hasAttr(kRare); }

inline double shareOf(mlir::Operation *op) {
  return isRare(op) ? op->getAttrOfType<mlir::FloatAttr>(kRare).getValueAsDouble() : 1;
}

} // namespace octile::lowering
