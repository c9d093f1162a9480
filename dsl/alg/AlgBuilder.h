// Writes a checked kernel in the alg dialect.

#pragma once

#include "dsl/kernel/Kernel.h"

#include "mlir/IR/BuiltinOps.h"

namespace octile::dsl {

inline mlir::Location locate(llvm::ArrayRef<std::string> files, Location location,
                             mlir::MLIRContext &context) {
  return mlir::FileLineColLoc::get(&context, files[location.file], location.line, location.column);
}

/// Adds one alg.kernel to `module` for each schedule of `kernel`, which `specialize` made from
/// `fixed`. `hints` may be null.
void appendAlgKernels(mlir::ModuleOp module, const Kernel &kernel,
                      std::span<const std::optional<int64_t>> fixed, mlir::DictionaryAttr hints);

} // namespace octile::dsl
