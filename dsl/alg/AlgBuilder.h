// Writes a checked kernel in the alg dialect.

#pragma once

#include "dsl/kernel/Kernel.h"

#include "mlir/IR/BuiltinOps.h"

namespace octile::dsl {

/// A place inside a callee also has the places of the calls that lead to it.
mlir::Location locate(const Files &files, Location location, mlir::MLIRContext &context);

/// Adds one alg.kernel to `module` for each schedule of `kernel`, which `specialize` made from
/// `fixed`. `hints` may be null.
void appendAlgKernels(mlir::ModuleOp module, const Kernel &kernel,
                      std::span<const std::optional<int64_t>> fixed, mlir::DictionaryAttr hints);

} // namespace octile::dsl
