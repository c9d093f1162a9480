// The thread dialect: what each thread of a kernel does, in the ops that every target has.

#pragma once

#include "dsl/alg/Alg.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

#include "lowering/dialects/thread/ThreadDialect.h.inc"
#include "lowering/dialects/thread/ThreadEnums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "lowering/dialects/thread/ThreadTypes.h.inc"
#define GET_OP_CLASSES
#include "lowering/dialects/thread/ThreadOps.h.inc"

namespace octile::thread {

/// What a raised flag holds. Read as f32, the halves are signalling NaNs, which no arithmetic
/// leaves in memory; read as any other format, they are 64 arbitrary bits.
constexpr int64_t kRaisedFlag = 0x7FA5'C39E'FF8B'61D7;

/// Checks that one instruction can move `bytes` bytes as `words`.
mlir::LogicalResult verifyWidth(mlir::Operation *op, uint64_t bytes, mlir::ValueRange words);

} // namespace octile::thread
