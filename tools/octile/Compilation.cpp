// The compiler's C API with ownership and exceptions, driven by the command line.

#include "tools/octile/Compilation.h"

#include "runtime/Error.h"
#include "runtime/Files.h"
#include "runtime/ManifestJson.h"
#include "tools/octile/Progress.h"

#include <algorithm>
#include <cstdio>
#include <utility>

namespace octile::cli {

/// Only keeps a wrong path from filling memory; the compiler states the real limit.
constexpr size_t kLargestSpec = size_t{64} << 20;

CompileJob::CompileJob(const Arguments &given)
    : arguments(given), source(given.file == "-" ? runtime::readStandardInput(kLargestSpec)
                                                 : runtime::readFile(given.file, kLargestSpec)) {
  given.gpu.copy(device.name, sizeof(device.name) - 1);
  if (given.tuning.empty())
    return;
  tuning.reset(octile_tuning_load(given.tuning.c_str()), octile_tuning_destroy);
  if (const char *error = octile_tuning_error(tuning.get()))
    runtime::fail(OCTILE_BAD_FILE, error);
}

void CompileJob::target(const octile_device_info &gpu) {
  arguments.sms = std::min(arguments.sms.value_or(gpu.sm_count), gpu.sm_count);
  device = gpu;
}

void CompileJob::printUnmatched() const {
  if (tuning)
    std::fputs(octile_tuning_unmatched(tuning.get()), stderr);
}

static octile_compilation *start(const CompileJob &job) {
  const Arguments &arguments = job.arguments;
  octile_options *options = octile_options_create();
  if (!arguments.kernel.empty())
    octile_options_set_kernel(options, arguments.kernel.c_str());
  for (const auto &[name, value] : arguments.parameters)
    octile_options_set_parameter(options, name.c_str(), value.c_str());
  for (const auto &[name, value] : arguments.sizes)
    octile_options_set_size(options, name.c_str(), value);
  for (const auto &[name, value] : arguments.hints)
    octile_options_set_hint(options, name.c_str(), value);
  if (arguments.schedule)
    octile_options_set_schedule(options, arguments.schedule->c_str());
  octile_options_set_sweep(options, arguments.sweep.c_str());
  octile_options_set_device(options, &job.device);
  if (!arguments.target.empty())
    octile_options_set_target(options, arguments.target.c_str());
  if (arguments.sms)
    octile_options_set_sm_count(options, *arguments.sms);
  octile_options_set_tuning(options, job.tuning.get());
  octile_options_set_cache(options, true);
  // The wheel's launcher sets this.
  octile_options_set_python_path(options, std::getenv("OCTILE_PYTHON_PATH"));
  octile_options_set_batch_invariant(options, arguments.batchInvariant);
  octile_options_set_dependent_launch(options, arguments.dependentLaunch);
  octile_compilation *compilation = octile_compilation_create(
      job.source.data(), job.source.size(),
      arguments.file == "-" ? "<stdin>" : arguments.file.c_str(), options);
  octile_options_destroy(options);
  return compilation;
}

Compilation::Compilation(const CompileJob &job) : handle(start(job), octile_compilation_destroy) {}

std::string Compilation::takeDiagnostics() {
  std::string_view all = octile_compilation_diagnostics(handle.get());
  return std::string(all.substr(std::min(std::exchange(diagnosticsTaken, all.size()), all.size())));
}

void Compilation::printWarnings() { std::fputs(takeDiagnostics().c_str(), stderr); }

template <typename Result>
Result Compilation::require(Result result) {
  if (!result)
    throw Diagnostics(takeDiagnostics());
  return result;
}

std::string_view Compilation::emit(octile_stage stage) {
  size_t size = 0;
  const char *bytes = require(octile_compilation_emit(handle.get(), stage, &size));
  return {bytes, size};
}

runtime::Manifest Compilation::signature() {
  return runtime::parseManifest(require(octile_compilation_signature(handle.get())));
}

runtime::Manifest Compilation::manifest() {
  return runtime::parseManifest(require(octile_compilation_manifest(handle.get())));
}

std::string Compilation::explain() { return require(octile_compilation_explain(handle.get())); }

std::string Compilation::plan() { return require(octile_compilation_plan(handle.get())); }

void Compilation::verify() { require(octile_compilation_verify(handle.get())); }

std::vector<std::string> Compilation::candidates(size_t limit) {
  std::vector<std::string> schedules;
  for (const auto *next = require(octile_compilation_candidates(handle.get(), limit)); *next;
       ++next)
    schedules.emplace_back(*next);
  return schedules;
}

bool Compilation::hasAssembler() { return octile_compilation_ptxas(handle.get()) != nullptr; }

Kernel Compilation::kernel() { return Kernel(require(octile_compilation_kernel(handle.get()))); }

void Compilation::requireTuningFile(const std::string &path) {
  require(octile_compilation_can_save_tuning(handle.get(), path.c_str()));
}

void Compilation::saveTuning(const std::string &path, std::span<const int64_t> sizes,
                             const std::string &schedule, double microseconds) {
  require(octile_compilation_save_tuning(handle.get(), path.c_str(), sizes.data(), schedule.c_str(),
                                         microseconds));
}

void Compilation::fill(std::span<const octile_tensor> tensors, uint64_t seed) {
  require(octile_compilation_fill(handle.get(), tensors.data(), tensors.size(), seed));
}

void Compilation::requireSimulable(std::span<const octile_tensor> tensors) {
  require(octile_compilation_can_simulate(handle.get(), tensors.data(), tensors.size()));
}

void Compilation::simulate(std::span<const octile_tensor> tensors, uint64_t seed) {
  Progress progress("simulating");
  auto report = [](void *context, double done) {
    static_cast<Progress *>(context)->report(done);
    return true;
  };
  octile_compilation_set_progress(handle.get(), report, &progress);
  bool ran = octile_compilation_simulate(handle.get(), tensors.data(), tensors.size(), seed, 0);
  octile_compilation_set_progress(handle.get(), nullptr, nullptr);
  require(ran);
}

std::string Compilation::check(std::span<const octile_tensor> before,
                               std::span<const octile_tensor> after, Device ranOn) {
  auto *compare =
      ranOn == Device::Gpu ? octile_compilation_check : octile_compilation_check_simulated;
  return require(compare(handle.get(), before.data(), after.data(), after.size()));
}

} // namespace octile::cli
