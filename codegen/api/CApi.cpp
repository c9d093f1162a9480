// The C API: keeps alive what it hands out, and lets no fault cross into the caller.

#include "octile/compiler.h"

#include "codegen/api/HostRun.h"
#include "codegen/api/Recovery.h"
#include "codegen/api/Tuned.h"
#include "lowering/target/Bandwidth.h"
#include "runtime/ManifestJson.h"

#include <climits>
#include <cstring>
#include <set>

using namespace octile;
using codegen::Compilation;
using lowering::Level;

struct octile_options : codegen::Settings {};

struct octile_tuning {
  std::shared_ptr<codegen::TuningFile> file;
  std::string error;
  std::string unmatched;
};

struct octile_compilation {
  explicit octile_compilation(codegen::Job job) {
    guard([&] { state = std::make_unique<Compilation>(std::move(job), diagnostics); });
  }

  /// Returns `step(compilation)`, or a zero of its type after a fault in the compiler.
  template <typename Step>
  auto run(Step step) {
    decltype(step(*state)) result{};
    if (state)
      guard([&] { result = step(*state); });
    return result;
  }

  void guard(llvm::function_ref<void()> work) {
    if (std::optional<std::string> fault = codegen::runRecovering(work)) {
      diagnostics += "error: internal fault in Octile (" + *fault + "); please report it\n";
      // A fault leaves the state half changed, so it is leaked: even destroying it could crash.
      std::ignore = state.release();
    }
  }

  const std::string *keep(std::string text) { return &*texts.insert(std::move(text)).first; }

  const char *const *keep(const std::vector<std::string> &items) {
    std::vector<const char *> list;
    list.reserve(items.size() + 1);
    for (const std::string &item : items)
      list.push_back(keep(item)->c_str());
    list.push_back(nullptr);
    return lists.insert(std::move(list)).first->data();
  }

  const char *keep(const runtime::Manifest *manifest) {
    return manifest ? keep(runtime::printManifest(*manifest))->c_str() : nullptr;
  }

  std::string diagnostics;
  std::unique_ptr<Compilation> state;
  std::function<bool(double)> progress;

private:
  // These are sets, so that asking for the same string again takes no more memory.
  std::set<std::string> texts;
  std::set<std::vector<const char *>> lists;
};

static std::string orEmpty(const char *text) { return text ? text : ""; }

static std::optional<std::string> orNone(const char *text) {
  return text ? std::optional<std::string>(text) : std::nullopt;
}

static const char *orNull(const std::string *text) { return text ? text->c_str() : nullptr; }

octile_options *octile_options_create() { return new octile_options(); }
void octile_options_destroy(octile_options *options) { delete options; }

void octile_options_set_kernel(octile_options *options, const char *name) {
  options->selection.kernel = orEmpty(name);
}
void octile_options_set_parameter(octile_options *options, const char *name, const char *value) {
  options->selection.parameters[orEmpty(name)] = orEmpty(value);
}
void octile_options_set_files(octile_options *options, const char *const *paths,
                              const char *const *texts, size_t count) {
  dsl::FileTexts &files = options->selection.files.emplace();
  for (size_t i = 0; i < count; ++i)
    files[orEmpty(paths[i])] = orEmpty(texts[i]);
}
void octile_options_set_size(octile_options *options, const char *name, int64_t value) {
  options->sizes[orEmpty(name)] = value;
}
void octile_options_set_hint(octile_options *options, const char *name, int64_t value) {
  options->hints[orEmpty(name)] = value;
}
void octile_options_set_sm_count(octile_options *options, int64_t count) {
  options->lowering.smCount = count;
}
void octile_options_set_bandwidth(octile_options *options, int64_t gigabytes_per_second) {
  options->lowering.bandwidth = gigabytes_per_second;
}
void octile_options_set_batch_invariant(octile_options *options, bool enable) {
  options->lowering.batchInvariant = enable;
}
void octile_options_set_dependent_launch(octile_options *options, bool enable) {
  options->lowering.dependentLaunch = enable;
}
void octile_options_set_schedule(octile_options *options, const char *text) {
  options->selection.schedule = orNone(text);
}
void octile_options_set_ptxas(octile_options *options, const char *path) {
  options->ptxas.chosen = orNone(path);
}
void octile_options_set_python_path(octile_options *options, const char *folders) {
  options->ptxas.pythonPath = orEmpty(folders);
}
void octile_options_set_sweep(octile_options *options, const char *name) {
  options->sweep = orEmpty(name);
}
void octile_options_set_device(octile_options *options, const octile_device_info *device) {
  options->device.assign(device->name, strnlen(device->name, sizeof(device->name)));
  if (device->sm_count > 0)
    options->lowering.smCount = device->sm_count;
  if (device->bandwidth > 0)
    options->lowering.bandwidth = lowering::sustainedBandwidth(device->bandwidth);
}
void octile_options_set_cache(octile_options *options, bool enable) { options->cache = enable; }
void octile_options_set_tuning(octile_options *options, const octile_tuning *tuning) {
  options->tuning = tuning ? tuning->file : nullptr;
}

octile_tuning *octile_tuning_load(const char *path) {
  auto *tuning = new octile_tuning();
  try {
    tuning->file = std::make_shared<codegen::TuningFile>(orEmpty(path));
  } catch (const std::exception &error) {
    tuning->error = error.what();
  }
  return tuning;
}

void octile_tuning_destroy(octile_tuning *tuning) { delete tuning; }

const char *octile_tuning_error(const octile_tuning *tuning) {
  return tuning->file ? nullptr : tuning->error.c_str();
}

const char *octile_tuning_unmatched(octile_tuning *tuning) {
  tuning->unmatched = tuning->file ? tuning->file->describeUnmatched() : "";
  return tuning->unmatched.c_str();
}

octile_compilation *octile_compilation_create(const char *source, size_t length,
                                              const char *file_name,
                                              const octile_options *options) {
  return new octile_compilation({source ? std::string(source, length) : "",
                                 file_name ? file_name : "<spec>",
                                 options ? *options : octile_options()});
}

void octile_compilation_destroy(octile_compilation *compilation) { delete compilation; }

const char *octile_compilation_diagnostics(const octile_compilation *compilation) {
  return compilation->diagnostics.c_str();
}

const char *const *octile_compilation_kernels(octile_compilation *compilation) {
  return compilation->run([&](Compilation &state) -> const char *const * {
    if (!state.spec())
      return nullptr;
    std::vector<std::string> names;
    for (const dsl::Kernel &kernel : state.spec()->kernels)
      names.push_back(kernel.name);
    return compilation->keep(names);
  });
}

const char *const *octile_compilation_imports(octile_compilation *compilation) {
  return compilation->run([&](Compilation &state) {
    return state.spec() ? compilation->keep(state.spec()->modules->importedPaths()) : nullptr;
  });
}

bool octile_compilation_verify(octile_compilation *compilation) {
  return compilation->run([](Compilation &state) { return state.verify(); });
}

static const std::string *emit(octile_compilation &compilation, octile_stage stage) {
  Compilation &state = *compilation.state;
  auto print = [&](Level level) -> const std::string * {
    mlir::ModuleOp module = state.moduleAt(level);
    if (!module)
      return nullptr;
    std::string text;
    llvm::raw_string_ostream stream(text);
    module.print(stream);
    return compilation.keep(llvm::StringRef(text).rtrim().str() + "\n");
  };
  switch (stage) {
  case OCTILE_STAGE_ALG:
    return print(Level::Alg);
  case OCTILE_STAGE_TILE:
    return print(Level::Tile);
  case OCTILE_STAGE_PIPE:
    return print(Level::Pipe);
  case OCTILE_STAGE_SM90:
    return print(Level::Sm90);
  case OCTILE_STAGE_LLVM:
    return state.llvmIr();
  case OCTILE_STAGE_PTX:
    return state.ptx();
  case OCTILE_STAGE_CUBIN:
    return state.assembly() ? &state.assembly()->cubin : nullptr;
  }
  state.error() << "this release has no stage " << static_cast<int>(stage);
  return nullptr;
}

const char *octile_compilation_emit(octile_compilation *compilation, octile_stage stage,
                                    size_t *size) {
  const std::string *code =
      compilation->run([&](Compilation &) { return emit(*compilation, stage); });
  if (size)
    *size = code ? code->size() : 0;
  return orNull(code);
}

const char *octile_compilation_manifest(octile_compilation *compilation) {
  return compilation->run([&](Compilation &state) { return orNull(state.manifestText()); });
}

const char *octile_compilation_outline(octile_compilation *compilation) {
  return compilation->run([](Compilation &state) { return orNull(state.outline()); });
}

octile_compilation *octile_compilation_variant(octile_compilation *compilation, size_t index) {
  auto job = compilation->run([&](Compilation &state) { return state.variant(index); });
  return job ? new octile_compilation(std::move(*job)) : nullptr;
}

octile_kernel *octile_compilation_kernel(octile_compilation *compilation) {
  return compilation->run([](Compilation &state) {
    const runtime::Artifact *code = state.code();
    octile_kernel *kernel = nullptr;
    if (code && octile_kernel_create(code->manifest.c_str(), code->ptx.c_str(), code->cubin.data(),
                                     code->cubin.size(), &kernel) != OCTILE_OK)
      state.error() << octile_last_error();
    return kernel;
  });
}

namespace {

/// What a lazy kernel makes its variants from.
struct Recipes {
  static octile_kernel *make(void *context, size_t variant, const char **reason) {
    const auto &recipes = *static_cast<Recipes *>(context);
    octile_compilation compilation(recipes.jobs[variant]);
    octile_kernel *kernel = octile_compilation_kernel(&compilation);
    static thread_local std::string diagnostics;
    diagnostics = compilation.diagnostics;
    *reason = diagnostics.c_str();
    if (kernel && recipes.warn && !diagnostics.empty())
      recipes.warn(recipes.warnContext, diagnostics.c_str());
    return kernel;
  }

  static void release(void *context) { delete static_cast<Recipes *>(context); }

  octile_warn warn;
  void *warnContext;
  std::vector<codegen::Job> jobs = {};
};

} // namespace

octile_kernel *octile_compilation_lazy_kernel(octile_compilation *compilation, octile_warn warn,
                                              void *context) {
  return compilation->run([&](Compilation &state) -> octile_kernel * {
    if (!state.outline())
      return nullptr;
    auto recipes = std::make_unique<Recipes>(Recipes{warn, context});
    for (size_t index : llvm::seq(runtime::parseManifest(*state.outline()).variants.size()))
      recipes->jobs.push_back(*state.variant(index));
    octile_variant_source source = {recipes.release(), Recipes::make, Recipes::release};
    octile_kernel *kernel = nullptr;
    if (octile_kernel_create_lazy(state.outline()->c_str(), &source, &kernel) != OCTILE_OK)
      state.error() << octile_last_error();
    return kernel;
  });
}

/// Runs `work`, and turns an Error into a diagnostic.
static bool reportingErrors(Compilation &state, llvm::function_ref<void()> work) {
  try {
    work();
    return true;
  } catch (const runtime::Error &error) {
    state.error() << error.what();
    return false;
  }
}

bool octile_compilation_can_save_tuning(octile_compilation *compilation, const char *path) {
  return compilation->run([&](Compilation &state) {
    return reportingErrors(state, [&] { codegen::requireTuningFile(orEmpty(path)); });
  });
}

bool octile_compilation_save_tuning(octile_compilation *compilation, const char *path,
                                    const int64_t *sizes, const char *schedule,
                                    double microseconds) {
  return compilation->run([&](Compilation &state) {
    const runtime::Manifest *signature = state.signature();
    return signature && reportingErrors(state, [&] {
             codegen::TuningEntry entry =
                 describeRun(state.getSettings(), *signature, {sizes, signature->sizes.size()});
             entry.schedule = orEmpty(schedule);
             entry.microseconds = microseconds;
             addToTuningFile(orEmpty(path), entry);
           });
  });
}

const char *octile_compilation_signature(octile_compilation *compilation) {
  return compilation->run([&](Compilation &state) { return compilation->keep(state.signature()); });
}

const char *octile_compilation_explain(octile_compilation *compilation) {
  return compilation->run([](Compilation &state) { return orNull(state.explanation()); });
}

const char *octile_compilation_plan(octile_compilation *compilation) {
  return compilation->run([](Compilation &state) { return orNull(state.plan()); });
}

const char *const *octile_compilation_candidates(octile_compilation *compilation, size_t limit) {
  return compilation->run([&](Compilation &state) {
    auto schedules = state.candidates(std::min<size_t>(limit, UINT_MAX));
    return schedules ? compilation->keep(*schedules) : nullptr;
  });
}

const char *octile_compilation_ptxas(octile_compilation *compilation) {
  return compilation->run(
      [](Compilation &state) { return state.ptxas().empty() ? nullptr : state.ptxas().c_str(); });
}

int64_t octile_compilation_statistic(octile_compilation *compilation, octile_statistic statistic) {
  const codegen::Assembly *assembly =
      compilation->run([](Compilation &state) { return state.assembly(); });
  if (!assembly)
    return -1;
  int64_t figure = 0;
  for (const codegen::FunctionReport &function : assembly->functions) {
    if (statistic == OCTILE_STATISTIC_REGISTERS)
      figure = std::max(figure, function.registers);
    else if (statistic == OCTILE_STATISTIC_SPILL_BYTES)
      figure += function.spillBytes;
    else if (statistic == OCTILE_STATISTIC_PERFORMANCE_NOTES)
      figure += std::ssize(function.performanceNotes);
    else
      return -1;
  }
  return figure;
}

void octile_compilation_set_progress(octile_compilation *compilation, octile_progress progress,
                                     void *context) {
  compilation->progress = nullptr;
  if (progress)
    compilation->progress = [=](double done) { return progress(context, done); };
}

bool octile_compilation_fill(octile_compilation *compilation, const octile_tensor *tensors,
                             size_t count, uint64_t seed) {
  return compilation->run(
      [&](Compilation &state) { return codegen::fillInputs(state, {tensors, count}, seed); });
}

bool octile_compilation_can_simulate(octile_compilation *compilation, const octile_tensor *tensors,
                                     size_t count) {
  return compilation->run(
      [&](Compilation &state) { return codegen::canSimulate(state, {tensors, count}); });
}

bool octile_compilation_simulate(octile_compilation *compilation, const octile_tensor *tensors,
                                 size_t count, uint64_t seed, int64_t sm_count) {
  return compilation->run([&](Compilation &state) {
    sim::Options options;
    options.seed = seed;
    options.smCount = sm_count != 0 ? sm_count : state.getSettings().lowering.smCount;
    options.progress = compilation->progress;
    return codegen::simulate(state, {tensors, count}, options);
  });
}

static const char *check(octile_compilation *compilation, codegen::HostTensors before,
                         codegen::HostTensors after, codegen::Device device) {
  return compilation->run([&](Compilation &state) {
    auto report = codegen::checkOutputs(state, before, after, device);
    return report ? compilation->keep(*report)->c_str() : nullptr;
  });
}

const char *octile_compilation_check(octile_compilation *compilation, const octile_tensor *before,
                                     const octile_tensor *after, size_t count) {
  return check(compilation, {before, count}, {after, count}, codegen::Device::Gpu);
}

const char *octile_compilation_check_simulated(octile_compilation *compilation,
                                               const octile_tensor *before,
                                               const octile_tensor *after, size_t count) {
  return check(compilation, {before, count}, {after, count}, codegen::Device::Simulator);
}
