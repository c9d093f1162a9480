// One kernel on its way from text to machine code. Each step runs when it is first needed.

#pragma once

#include "codegen/ptxas/Ptxas.h"
#include "dsl/Frontend.h"
#include "lowering/Pipeline.h"
#include "runtime/Manifest.h"

#include "llvm/ADT/StringSet.h"

namespace octile::codegen {

/// All that the user can choose.
struct Settings {
  dsl::Selection selection;
  dsl::NamedValues sizes;
  dsl::NamedValues hints;
  lowering::Options lowering;
  std::optional<std::string> ptxas;
};

/// The outcome of a step that runs at most once, whether it works or not.
template <typename T>
class Once {
public:
  /// `step` returns a T or an optional one. Gives null if it failed.
  template <typename Step>
  T *get(Step step) {
    if (!std::exchange(tried, true))
      value = step();
    return value ? &*value : nullptr;
  }

private:
  bool tried = false;
  std::optional<T> value;
};

/// A method that fails returns null, and has added the reason to the diagnostics.
class Compilation {
public:
  /// Diagnostics are appended to `diagnostics`, which must outlive this.
  Compilation(llvm::StringRef source, llvm::StringRef fileName, Settings settings,
              std::string &diagnostics);

  const Settings &getSettings() const { return settings; }
  /// Starts an error that is about the call, rather than a place in the spec.
  mlir::InFlightDiagnostic error() { return mlir::emitError(mlir::UnknownLoc::get(&context)); }

  dsl::Spec *spec();
  const dsl::Kernel *kernel();
  /// Checks the kernel that the settings name, or else all those of the file.
  bool verify();
  mlir::ModuleOp moduleAt(lowering::Level level);
  const std::string *llvmIr();
  const std::string *ptx();
  /// Empty if there is no assembler.
  const std::string &ptxas();
  const Assembly *assembly();

  const runtime::Manifest *signature();
  const runtime::Manifest *manifest();
  const std::string *explanation();
  const std::string *plan();
  std::optional<std::vector<std::string>> candidates(unsigned limit);

private:
  using Module = mlir::OwningOpRef<mlir::ModuleOp>;

  bool checkSettings();
  Module buildAlg();
  Module lower(Module module, lowering::Level level);
  bool verify(const dsl::Kernel &kernel);
  std::optional<std::string> describe(std::string (*print)(mlir::ModuleOp,
                                                           const runtime::Manifest &));
  std::optional<std::string> runBackEnd(std::optional<std::string> (*emit)(mlir::ModuleOp));
  void warnAbout(const FunctionReport &function);

  Settings settings;
  llvm::SourceMgr sources;
  mlir::MLIRContext context;
  llvm::StringSet<> reported;

  Once<dsl::Spec> parsed;
  Once<const dsl::Kernel *> selected;
  std::map<lowering::Level, Module> modules;
  Once<std::string> llvmText, ptxText, explained, planned;
  std::optional<std::string> assembler;
  Once<Assembly> assembled;
  Once<runtime::Manifest> signatureOnly, fullManifest;
};

} // namespace octile::codegen
