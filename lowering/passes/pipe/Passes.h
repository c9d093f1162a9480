// The passes that give warps their roles.

#pragma once

#include "lowering/passes/KernelPass.h"

namespace octile::lowering {

#define GEN_PASS_DECL
#include "lowering/passes/pipe/Passes.h.inc"

} // namespace octile::lowering
