// Takes a module from the thread level through LLVM to PTX, in process.

#pragma once

#include "mlir/IR/BuiltinOps.h"

#include <optional>
#include <string>

namespace octile::codegen {

/// Registers what the back end needs besides the lowering's dialects.
void registerBackEnd(mlir::DialectRegistry &registry);

// Both of these use up `module`, and report a failure to its context.

/// The optimised LLVM IR.
std::optional<std::string> emitLlvm(mlir::ModuleOp module);

/// One PTX module with a function for each launch.
std::optional<std::string> emitPtx(mlir::ModuleOp module);

} // namespace octile::codegen
