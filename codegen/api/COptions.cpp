// The C API's options and tuning files.

#include "codegen/api/Handles.h"
#include "lowering/target/Bandwidth.h"
#include "lowering/target/Target.h"

#include <cstring>

using namespace octile;
using codegen::orEmpty;

struct octile_tuning {
  std::shared_ptr<codegen::TuningFile> file;
  std::string error;
  std::string unmatched;
};

static std::optional<std::string> orNone(const char *text) {
  return text ? std::optional<std::string>(text) : std::nullopt;
}

codegen::Settings octile_options::resolve() const {
  codegen::Settings settings = *this; // NOLINT(cppcoreguidelines-slicing)
  settings.target = chosenTarget.value_or(target);
  // The compilation reports a target that does not exist.
  if (const lowering::Target *known = lowering::Target::named(settings.target)) {
    settings.lowering.smCount = smCount.value_or(known->smCount);
    settings.lowering.bandwidth = bandwidth.value_or(known->bandwidth);
  }
  return settings;
}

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
  options->smCount = count;
}
void octile_options_set_bandwidth(octile_options *options, int64_t gigabytes_per_second) {
  options->bandwidth = gigabytes_per_second;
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
    options->smCount = device->sm_count;
  if (device->bandwidth > 0)
    options->bandwidth = lowering::sustainedBandwidth(device->bandwidth);
  if (device->struct_size >= sizeof(*device) && device->target[0] != '\0')
    options->target.assign(device->target, strnlen(device->target, sizeof(device->target)));
}

void octile_options_set_target(octile_options *options, const char *name) {
  options->chosenTarget = orNone(name);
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
