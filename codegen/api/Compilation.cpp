// One kernel on its way from text to machine code. Each step runs when it is first needed.

#include "codegen/api/Compilation.h"

#include "codegen/manifest/ManifestBuilder.h"
#include "codegen/nvvm/Ptx.h"
#include "codegen/ptxas/Spills.h"
#include "lowering/dialects/sm90/Sm90.h"
#include "octile/compiler.h"

#include "mlir/IR/Verifier.h"

using namespace mlir;

namespace octile::codegen {

using lowering::Level;

constexpr int64_t kMaxSmCount = 4096;
constexpr int64_t kMaxBandwidth = 1'000'000;

Compilation::Compilation(StringRef source, StringRef fileName, Settings chosen,
                         std::string &diagnostics)
    : settings(std::move(chosen)), context(MLIRContext::Threading::DISABLED) {
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(source, fileName), {});
  if (settings.schedule)
    sources.AddNewSourceBuffer(
        llvm::MemoryBuffer::getMemBufferCopy(*settings.schedule, "<schedule>"), {});

  DialectRegistry registry;
  lowering::registerDialects(registry);
  registerBackEnd(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([this, &diagnostics](Diagnostic &diagnostic) {
    // Variants and levels are lowered one by one, and each may find the same thing to say.
    std::string text = dsl::renderDiagnostic(diagnostic, sources);
    if (reported.insert(text).second)
      diagnostics += text;
  });
}

const dsl::Spec *Compilation::spec() {
  return parsed.get([&] { return dsl::readSpec(sources, context); });
}

const dsl::Kernel *Compilation::kernel() {
  return spec() ? dsl::findKernel(*spec(), settings.kernel, context) : nullptr;
}

bool Compilation::checkSettings() {
  auto isWithin = [&](StringRef what, int64_t value, int64_t limit) {
    if (value >= 1 && value <= limit)
      return true;
    error() << what << " is " << value << "; expected 1 to " << limit;
    return false;
  };
  return isWithin("the SM count", settings.lowering.smCount, kMaxSmCount) &&
         isWithin("the bandwidth in GB/s", settings.lowering.bandwidth, kMaxBandwidth);
}

Compilation::Module Compilation::buildAlg() {
  const dsl::Kernel *chosen = kernel();
  if (!chosen || !checkSettings())
    return nullptr;
  return dsl::buildAlg(*chosen, settings.sizes, settings.hints, context);
}

Compilation::Module Compilation::lower(Level level) {
  ModuleOp top = moduleAt(Level::Alg);
  if (!top)
    return nullptr;
  Module module = top.clone();
  PassManager manager(&context);
  // The verifier would take longer than the passes, so it sees only their end result.
  manager.enableVerifier(false);
  lowering::buildPipeline(manager, level, settings.lowering);
  if (failed(manager.run(*module)))
    return nullptr;
  if (failed(verify(*module))) {
    error() << "the message above shows a fault in Octile, not in the spec; please report it";
    return nullptr;
  }
  return module;
}

ModuleOp Compilation::moduleAt(Level level) {
  auto [entry, isNew] = modules.try_emplace(level);
  if (isNew)
    entry->second = level == Level::Alg ? buildAlg() : lower(level);
  return entry->second.get();
}

std::optional<std::string> Compilation::runBackEnd(std::optional<std::string> (*emit)(ModuleOp)) {
  ModuleOp module = moduleAt(Level::Sm90);
  return module ? emit(*Module(module.clone())) : std::nullopt;
}

const std::string *Compilation::llvmIr() {
  return llvmText.get([&] { return runBackEnd(emitLlvm); });
}

const std::string *Compilation::ptx() {
  return ptxText.get([&] { return runBackEnd(emitPtx); });
}

const std::string &Compilation::ptxas() {
  if (!assembler)
    assembler = findPtxas(settings.ptxas);
  return *assembler;
}

const Assembly *Compilation::assembly() {
  return assembled.get([&]() -> std::optional<Assembly> {
    if (!ptx())
      return std::nullopt;
    if (ptxas().empty()) {
      error() << "a cubin needs ptxas from CUDA 12.8 or later; put it in PATH, or name it in "
                 "OCTILE_PTXAS";
      return std::nullopt;
    }
    llvm::Expected<Assembly> result = assembleWithRoom(ptxas(), *ptx(), moduleAt(Level::Sm90));
    if (!result) {
      error() << toString(result.takeError());
      return std::nullopt;
    }
    for (const FunctionReport &function : result->functions)
      warnAbout(function);
    return std::move(*result);
  });
}

void Compilation::warnAbout(const FunctionReport &function) {
  ModuleOp module = moduleAt(Level::Sm90);
  Location place = module.getBody()->front().getLoc();
  for (alg::KernelOp variant : module.getOps<alg::KernelOp>())
    for (sm90::LaunchOp launch : variant.getOps<sm90::LaunchOp>())
      if (launch.getName() == function.name)
        place = variant.getLoc();

  if (function.spillBytes != 0) {
    InFlightDiagnostic warning = emitWarning(place)
                                 << "'" << function.name << "' spills " << function.spillBytes
                                 << " bytes of registers to memory, which slows it down";
    warning.attachNote() << "a smaller tile needs fewer registers";
  }
  for (const std::string &note : function.performanceNotes)
    emitWarning(place) << "ptxas made slow code: " << note;
}

const runtime::Manifest *Compilation::signature() {
  return signatureOnly.get([&] {
    ModuleOp module = moduleAt(Level::Alg);
    std::optional<runtime::Manifest> result = module ? buildSignature(module) : std::nullopt;
    if (result)
      result->compiler = octile_compiler_version();
    return result;
  });
}

const runtime::Manifest *Compilation::manifest() {
  return fullManifest.get([&] {
    ModuleOp module = moduleAt(Level::Sm90);
    std::optional<runtime::Manifest> result = module ? buildManifest(module) : std::nullopt;
    if (result) {
      result->compiler = octile_compiler_version();
      for (auto [variant, op] : llvm::zip(result->variants, module.getOps<alg::KernelOp>()))
        variant.schedule = lowering::printSchedule(op);
    }
    return result;
  });
}

const std::string *Compilation::explanation() {
  return explained.get([&]() -> std::optional<std::string> {
    ModuleOp module = moduleAt(Level::Sm90);
    if (!module)
      return std::nullopt;
    SmallVector<std::string> variants;
    for (alg::KernelOp variant : module.getOps<alg::KernelOp>())
      variants.push_back(lowering::printSchedule(variant) + lowering::explainSchedule(variant));
    return llvm::join(variants, "\n");
  });
}

std::optional<std::vector<std::string>> Compilation::candidates(unsigned limit) {
  ModuleOp top = moduleAt(Level::Alg);
  if (!top)
    return std::nullopt;
  // The last variant is the one without a condition. A copy keeps ours as the front end made it.
  Module module = top.clone();
  auto variant = cast<alg::KernelOp>(module->getBody()->back());
  return lowering::candidateSchedules(variant, settings.lowering, limit);
}

} // namespace octile::codegen
