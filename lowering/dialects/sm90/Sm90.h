// The sm90 dialect: the instructions that only Hopper has.

#pragma once

#include "lowering/dialects/thread/Thread.h"

#include "lowering/dialects/sm90/Sm90Dialect.h.inc"
#include "lowering/dialects/sm90/Sm90Enums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "lowering/dialects/sm90/Sm90Types.h.inc"
#define GET_OP_CLASSES
#include "lowering/dialects/sm90/Sm90Ops.h.inc"
