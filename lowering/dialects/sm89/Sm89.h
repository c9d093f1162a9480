// The sm89 dialect: the tensor cores of a GPU without WGMMA.

#pragma once

#include "lowering/dialects/thread/Thread.h"

#include "lowering/dialects/sm89/Sm89Dialect.h.inc"
#define GET_OP_CLASSES
#include "lowering/dialects/sm89/Sm89Ops.h.inc"
