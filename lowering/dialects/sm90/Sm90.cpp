#include "lowering/dialects/sm90/Sm90.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "lowering/dialects/sm90/Sm90Dialect.cpp.inc"
#include "lowering/dialects/sm90/Sm90Enums.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "lowering/dialects/sm90/Sm90Types.cpp.inc"
#define GET_OP_CLASSES
#include "lowering/dialects/sm90/Sm90Ops.cpp.inc"

namespace octile::sm90 {

void Sm90Dialect::initialize() {
  addTypes<MapType, PendingType>();
  addOperations<
#define GET_OP_LIST
#include "lowering/dialects/sm90/Sm90Ops.cpp.inc"
      >();
}

LogicalResult StoreMatrixOp::verify() {
  return thread::verifyWidth(*this, 4 * getWords().size(), getWords());
}

LogicalResult StoreRemoteOp::verify() {
  return thread::verifyWidth(*this, 4 * getWords().size(), getWords());
}

LogicalResult TensorMapOp::verify() {
  alg::TensorType tensor = getTensor().getType();
  if (getAxes().size() != tensor.getRank() || getBox().size() != tensor.getRank() ||
      tensor.getRank() == 0 || tensor.getRank() > 5)
    return emitOpError("needs one axis and one box extent for each of 1 to 5 dimensions");
  if (llvm::any_of(getBox(), [](int64_t extent) { return extent < 1 || extent > 256; }))
    return emitOpError("needs box extents from 1 to 256");
  if (!llvm::is_contained({0U, 32U, 64U, 128U}, getSwizzle()))
    return emitOpError("needs a swizzle of 0, 32, 64 or 128 bytes");
  uint64_t rowBits = getBox().front() * alg::bitWidth(tensor.getFormat());
  if (rowBits % 128 != 0 || (getSwizzle() != 0 && rowBits != getSwizzle() * 8))
    return emitOpError("needs box rows of a multiple of 16 bytes, as wide as any swizzle");
  if (std::optional<uint64_t> trim = getTrim();
      trim && (*trim >= getBox().size() || llvm::product_of(getBox().drop_front(*trim + 1)) != 1 ||
               (*trim == 0 && getSwizzle() != 0)))
    return emitOpError("can trim only its outermost thick dimension, and no swizzled row");
  return alg::verifyStrided(*this, tensor, getStridedAttr());
}

static LogicalResult verifyRegisters(Operation *op, PendingType type, size_t registers) {
  if (registers != type.getRegisters())
    return op->emitOpError() << "needs " << type.getRegisters() << " registers for "
                             << type.getColumns() << " columns";
  return success();
}

LogicalResult WgmmaSeedOp::verify() {
  return verifyRegisters(*this, getType(), getValues().size());
}

LogicalResult WgmmaOp::verify() {
  unsigned columns = getType().getColumns();
  if (columns == 0 || columns % 8 != 0 || columns > 256)
    return emitOpError("needs a multiple of 8 columns, up to 256");
  if (!alg::canMultiply(getLhsFormat(), getRhsFormat()))
    return emitOpError("multiplies only FP8 by FP8, bf16 by bf16, and f16 by f16");
  if (getSlot().has_value() == static_cast<bool>(getAccumulator()))
    return emitOpError("needs either a slot to overwrite or an accumulator to add into");
  return success();
}

LogicalResult WgmmaReadOp::verify() {
  if (getAccumulator().getParentBlock() != (*this)->getBlock() || !getAccumulator().getDefiningOp())
    return emitOpError("must be in the block that issued its accumulator");
  return verifyRegisters(*this, getAccumulator().getType(), getValues().size());
}

} // namespace octile::sm90
