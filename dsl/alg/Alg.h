// The alg dialect: what a kernel computes.

#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dsl/alg/AlgDialect.h.inc"
#include "dsl/alg/AlgEnums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dsl/alg/AlgTypes.h.inc"
#define GET_OP_CLASSES
#include "dsl/alg/AlgOps.h.inc"

namespace octile::alg {

/// The op that declares a value of tensor type.
inline TensorOp declarationOf(mlir::Value tensor) { return tensor.getDefiningOp<TensorOp>(); }

/// The bits that one element takes in memory.
unsigned bitWidth(Format format);
bool isInteger(Format format);

/// The syntax of a scalar's type, which is left out if it is f32.
mlir::ParseResult parseTypeUnlessF32(mlir::OpAsmParser &parser, mlir::Type &type);
void printTypeUnlessF32(mlir::OpAsmPrinter &printer, mlir::Operation *op, mlir::Type type);

/// Checks the attribute `strided` of a load, or of an op that one is lowered to. It may be null.
mlir::LogicalResult verifyStrided(mlir::Operation *op, TensorType tensor,
                                  mlir::DenseI64ArrayAttr strided);

inline bool isFp8(Format format) { return format == Format::E4M3 || format == Format::E5M2; }

/// Whether the tensor cores can multiply elements of these formats.
bool canMultiply(Format lhs, Format rhs);

/// The format of a load or a rounding, if the tensor cores can take it as an operand.
std::optional<Format> operandFormat(mlir::Value value);

} // namespace octile::alg
