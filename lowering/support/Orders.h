// The workspace in which a kernel's own sort leaves its result.

#pragma once

#include "dsl/alg/Alg.h"

namespace octile::lowering {

/// An order lists the rows as they are sorted, so it holds each of its own positions once.
inline bool isOrder(alg::TensorOp tensor) { return tensor->hasAttr("order"); }

inline void markOrder(alg::TensorOp tensor) {
  tensor->setAttr("order", mlir::UnitAttr::get(tensor.getContext()));
}

} // namespace octile::lowering
