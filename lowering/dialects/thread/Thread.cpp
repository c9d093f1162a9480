#include "lowering/dialects/thread/Thread.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "lowering/dialects/thread/ThreadDialect.cpp.inc"
#include "lowering/dialects/thread/ThreadEnums.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "lowering/dialects/thread/ThreadTypes.cpp.inc"
#define GET_OP_CLASSES
#include "lowering/dialects/thread/ThreadOps.cpp.inc"

namespace octile::thread {

void ThreadDialect::initialize() {
  addTypes<VariableType>();
  addOperations<
#define GET_OP_LIST
#include "lowering/dialects/thread/ThreadOps.cpp.inc"
      >();
}

LogicalResult LaunchOp::verify() {
  if (!llvm::equal(getParameters().getTypes(), getBody()->getArgumentTypes()))
    return emitOpError("needs one region argument for each parameter, of the same type");
  if (getThreads() == 0 || getThreads() % 32 != 0 || getThreads() > 1024)
    return emitOpError("needs whole warps, and at most 1024 threads");
  return success();
}

LogicalResult PinOp::verify() {
  if (getValues().size() != getPinned().size())
    return emitOpError("needs one result for each operand");
  return success();
}

static LogicalResult verifyPairFormat(Operation *op, alg::Format format) {
  if (!alg::isFp8(format) && alg::bitWidth(format) != 16)
    return op->emitOpError("converts only e4m3, e5m2, bf16 and f16");
  return success();
}

LogicalResult PackOp::verify() { return verifyPairFormat(*this, getFormat()); }
LogicalResult UnpackOp::verify() { return verifyPairFormat(*this, getFormat()); }

LogicalResult verifyWidth(Operation *op, uint64_t bytes, ValueRange words) {
  if (!llvm::isPowerOf2_64(bytes) || bytes > 16 || words.size() != llvm::divideCeil(bytes, 4))
    return op->emitOpError("must move 1, 2, 4, 8 or 16 bytes, in as many words as they fill");
  if (!llvm::all_equal(words.getTypes()) || (bytes < 4 && !words.front().getType().isInteger()))
    return op->emitOpError("needs words of one type, and an i32 for under 4 bytes");
  return success();
}

LogicalResult LoadGlobalOp::verify() { return verifyWidth(*this, getBytes(), getWords()); }
LogicalResult LoadSharedOp::verify() { return verifyWidth(*this, getBytes(), getWords()); }
LogicalResult AddGlobalOp::verify() {
  if (getBytes() < 4)
    return emitOpError("adds whole words");
  return verifyWidth(*this, getBytes(), getWords());
}
LogicalResult StoreGlobalOp::verify() { return verifyWidth(*this, getBytes(), getWords()); }
LogicalResult StoreSharedOp::verify() { return verifyWidth(*this, getBytes(), getWords()); }

LogicalResult CopyOp::verify() {
  if (!llvm::is_contained({4U, 8U, 16U}, getBytes()))
    return emitOpError("must move 4, 8 or 16 bytes");
  return success();
}

} // namespace octile::thread
