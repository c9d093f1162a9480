// The sm90 dialect: what each thread of a Hopper kernel does.

#pragma once

#include "dsl/alg/Alg.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

#include "lowering/dialects/sm90/Sm90Dialect.h.inc"
#include "lowering/dialects/sm90/Sm90Enums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "lowering/dialects/sm90/Sm90Types.h.inc"
#define GET_OP_CLASSES
#include "lowering/dialects/sm90/Sm90Ops.h.inc"

namespace octile::sm90 {

/// What a raised flag holds. Read as f32, the halves are signalling NaNs, which no arithmetic
/// leaves in memory; read as any other format, they are 64 arbitrary bits.
constexpr int64_t kRaisedFlag = 0x7FA5'C39E'FF8B'61D7;

} // namespace octile::sm90
