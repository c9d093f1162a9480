// The passes that lower to what each thread does.

#pragma once

#include "lowering/dialects/sm89/Sm89.h"
#include "lowering/passes/KernelPass.h"

namespace octile::lowering {

#define GEN_PASS_DECL
#include "lowering/passes/thread/Passes.h.inc"

} // namespace octile::lowering
