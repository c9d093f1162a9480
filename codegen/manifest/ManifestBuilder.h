// Builds the manifest from a module whose kernels are the variants of one kernel. It needs no LLVM.

#pragma once

#include "runtime/Manifest.h"

#include "mlir/IR/BuiltinOps.h"

namespace octile::codegen {

// Both of these report a failure to the module's context.

/// The name, sizes and arguments alone, from a module at any level.
std::optional<runtime::Manifest> buildSignature(mlir::ModuleOp module);

/// The manifest of a module at the sm90 level, but for the text that is there for people: the
/// compiler's version and each variant's schedule.
std::optional<runtime::Manifest> buildManifest(mlir::ModuleOp module);

} // namespace octile::codegen
