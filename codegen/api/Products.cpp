// The results of a compilation that the disk cache keeps.

#include "codegen/api/Compilation.h"

#include "codegen/api/Explanation.h"
#include "codegen/api/Tuned.h"
#include "codegen/manifest/ManifestBuilder.h"
#include "codegen/ptxas/Spills.h"
#include "codegen/store/Cache.h"
#include "lowering/analysis/Typical.h"
#include "lowering/passes/alg/SweepSize.h"
#include "octile/compiler.h"
#include "runtime/ManifestJson.h"
#include "runtime/Plan.h"
#include "runtime/Targets.h"

using namespace mlir;
using octile::runtime::Json;

namespace octile::codegen {

using lowering::Level;

/// A spec whose next few schedules spill too needs the user's attention more than further tries.
constexpr int kMostRetries = 3;

Job Compilation::standalone() {
  Job copy = job;
  if (copy.settings.selection.files || !spec())
    return copy;
  dsl::FileTexts &files = copy.settings.selection.files.emplace();
  for (unsigned id = 1; id <= sources.getNumBuffers(); ++id) {
    const llvm::MemoryBuffer &buffer = *sources.getMemoryBuffer(id);
    if (llvm::is_contained(spec()->modules->importedPaths(), buffer.getBufferIdentifier()))
      files.try_emplace(buffer.getBufferIdentifier().str(), buffer.getBuffer());
  }
  return copy;
}

std::optional<Json> Compilation::remember(const Json &product,
                                          llvm::function_ref<std::optional<Json>()> make) {
  if (!settings.cache)
    return make();
  Json key = {product, cacheKey(standalone())};
  if (std::optional<Json> entry = readCache(key)) {
    for (const Json &warning : (*entry)["warnings"])
      report(warning, /*isWarning=*/true);
    return std::move((*entry)["value"]);
  }
  std::optional<Json> value = make();
  if (value)
    if (llvm::Error problem = writeCache(key, {{"value", *value}, {"warnings", warnings}}))
      warnOnce("warning: " + toString(std::move(problem)));
  return value;
}

const std::string *Compilation::rememberText(Once<std::string> &once, llvm::StringRef product,
                                             llvm::function_ref<std::optional<Json>()> make) {
  return once.get([&]() -> std::optional<std::string> {
    return variants() ? remember(product.str(), make) : std::nullopt;
  });
}

const Variants *Compilation::variants() {
  if (std::exchange(hasPlannedVariants, true) || job.variants)
    return job.variants ? &*job.variants : nullptr;
  Variants chosen;
  if (!settings.sweep.empty()) {
    std::optional<Json> json = remember("ladder", [&]() -> std::optional<Json> {
      if (!asWritten())
        return std::nullopt;
      FailureOr<lowering::Ladder> ladder =
          lowering::planLadder(defaultVariant(asWritten()), settings.sweep, settings.lowering);
      if (failed(ladder))
        return std::nullopt;
      Variants found{ladder->sweep, {}};
      for (const lowering::Ranges &ranges : ladder->rungs)
        found.rungs.push_back({ranges});
      return toJson(found);
    });
    if (!json)
      return nullptr;
    chosen = variantsFrom(*json);
  }
  if (settings.tuning && !settings.selection.schedule) {
    if (!signature())
      return nullptr;
    applyTuning(*this, chosen);
  }
  return &job.variants.emplace(std::move(chosen));
}

const std::string *Compilation::outline() {
  return rememberText(outlined, "outline", [&]() -> std::optional<Json> {
    ModuleOp module = moduleAt(Level::Alg);
    std::optional<runtime::Manifest> result = module ? buildManifest(module) : std::nullopt;
    if (!result)
      return std::nullopt;
    result->compiler = octile_compiler_version();
    return runtime::printManifest(*result);
  });
}

std::optional<Job> Compilation::variant(size_t index) {
  if (!outline())
    return std::nullopt;
  if (size_t count = runtime::parseManifest(*outline()).variants.size(); index >= count) {
    error() << "there is no variant " << index << ": the kernel has " << count;
    return std::nullopt;
  }
  Job part = standalone();
  part.only = job.only.value_or(index);
  return part;
}

const std::string *Compilation::manifestText() {
  return rememberText(printedManifest, "manifest", [&]() -> std::optional<Json> {
    return manifest() ? std::optional(runtime::printManifest(*manifest())) : std::nullopt;
  });
}

std::optional<Json> Compilation::describe(std::string (*print)(ModuleOp,
                                                               const runtime::Manifest &)) {
  try {
    return manifest() ? std::optional(print(moduleAt(Level::Sm90), *manifest())) : std::nullopt;
  } catch (const runtime::Error &refusal) {
    error() << "at the typical sizes, " << refusal.what();
    return std::nullopt;
  }
}

const std::string *Compilation::explanation() {
  return rememberText(explained, "explanation", [&] { return describe(explainPlan); });
}

/// The variant that runs if each size is as its hint says.
static size_t typicalVariant(const runtime::Manifest &outline, const dsl::NamedValues &hints) {
  std::vector<int64_t> values;
  for (const auto &[name, fixed] : outline.sizes)
    values.push_back(
        fixed.value_or(hints.contains(name) ? hints.at(name) : lowering::kTypicalSize));
  std::vector<octile_tensor> none(outline.tensors.size(), kUndescribed);
  return chooseVariant(outline, runtime::Sizes(outline, none, values.data()));
}

const std::string *Compilation::plan() {
  return rememberText(planned, "plan", [&]() -> std::optional<Json> {
    if (!outline())
      return std::nullopt;
    runtime::Manifest all = runtime::parseManifest(*outline());
    if (all.variants.size() == 1 && all.sizes.size() == signature()->sizes.size())
      return describe([](ModuleOp module, const runtime::Manifest &manifest) {
        return runtime::printJson(describePlan(module, manifest));
      });
    Part part(*variant(typicalVariant(all, settings.hints)));
    const std::string *text = part.compilation.plan();
    adopt(part);
    return text ? std::optional(*text) : std::nullopt;
  });
}

std::optional<std::vector<std::string>> Compilation::candidates(unsigned limit) {
  return remember({"candidates", limit}, [&]() -> std::optional<Json> {
    if (!asWritten())
      return std::nullopt;
    return lowering::candidateSchedules(defaultVariant(asWritten()), settings.lowering, limit);
  });
}

std::optional<Json> Compilation::assembleAll() {
  if (!ptx() || !manifest() || (!ptxas().empty() && !assembly()))
    return std::nullopt;
  // Later GPUs run Ada's PTX rather than its cubin, so they too need the registers that it was
  // given.
  bool isPortable = settings.target == runtime::kAdaTarget && !ptxas().empty();
  return Json{{"manifest", runtime::printManifest(*manifest())},
              {"ptx", isPortable ? assembly()->ptx : *ptx()},
              {"cubin", ptxas().empty() ? "" : assembly()->cubin}};
}

/// Only ptxas knows whether a schedule fits its registers. If none of the next few does, the first
/// stands, with its warning.
std::optional<Json> Compilation::assembleWithoutSpills() {
  Job next = standalone();
  Part first(next);
  std::optional<Json> code = first.compilation.assembleAll();
  if (!code || ptxas().empty()) {
    adopt(first);
    return code;
  }
  auto spillsOf = [](Compilation &tried) {
    return spillingMatmuls(tried.moduleAt(Level::Sm90), *tried.assembly());
  };
  auto spills = spillsOf(first.compilation);
  std::string spilled = *first.compilation.ptx();
  for (int tries = 0; !spills.empty() && tries < kMostRetries; ++tries) {
    for (auto [variant, matmul] : spills)
      next.spills[variant].push_back(matmul);
    Part retry(next);
    Compilation &again = retry.compilation;
    if (!again.ptx() || *again.ptx() == spilled || !again.assembly())
      break;
    spills = spillsOf(again);
    spilled = *again.ptx();
    if (spills.empty()) {
      code = again.assembleAll();
      adopt(retry);
      return code;
    }
  }
  adopt(first);
  return code;
}

const runtime::Artifact *Compilation::code() {
  return artifact.get([&]() -> std::optional<runtime::Artifact> {
    Json product = {"code", fingerprintPtxas(settings.ptxas)};
    std::optional<Json> parts =
        variants() ? remember(product, [&] { return assembleWithoutSpills(); }) : std::nullopt;
    if (!parts)
      return std::nullopt;
    return runtime::Artifact{(*parts)["manifest"], (*parts)["ptx"], (*parts)["cubin"]};
  });
}

} // namespace octile::codegen
