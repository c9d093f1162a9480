// The sm90 dialect: what each thread of a Hopper kernel does.

#pragma once

#include "dsl/alg/Alg.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

#include "lowering/sm90/Sm90Dialect.h.inc"
#include "lowering/sm90/Sm90Enums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "lowering/sm90/Sm90Types.h.inc"
#define GET_OP_CLASSES
#include "lowering/sm90/Sm90Ops.h.inc"
