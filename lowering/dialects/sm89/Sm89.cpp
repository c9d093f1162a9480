#include "lowering/dialects/sm89/Sm89.h"

using namespace mlir;

#include "lowering/dialects/sm89/Sm89Dialect.cpp.inc"
#define GET_OP_CLASSES
#include "lowering/dialects/sm89/Sm89Ops.cpp.inc"

namespace octile::sm89 {

void Sm89Dialect::initialize() { addOperations<LoadMatrixOp, MmaOp, KeepOrderOp, FenceOp>(); }

LogicalResult LoadMatrixOp::verify() {
  if (getWords().size() != 4)
    return emitOpError("gives one word for each of 4 matrices");
  return success();
}

LogicalResult MmaOp::verify() {
  if (getLhs().size() != 4 || getRhs().size() != 2 || getAccumulator().size() != 4 ||
      getSums().size() != 4)
    return emitOpError("multiplies 4 words by 2, and adds into 4 sums");
  if (!alg::canMultiply(getLhsFormat(), getRhsFormat()))
    return emitOpError("multiplies only FP8 by FP8, bf16 by bf16, and f16 by f16");
  return success();
}

} // namespace octile::sm89
