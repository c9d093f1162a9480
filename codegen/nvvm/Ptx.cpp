// Takes a module from the thread level through LLVM to PTX, in process.

#include "codegen/nvvm/Ptx.h"

#include "codegen/nvvm/Sm90ToNvvm.h"
#include "lowering/target/Target.h"

#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

using namespace mlir;

namespace octile::codegen {
namespace {

constexpr StringLiteral kTriple = "nvptx64-nvidia-cuda";
/// The oldest version of PTX that has all we need. CUDA 12.8 and later read it.
constexpr StringLiteral kPtxVersion = "+ptx87";

/// What is left for LLVM to do before ptxas optimises: registers for variables, folding, and
/// hoisting out of the loops that allow it. O3 takes twice as long, and gains nothing.
constexpr StringLiteral kPasses =
    "function(nvvm-intr-range,sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),instcombine<no-verify-fixpoint>,simplifycfg,adce)";

void initializeNvptx() {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  // This copy of LLVM is ours alone, so it is safe to set its global options.
  auto set = [](StringRef name, StringRef value) {
    llvm::cl::getRegisteredOptions().lookup(name)->addOccurrence(0, name, value);
  };
  // Shared pointers of 32 bits.
  set("nvptx-short-ptr", "true");
  // The coalescer gives up on a register with many definitions, such as a partial in an unrolled
  // loop. One move left between two wgmmas makes ptxas serialise them all.
  set("large-interval-size-threshold", "1000000");
  // Both of these trade registers for instructions, which ptxas is better placed to do.
  set("disable-machine-licm", "true");
  set("disable-lsr", "true");
}

std::unique_ptr<llvm::TargetMachine> createMachine(StringRef chip) {
  static std::once_flag initialized;
  std::call_once(initialized, initializeNvptx);
  llvm::Triple triple(kTriple);
  std::string error;
  const llvm::Target *target = llvm::TargetRegistry::lookupTarget(triple, error);
  llvm::TargetOptions options;
  // The simulator contracts nothing, and the GPU must give the same bits.
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, chip, kPtxVersion, options, std::nullopt, std::nullopt,
                                  llvm::CodeGenOptLevel::Aggressive));
}

/// Passes LLVM's errors on to MLIR. By default, LLVM would print them and exit.
struct ErrorForwarder : llvm::DiagnosticHandler {
  explicit ErrorForwarder(Location location) : location(location) {}

  bool handleDiagnostics(const llvm::DiagnosticInfo &info) override {
    if (info.getSeverity() == llvm::DS_Error) {
      std::string message;
      llvm::raw_string_ostream stream(message);
      llvm::DiagnosticPrinterRawOStream printer(stream);
      info.print(printer);
      emitError(location) << "internal error in LLVM: " << message;
    }
    return true;
  }

  Location location;
};

/// The state of one trip through LLVM.
class BackEnd {
public:
  LogicalResult translate(ModuleOp source) {
    machine = createMachine(lowering::Target::ofKernelsIn(source).name);
    MLIRContext *owner = source.getContext();
    PassManager manager(owner);
    manager.enableVerifier(false);
    manager.addPass(createSm90ToNvvm());
    manager.addPass(createConvertNVVMToLLVMPass());
    if (failed(manager.run(source)))
      return failure();

    source->setAttr(LLVM::LLVMDialect::getTargetTripleAttrName(), StringAttr::get(owner, kTriple));
    source->setAttr(LLVM::LLVMDialect::getDataLayoutAttrName(),
                    StringAttr::get(owner, machine->createDataLayout().getStringRepresentation()));
    context.setDiagnosticHandler(std::make_unique<ErrorForwarder>(source.getLoc()));
    module = translateModuleToLLVMIR(source, context, "octile");
    return success(module != nullptr);
  }

  void optimize() {
    llvm::PassBuilder builder(machine.get());
    llvm::LoopAnalysisManager loops;
    llvm::FunctionAnalysisManager functions;
    llvm::CGSCCAnalysisManager calls;
    llvm::ModuleAnalysisManager modules;
    builder.registerModuleAnalyses(modules);
    builder.registerCGSCCAnalyses(calls);
    builder.registerFunctionAnalyses(functions);
    builder.registerLoopAnalyses(loops);
    builder.crossRegisterProxies(loops, functions, calls, modules);
    llvm::ModulePassManager passes;
    llvm::cantFail(builder.parsePassPipeline(passes, kPasses));
    passes.run(*module, modules);
  }

  std::string printLlvm() const {
    std::string text;
    llvm::raw_string_ostream(text) << *module;
    return text;
  }

  std::optional<std::string> printPtx() {
    SmallString<0> text;
    llvm::raw_svector_ostream stream(text);
    llvm::legacy::PassManager passes;
    machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile);
    passes.run(*module);
    if (context.getDiagHandlerPtr()->HasErrors)
      return std::nullopt;
    return std::string(text);
  }

private:
  std::unique_ptr<llvm::TargetMachine> machine;
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module;
};

} // namespace

void registerBackEnd(DialectRegistry &registry) {
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

std::optional<std::string> emitLlvm(ModuleOp module) {
  BackEnd backEnd;
  if (failed(backEnd.translate(module)))
    return std::nullopt;
  backEnd.optimize();
  return backEnd.printLlvm();
}

std::optional<std::string> emitPtx(ModuleOp module) {
  BackEnd backEnd;
  if (failed(backEnd.translate(module)))
    return std::nullopt;
  backEnd.optimize();
  return backEnd.printPtx();
}

} // namespace octile::codegen
