// The C API's compilations.

#include "codegen/api/Handles.h"
#include "codegen/api/Tuned.h"
#include "runtime/Sizes.h"

#include <climits>

using namespace octile;
using codegen::Compilation;
using codegen::orEmpty;
using lowering::Level;

static const char *orNull(const std::string *text) { return text ? text->c_str() : nullptr; }

octile_compilation *octile_compilation_create(const char *source, size_t length,
                                              const char *file_name,
                                              const octile_options *options) {
  return new octile_compilation({source ? std::string(source, length) : "",
                                 file_name ? file_name : "<spec>",
                                 options ? options->resolve() : octile_options().resolve()});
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

void octile_compilation_set_sizes(octile_compilation *compilation, const int64_t *sizes,
                                  size_t count) {
  compilation->sizes.assign(sizes, sizes + count);
  compilation->sizes.resize(runtime::kMaxSizes, runtime::kUnknown);
}

bool octile_compilation_fill(octile_compilation *compilation, const octile_tensor *tensors,
                             size_t count, uint64_t seed) {
  return compilation->run([&](Compilation &state) {
    return codegen::fillInputs(state, compilation->hostCall(tensors, count), seed);
  });
}

bool octile_compilation_can_simulate(octile_compilation *compilation, const octile_tensor *tensors,
                                     size_t count) {
  return compilation->run([&](Compilation &state) {
    return codegen::canSimulate(state, compilation->hostCall(tensors, count));
  });
}

bool octile_compilation_simulate(octile_compilation *compilation, const octile_tensor *tensors,
                                 size_t count, uint64_t seed, int64_t sm_count) {
  return compilation->run([&](Compilation &state) {
    sim::Options options;
    options.seed = seed;
    options.smCount = sm_count != 0 ? sm_count : state.getSettings().lowering.smCount;
    options.progress = compilation->progress;
    return codegen::simulate(state, compilation->hostCall(tensors, count), options);
  });
}

static const char *check(octile_compilation *compilation, const octile_tensor *before,
                         const octile_tensor *after, size_t count, codegen::Device device) {
  return compilation->run([&](Compilation &state) {
    auto report = codegen::checkOutputs(state, compilation->hostCall(before, count),
                                        compilation->hostCall(after, count), device);
    return report ? compilation->keep(*report)->c_str() : nullptr;
  });
}

const char *octile_compilation_check(octile_compilation *compilation, const octile_tensor *before,
                                     const octile_tensor *after, size_t count) {
  return check(compilation, before, after, count, codegen::Device::Gpu);
}

const char *octile_compilation_check_simulated(octile_compilation *compilation,
                                               const octile_tensor *before,
                                               const octile_tensor *after, size_t count) {
  return check(compilation, before, after, count, codegen::Device::Simulator);
}
