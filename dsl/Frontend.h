// The front end: from the text of a spec to checked kernels, and from one of those to the alg
// dialect. Errors go to the context's diagnostic engine, as the lowering's do.

#pragma once

#include "dsl/kernel/Kernel.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/SourceMgr.h"

#include <map>
#include <optional>

namespace octile::dsl {

/// The kernels of one file, of which there is at least one. It does not refer to the source text.
struct Spec {
  std::vector<Kernel> kernels;
};

using NamedValues = std::map<std::string, int64_t>;

/// Parses and checks the main file of `sources`. A second buffer, if there is one, holds schedules
/// that replace all those of the main file.
std::optional<Spec> readSpec(const llvm::SourceMgr &sources, mlir::MLIRContext &context);

/// The kernel of that name, or the only one if `name` is empty. Otherwise reports the choices and
/// returns null.
const Kernel *findKernel(const Spec &spec, llvm::StringRef name, mlir::MLIRContext &context);

/// A module with one alg.kernel for each schedule that can apply once the sizes in `fixed` are
/// known. Null, after an error, if `fixed` or `hints` has an unknown name or an impossible value.
mlir::OwningOpRef<mlir::ModuleOp> buildAlg(const Kernel &kernel, const NamedValues &fixed,
                                           const NamedValues &hints, mlir::MLIRContext &context);

/// A diagnostic of any stage as the user reads it: the place and the message, the source line with
/// a caret, and then the notes. It ends with a newline.
std::string renderDiagnostic(const mlir::Diagnostic &diagnostic, const llvm::SourceMgr &sources);

} // namespace octile::dsl
