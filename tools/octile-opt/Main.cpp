// octile-opt: runs any of the compiler's passes on IR in text form, for tests and debugging.

#include "codegen/manifest/ManifestBuilder.h"
#include "codegen/nvvm/Ptx.h"
#include "codegen/nvvm/Sm90ToNvvm.h"
#include "lowering/Pipeline.h"
#include "runtime/ManifestJson.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace octile;

namespace {

/// A pass that writes what `Derived::emit` makes of an sm90 module to standard output.
template <typename Derived>
struct Printer : PassWrapper<Derived, OperationPass<ModuleOp>> {
  void runOnOperation() override {
    std::optional<std::string> text = Derived::emit(this->getOperation());
    if (!text)
      return this->signalPassFailure();
    llvm::outs() << *text;
    llvm::outs().flush();
  }

private:
  Printer() = default;
  friend Derived;
};

struct PrintPtx : Printer<PrintPtx> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PrintPtx)
  PrintPtx() = default;

  StringRef getArgument() const override { return "print-ptx"; }
  StringRef getDescription() const override { return "Print the PTX of an sm90 module"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    codegen::createSm90ToNvvm()->getDependentDialects(registry);
  }
  static std::optional<std::string> emit(ModuleOp module) {
    return codegen::emitPtx(*OwningOpRef(module.clone()));
  }
};

struct PrintManifest : Printer<PrintManifest> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PrintManifest)
  PrintManifest() = default;

  StringRef getArgument() const override { return "print-manifest"; }
  StringRef getDescription() const override { return "Print the manifest of an sm90 module"; }
  static std::optional<std::string> emit(ModuleOp module) {
    std::optional<runtime::Manifest> manifest = codegen::buildManifest(module);
    return manifest ? std::optional(runtime::printManifest(*manifest)) : std::nullopt;
  }
};

} // namespace

int main(int argc, char **argv) {
  DialectRegistry registry;
  lowering::registerDialects(registry);
  codegen::registerBackEnd(registry);

  lowering::registerPasses();
  registerPass(codegen::createSm90ToNvvm);
  registerPass([] { return createCanonicalizerPass(); });
  registerPass([] { return createCSEPass(); });
  PassRegistration<PrintPtx>();
  PassRegistration<PrintManifest>();
  return asMainReturnCode(MlirOptMain(argc, argv, "Octile's pass driver\n", registry));
}
