// `octile bench`: times a kernel on the GPU.

#include "runtime/Json.h"
#include "runtime/Layout.h"
#include "runtime/ManifestJson.h"
#include "tools/octile/Commands.h"
#include "tools/octile/Experiment.h"
#include "tools/octile/Output.h"
#include "tools/octile/Timing.h"

#include <cmath>
#include <iomanip>
#include <sstream>

namespace octile::cli {

using runtime::Json;

static double toNanosecond(double microseconds) { return std::round(microseconds * 1000) / 1000; }

/// docs/cli.md specifies it.
static Json report(const Experiment &experiment, const std::string &schedule, const Timing &timing,
                   int64_t bytes) {
  Json formats = Json::array();
  for (const runtime::Tensor &tensor : experiment.signature.tensors)
    formats.push_back(runtime::formatName(tensor.format));
  Json sizes = Json::object();
  for (size_t i = 0; i < experiment.sizes.size(); ++i)
    sizes[experiment.signature.sizes[i].name] = experiment.sizes[i];
  const CompileJob &job = experiment.job;
  return {{"format", "octile-bench"},
          {"version", 1},
          {"kernel", experiment.signature.kernel},
          {"formats", formats},
          {"sizes", sizes},
          {"device", std::string(job.device.name)},
          {"sm_count", job.arguments.sms.value_or(job.device.sm_count)},
          {"batch_invariant", job.arguments.batchInvariant},
          {"schedule", schedule},
          {"microseconds", toNanosecond(timing.median)},
          {"fastest_microseconds", toNanosecond(timing.fastest)},
          {"slowest_microseconds", toNanosecond(timing.slowest)},
          {"samples", timing.samples},
          {"calls_per_sample", timing.calls},
          {"bytes", bytes},
          {"compiler", octile_compiler_version()}};
}

void bench(const Arguments &arguments) {
  Experiment experiment(arguments);
  octile_device_info device = queryDevice(kGpu);
  experiment.job.target(device);

  Compilation compilation(experiment.job);
  Kernel kernel = compilation.kernel();
  compilation.printWarnings();
  experiment.job.printUnmatched();
  runtime::Manifest manifest = runtime::parseManifest(kernel.manifest());
  Workload workload(manifest, experiment.sizes);
  experiment.fill(workload, compilation);
  Timing timing = timeKernels({&kernel, 1}, workload, experiment.launchOptions()).front();

  const std::string &schedule =
      manifest.variants[kernel.choose(workload.views(), experiment.launchOptions())].schedule;
  if (arguments.json) {
    print(runtime::printJson(report(experiment, schedule, timing, workload.payloadBytes())));
    return;
  }
  std::ostringstream text;
  text << std::fixed << std::setprecision(2) << experiment.title() << " on " << device.name << ": "
       << timing.median << " us\n  the median of " << timing.samples << " samples of "
       << timing.calls << " calls, from " << timing.fastest << " to " << timing.slowest << " us\n  "
       << std::setprecision(0) << workload.payloadBytes() / timing.median / 1000
       << " GB/s, counting each tensor once\n\n"
       << schedule;
  printLine(text.str());
}

} // namespace octile::cli
