// The front end: from the text of a spec to checked kernels, and from one of those to the alg
// dialect. Errors go to the context's diagnostic engine, as the lowering's do.

#pragma once

#include "dsl/compose/Functions.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/SourceMgr.h"

#include <map>
#include <optional>

namespace octile::dsl {

/// A file that has been read and checked. It refers to its `llvm::SourceMgr`.
struct Spec {
  std::unique_ptr<Modules> modules;
  std::unique_ptr<Functions> functions = nullptr;
  /// The kernels that the file itself defines, with their parameters' defaults.
  std::vector<Kernel> kernels = {};
  /// The kernel that has been selected, if it is none of those.
  std::unique_ptr<Kernel> instance = nullptr;
};

using NamedValues = std::map<std::string, int64_t>;

/// The user's options that select a kernel from a spec, and change it.
struct Selection {
  /// A kernel's name or a pipeline. It may be empty if the file has one kernel.
  std::string kernel;
  /// The text of each setting's value.
  std::map<std::string, std::string> parameters = {};
  /// Replaces the spec's schedules.
  std::optional<std::string> schedule = std::nullopt;
  /// What imports see in the place of the file system.
  std::optional<FileTexts> files = std::nullopt;
};

/// Parses and checks the main file of `sources`, and adds to them the other texts that it needs.
std::optional<Spec> readSpec(llvm::SourceMgr &sources, const Selection &selection,
                             mlir::MLIRContext &context);

/// The kernel that `selection` names, under its settings. Null after an error.
const Kernel *selectKernel(Spec &spec, const Selection &selection, mlir::MLIRContext &context);

/// A module with one alg.kernel for each schedule that can apply once the sizes in `fixed` are
/// known. Null, after an error, if `fixed` or `hints` has an unknown name or an impossible value.
mlir::OwningOpRef<mlir::ModuleOp> buildAlg(const Kernel &kernel, const NamedValues &fixed,
                                           const NamedValues &hints, mlir::MLIRContext &context);

/// A diagnostic of any stage as the user reads it: the place and the message, the source line with
/// a caret, and then the notes. It ends with a newline.
std::string renderDiagnostic(const mlir::Diagnostic &diagnostic, const llvm::SourceMgr &sources);

} // namespace octile::dsl
