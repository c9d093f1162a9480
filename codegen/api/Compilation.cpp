// One kernel on its way from text to machine code. Each step runs when it is first needed.

#include "codegen/api/Compilation.h"

#include "codegen/manifest/ManifestBuilder.h"
#include "codegen/nvvm/Ptx.h"
#include "codegen/ptxas/Spills.h"
#include "lowering/dialects/sm90/Sm90.h"
#include "lowering/passes/alg/SweepSize.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Target.h"
#include "octile/compiler.h"
#include "runtime/Targets.h"
#include "runtime/Text.h"

#include "mlir/IR/Verifier.h"

using namespace mlir;

namespace octile::codegen {

using lowering::Level;

constexpr int64_t kGuessedSize = 256;
constexpr int64_t kMaxSmCount = 4096;
constexpr int64_t kMaxBandwidth = 1'000'000;

Compilation::Compilation(Job given, std::string &diagnostics)
    : job(std::move(given)), settings(job.settings), context(MLIRContext::Threading::DISABLED),
      diagnostics(diagnostics) {
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(job.source, job.fileName), {});

  DialectRegistry registry;
  lowering::registerDialects(registry);
  registerBackEnd(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) {
    report(dsl::renderDiagnostic(diagnostic, sources),
           diagnostic.getSeverity() == DiagnosticSeverity::Warning);
  });
}

void Compilation::report(const std::string &text, bool isWarning) {
  // Variants and levels are lowered one by one, so the same diagnostic may come several times.
  if (!reported.insert(text).second)
    return;
  diagnostics += text;
  if (isWarning)
    warnings.push_back(text);
}

void Compilation::adopt(const Part &part) {
  std::string others = part.diagnostics;
  for (const std::string &warning : part.compilation.warnings) {
    report(warning, /*isWarning=*/true);
    others.erase(others.find(warning), warning.size());
  }
  report(others, /*isWarning=*/false);
}

dsl::Spec *Compilation::spec() {
  return parsed.get([&] { return dsl::readSpec(sources, settings.selection, context); });
}

const dsl::Kernel *Compilation::kernel() {
  return *selected.get(
      [&] { return spec() ? dsl::selectKernel(*spec(), settings.selection, context) : nullptr; });
}

bool Compilation::verify() {
  if (!spec() || !checkSettings())
    return false;
  const dsl::Selection &selection = settings.selection;
  if (!selection.kernel.empty() || !selection.parameters.empty() || selection.schedule ||
      !settings.sizes.empty() || !settings.hints.empty())
    return kernel() && verify(*kernel());
  return llvm::count_if(spec()->kernels, [&](const dsl::Kernel &own) { return !verify(own); }) == 0;
}

/// Some kernels need a size to be fixed, such as the length of a scale block. One that lowers with
/// any round number for each has no fault of its own.
bool Compilation::verify(const dsl::Kernel &kernel) {
  auto lowers = [&](const dsl::NamedValues &sizes) {
    Module module = lower(algOf(kernel, sizes), Level::Sm90);
    return module && buildManifest(*module);
  };
  dsl::NamedValues guessed = settings.sizes;
  // A size in a `when` stays open, or the guess would leave some schedules unchecked.
  std::vector<bool> isOpen(kernel.sizes.size());
  for (const dsl::Schedule &schedule : kernel.schedules)
    for (const dsl::Node *node : schedule.when ? dsl::reachableFrom({schedule.when}) : dsl::Nodes())
      if (node->op == dsl::Op::Size)
        isOpen[node->symbol] = true;
  for (auto [number, size] : llvm::enumerate(kernel.sizes))
    if (!isOpen[number])
      guessed.try_emplace(size.name, kGuessedSize);
  std::vector<Diagnostic> findings;
  bool works = false;
  {
    ScopedDiagnosticHandler keep(
        &context, [&](Diagnostic &finding) { findings.push_back(std::move(finding)); });
    works = lowers(settings.sizes);
  }
  if (!works) {
    ScopedDiagnosticHandler drop(&context, [](Diagnostic &) {});
    works = lowers(guessed);
  }
  for (Diagnostic &finding : findings)
    if (!works || finding.getSeverity() != DiagnosticSeverity::Error)
      context.getDiagEngine().emit(std::move(finding));
  return works;
}

bool Compilation::checkSettings() {
  if (!lowering::Target::named(settings.target)) {
    error() << "the target is '" << settings.target << "'; expected "
            << runtime::join(runtime::kTargetNames, " or ");
    return false;
  }
  auto isWithin = [&](StringRef what, int64_t value, int64_t limit) {
    if (value >= 1 && value <= limit)
      return true;
    error() << what << " is " << value << "; expected 1 to " << limit;
    return false;
  };
  return isWithin("the SM count", settings.lowering.smCount, kMaxSmCount) &&
         isWithin("the bandwidth in GB/s", settings.lowering.bandwidth, kMaxBandwidth);
}

Compilation::Module Compilation::algOf(const dsl::Kernel &kernel, const dsl::NamedValues &sizes) {
  Module module = checkSettings() ? dsl::buildAlg(kernel, sizes, settings.hints, context) : nullptr;
  if (module)
    lowering::Target::named(settings.target)->attachToKernelsIn(*module);
  return module;
}

ModuleOp Compilation::asWritten() {
  return written.get([&] { return kernel() ? algOf(*kernel(), settings.sizes) : nullptr; })->get();
}

Compilation::Module Compilation::buildUnder(const std::optional<std::string> &schedule) {
  if (!schedule)
    return asWritten() ? asWritten().clone() : nullptr;
  dsl::Selection selection = settings.selection;
  selection.schedule = schedule;
  std::optional<dsl::Spec> again = dsl::readSpec(sources, selection, context);
  const dsl::Kernel *chosen = again ? dsl::selectKernel(*again, selection, context) : nullptr;
  return chosen ? algOf(*chosen, settings.sizes) : nullptr;
}

Compilation::Module Compilation::buildAlg() {
  if (!variants())
    return nullptr;
  const auto &[sweep, rungs] = *variants();
  Module module = buildUnder(sweep ? std::nullopt : rungs.front().schedule);
  if (module && sweep) {
    defaultVariant(*module).erase();
    lowering::Ranges tuned;
    for (const auto &[ranges, schedule] : rungs) {
      Module rung = buildUnder(schedule);
      if (!rung)
        return nullptr;
      defaultVariant(*rung)->moveBefore(module->getBody(), module->getBody()->end());
      lowering::dedicate(defaultVariant(*module), {*sweep, ranges});
      if (schedule)
        llvm::append_range(tuned, ranges);
    }
    if (!job.only)
      lowering::addConditions(*module, *sweep, tuned);
  }
  if (!module)
    return nullptr;

  for (auto [index, variant] : llvm::enumerate(lowering::collect<alg::KernelOp>(*module)))
    if (index != job.only.value_or(index))
      variant.erase();
  for (auto [index, variant] : llvm::enumerate(module->getOps<alg::KernelOp>()))
    if (job.spills.contains(index))
      lowering::noteSpills(variant, job.spills.at(index));
  return module;
}

Compilation::Module Compilation::lower(Module module, Level level) {
  if (!module)
    return nullptr;
  PassManager manager(&context);
  // The verifier would take longer than the passes, so it sees only their end result.
  manager.enableVerifier(false);
  lowering::buildPipeline(manager, level, settings.lowering);
  if (failed(manager.run(*module)))
    return nullptr;
  if (failed(mlir::verify(*module))) {
    error() << "the message above shows a fault in Octile, not in the spec; please report it";
    return nullptr;
  }
  return module;
}

ModuleOp Compilation::moduleAt(Level level) {
  auto [entry, isNew] = modules.try_emplace(level);
  if (isNew && level == Level::Alg)
    entry->second = buildAlg();
  else if (ModuleOp top = isNew ? moduleAt(Level::Alg) : nullptr)
    entry->second = lower(top.clone(), level);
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
    for (thread::LaunchOp launch : variant.getOps<thread::LaunchOp>())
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
    ModuleOp module = asWritten();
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

} // namespace octile::codegen
