// The verifiers and builders of the alg dialect.

#include "dsl/alg/Alg.h"

#include "dsl/kernel/Formats.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "dsl/alg/AlgDialect.cpp.inc"
#include "dsl/alg/AlgEnums.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dsl/alg/AlgTypes.cpp.inc"
#define GET_OP_CLASSES
#include "dsl/alg/AlgOps.cpp.inc"

namespace octile::alg {

void AlgDialect::initialize() {
  addTypes<TensorType>();
  addOperations<
#define GET_OP_LIST
#include "dsl/alg/AlgOps.cpp.inc"
      >();
}

unsigned bitWidth(Format format) { return dsl::bitWidth(static_cast<dsl::Format>(format)); }

bool isInteger(Format format) { return dsl::isInteger(static_cast<dsl::Format>(format)); }

bool canMultiply(Format lhs, Format rhs) {
  return isFp8(lhs) ? isFp8(rhs) : lhs == rhs && bitWidth(lhs) == 16;
}

std::optional<Format> operandFormat(Value value) {
  std::optional<Format> format;
  if (auto load = value.getDefiningOp<LoadOp>())
    format = load.getTensor().getType().getFormat();
  else if (auto round = value.getDefiningOp<RoundOp>())
    format = round.getFormat();
  return format && canMultiply(*format, *format) ? format : std::nullopt;
}

ParseResult parseTypeUnlessF32(OpAsmParser &parser, Type &type) {
  type = parser.getBuilder().getF32Type();
  return succeeded(parser.parseOptionalColon()) ? parser.parseType(type) : success();
}

void printTypeUnlessF32(OpAsmPrinter &printer, Operation *, Type type) {
  if (!type.isF32())
    printer << " : " << type;
}

LogicalResult verifyStrided(Operation *op, TensorType tensor, DenseI64ArrayAttr strided) {
  if (strided && (strided.size() != 3 || strided[0] < 0 || strided[0] >= tensor.getRank() ||
                  strided[2] < 0 || strided[2] >= strided[1]))
    return op->emitOpError("is strided by an axis, a step, and a first element below the step");
  return success();
}

static Type elementType(TensorType tensor) {
  Builder builder(tensor.getContext());
  return isInteger(tensor.getFormat()) ? Type(builder.getI32Type()) : builder.getF32Type();
}

static LogicalResult verifyAccess(Operation *op, TensorType tensor, ValueRange subscripts,
                                  Type element) {
  if (subscripts.size() != tensor.getRank())
    return op->emitOpError() << "has " << subscripts.size() << " subscripts for a tensor of rank "
                             << tensor.getRank();
  if (element != elementType(tensor))
    return op->emitOpError() << "must move a value of type " << elementType(tensor);
  return success();
}

LogicalResult TensorOp::verify() {
  if (getShape().size() != getRank())
    return emitOpError("needs one extent for each axis");
  if (getMajor() >= std::max(getRank(), 1U))
    return emitOpError("has no axis ") << getMajor();
  if (getMultiple() != 1 && getFormat() != Format::I32)
    return emitOpError("can promise a multiple only of i32 elements");
  if (getByValue() &&
      (getRank() != 0 || getAccess() != Access::Input || bitWidth(getFormat()) != 32))
    return emitOpError("can pass only a 32-bit input scalar by value");
  if (getPartial() && !isWorkspace())
    return emitOpError("can be partial only if it is a workspace");
  return success();
}

LogicalResult DirectiveOp::verify() {
  if (getWords().size() != getNumbers().size())
    return emitOpError("needs as many words as numbers");
  return success();
}

void LoadOp::build(OpBuilder &builder, OperationState &state, Value tensor, ValueRange subscripts,
                   unsigned padded) {
  build(builder, state, elementType(cast<TensorType>(tensor.getType())), tensor, subscripts, padded,
        /*old=*/false, /*strided=*/nullptr);
}

LogicalResult LoadOp::verify() {
  if (getPadded() >> getSubscripts().size() != 0 || (getPadded() != 0 && getType().isInteger()))
    return emitOpError("can pad only the axes of a tensor of numbers");
  if (TensorOp tensor = declarationOf(getTensor());
      getOld() && tensor && tensor.getAccess() != Access::Accumulate)
    return emitOpError("can read the old value only of a tensor that is added into");
  if (failed(verifyStrided(*this, getTensor().getType(), getStridedAttr())))
    return failure();
  return verifyAccess(*this, getTensor().getType(), getSubscripts(), getType());
}

LogicalResult StoreOp::verify() {
  if (TensorOp tensor = declarationOf(getTensor()); tensor && tensor.getAccess() == Access::Input)
    return emitOpError("writes an input");
  if (!getAtomic() && !getPoints().empty())
    return emitOpError("has points, so it must be atomic");
  return verifyAccess(*this, getTensor().getType(), getSubscripts(), getValue().getType());
}

LogicalResult ReduceOp::verify() {
  if (!llvm::all_of(getOver(), [](Value index) { return index.getDefiningOp<IndexOp>(); }))
    return emitOpError("must reduce over results of alg.index");
  return success();
}

LogicalResult FoldOp::verify() {
  if (!getOver().getDefiningOp<IndexOp>())
    return emitOpError("must fold over a result of alg.index");
  return success();
}

LogicalResult ContractOp::verify() {
  if (!getOver().getDefiningOp<IndexOp>())
    return emitOpError("must sum over a result of alg.index");
  std::optional<Format> lhs = operandFormat(getLhs());
  std::optional<Format> rhs = operandFormat(getRhs());
  if (!lhs || !rhs || !canMultiply(*lhs, *rhs))
    return emitOpError("needs two loads or roundings, both FP8 or of one 16-bit format");
  return success();
}

} // namespace octile::alg
