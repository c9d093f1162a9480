// Assembles again, with more registers for each thread, a kernel that spills.

#pragma once

#include "codegen/ptxas/Ptxas.h"

#include "mlir/IR/BuiltinOps.h"

namespace octile::codegen {

/// Like `assemble`, for the `ptx` of an sm90 `module`. A schedule only estimates its registers, so
/// a function with no matmul that spills is given more, at the cost of CTAs on an SM. The
/// manifest's occupancy stays true, as an upper bound.
llvm::Expected<Assembly> assembleWithRoom(llvm::StringRef ptxas, llvm::StringRef ptx,
                                          mlir::ModuleOp module);

} // namespace octile::codegen
