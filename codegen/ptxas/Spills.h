// What is done about a kernel that spills registers.

#pragma once

#include "codegen/ptxas/Ptxas.h"

#include "mlir/IR/BuiltinOps.h"

namespace octile::codegen {

/// Like `assemble`, for the `ptx` of a lowered `module`. A schedule only estimates its registers,
/// so a function with no matmul that spills is given more, at the cost of CTAs on an SM. The
/// manifest's occupancy stays true, as an upper bound. One with mma.syncs stops overlapping them
/// with its promotions.
llvm::Expected<Assembly> assembleWithRoom(llvm::StringRef ptxas, llvm::StringRef ptx,
                                          mlir::ModuleOp module);

/// The matmuls that spill: the number of each one's variant, and its own among that one's matmuls.
std::vector<std::pair<size_t, int64_t>> spillingMatmuls(mlir::ModuleOp module,
                                                        const Assembly &assembly);

} // namespace octile::codegen
