// The JSON that `bench` prints and `tune` saves.

#include "tools/octile/Reports.h"

#include "runtime/Files.h"
#include "runtime/Json.h"
#include "runtime/Layout.h"

#include <cmath>

#include <dirent.h>
#include <sys/file.h>

namespace octile::cli {

using runtime::Field;
using runtime::Json;

constexpr std::string_view kTuningFormat = "octile-tuning";
constexpr int kTuningVersion = 1;
constexpr size_t kLargestTuningFile = size_t{64} << 20;

static double toNanosecond(double microseconds) { return std::round(microseconds * 1000) / 1000; }

/// The fields that say what was measured, and on what.
static Json describeCase(const Measurement &measurement) {
  const Experiment &experiment = measurement.experiment;
  Json formats = Json::array();
  for (const runtime::Tensor &tensor : experiment.signature.tensors)
    formats.push_back(runtime::formatName(tensor.format));
  Json sizes = Json::object();
  for (size_t i = 0; i < experiment.sizes.size(); ++i)
    sizes[experiment.signature.sizes[i].name] = experiment.sizes[i];
  return {{"kernel", experiment.signature.kernel},
          {"formats", formats},
          {"sizes", sizes},
          {"device", std::string(measurement.device.name)},
          {"sm_count", experiment.job.arguments.sms.value_or(measurement.device.sm_count)},
          {"batch_invariant", experiment.job.arguments.batchInvariant}};
}

static Json describe(const Measurement &measurement) {
  Json json = describeCase(measurement);
  json["schedule"] = measurement.schedule;
  json["microseconds"] = toNanosecond(measurement.timing.median);
  return json;
}

std::string printBenchReport(const Measurement &measurement, int64_t bytes) {
  Json json = {{"format", "octile-bench"}, {"version", 1}};
  json.update(describe(measurement));
  json.update({{"fastest_microseconds", toNanosecond(measurement.timing.fastest)},
               {"slowest_microseconds", toNanosecond(measurement.timing.slowest)},
               {"samples", measurement.timing.samples},
               {"calls_per_sample", measurement.timing.calls},
               {"bytes", bytes},
               {"compiler", octile_compiler_version()}});
  return runtime::printJson(json);
}

static Json readTuningFile(const std::string &path) {
  if (!std::filesystem::exists(path))
    return {{"format", kTuningFormat}, {"version", kTuningVersion}, {"entries", Json::array()}};
  std::string text = runtime::readFile(path, kLargestTuningFile);
  return runtime::naming(path, [&] {
    Json json = runtime::parseJson(text);
    Field(json).expectFormat(kTuningFormat, kTuningVersion);
    for (const Field &entry : Field(json)["entries"].elements())
      entry["schedule"].string();
    return json;
  });
}

void requireTuningFile(const std::string &path) {
  runtime::requireWritable(path);
  readTuningFile(path);
}

void addToTuningFile(const std::string &path, const Measurement &winner) {
  // Tuners on several GPUs may share a file. The lock is on its folder, as the file is replaced.
  std::unique_ptr<DIR, int (*)(DIR *)> folder(
      opendir(std::filesystem::absolute(path).parent_path().c_str()), closedir);
  if (folder)
    flock(dirfd(folder.get()), LOCK_EX);

  Json file = readTuningFile(path);
  Json key = describeCase(winner);
  std::erase_if(file["entries"].get_ref<Json::array_t &>(), [&](const Json &entry) {
    Json merged = entry;
    merged.update(key);
    return merged == entry;
  });
  file["entries"].push_back(describe(winner));
  runtime::writeFile(path, runtime::printJson(file));
}

} // namespace octile::cli
