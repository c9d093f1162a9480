// One kernel on its way from text to machine code. Each step runs when it is first needed.

#pragma once

#include "codegen/api/Job.h"
#include "lowering/Pipeline.h"
#include "runtime/Artifact.h"

#include "llvm/ADT/StringSet.h"

namespace octile::codegen {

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
  Compilation(Job job, std::string &diagnostics);

  const Settings &getSettings() const { return settings; }
  /// Starts an error that is about the call, rather than a place in the spec.
  mlir::InFlightDiagnostic error() { return mlir::emitError(mlir::UnknownLoc::get(&context)); }
  /// For a warning about the circumstances, which the cache must not repeat.
  void warnOnce(const std::string &text) { report(text + "\n", /*isWarning=*/false); }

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

  /// This job with the texts of its imports, so that it depends on no file.
  Job standalone();
  /// The job that compiles one of the outline's variants.
  std::optional<Job> variant(size_t index);

  // These come from the disk cache, if the settings allow it.

  /// A manifest whose variants have their conditions, and nothing that needs a schedule.
  const std::string *outline();
  const std::string *manifestText();
  const std::string *explanation();
  const std::string *plan();
  std::optional<std::vector<std::string>> candidates(unsigned limit);
  /// A matmul that spills is given the next schedule, so this has a manifest of its own.
  const runtime::Artifact *code();

private:
  using Module = mlir::OwningOpRef<mlir::ModuleOp>;
  using Json = runtime::Json;
  struct Part;

  /// The one without a condition.
  static alg::KernelOp defaultVariant(mlir::ModuleOp module) {
    return llvm::cast<alg::KernelOp>(module.getBody()->back());
  }

  void report(const std::string &text, bool isWarning);
  void adopt(const Part &part);
  bool checkSettings();
  /// The alg level of a kernel, for the settings' hints and target.
  Module algOf(const dsl::Kernel &kernel, const dsl::NamedValues &sizes);
  /// The alg level before any sweep or tuning.
  mlir::ModuleOp asWritten();
  Module buildUnder(const std::optional<std::string> &schedule);
  Module buildAlg();
  Module lower(Module module, lowering::Level level);
  bool verify(const dsl::Kernel &kernel);
  std::optional<std::string> runBackEnd(std::optional<std::string> (*emit)(mlir::ModuleOp));
  void warnAbout(const FunctionReport &function);

  const Variants *variants();
  std::optional<Json> remember(const Json &product, llvm::function_ref<std::optional<Json>()> make);
  const std::string *rememberText(Once<std::string> &once, llvm::StringRef product,
                                  llvm::function_ref<std::optional<Json>()> make);
  std::optional<Json> describe(std::string (*print)(mlir::ModuleOp, const runtime::Manifest &));
  std::optional<Json> assembleAll();
  std::optional<Json> assembleWithoutSpills();

  Job job;
  const Settings &settings;
  llvm::SourceMgr sources;
  mlir::MLIRContext context;
  std::string &diagnostics;
  llvm::StringSet<> reported;
  /// Those of the diagnostics that belong to the kernel, and so go into the cache with it.
  std::vector<std::string> warnings;

  Once<dsl::Spec> parsed;
  Once<const dsl::Kernel *> selected;
  Once<Module> written;
  bool hasPlannedVariants = false;
  std::map<lowering::Level, Module> modules;
  Once<std::string> llvmText, ptxText, outlined, printedManifest, explained, planned;
  std::optional<std::string> assembler;
  Once<Assembly> assembled;
  Once<runtime::Manifest> signatureOnly, fullManifest;
  Once<runtime::Artifact> artifact;
};

/// A compilation that works for another, which adopts its diagnostics only with its result.
struct Compilation::Part {
  explicit Part(Job job) : compilation(std::move(job), diagnostics) {}

  std::string diagnostics;
  Compilation compilation;
};

} // namespace octile::codegen
