// Finds a value for each of a kernel's sizes, and data for its inputs.

#include "tools/octile/Experiment.h"

#include "runtime/Error.h"
#include "runtime/Sizes.h"
#include "tools/octile/Gpu.h"

namespace octile::cli {

using runtime::concat;
using runtime::join;

static std::vector<int64_t> sizesFrom(const Arguments &arguments,
                                      const runtime::Manifest &signature) {
  std::vector<int64_t> values;
  std::vector<std::string> missing;
  for (const runtime::Size &size : signature.sizes) {
    auto hint = arguments.hints.find(size.name);
    if (size.fixed)
      values.push_back(*size.fixed);
    else if (hint != arguments.hints.end())
      values.push_back(hint->second);
    else
      missing.push_back(size.name);
  }
  if (!missing.empty())
    runtime::fail(OCTILE_INVALID_ARGUMENT, "kernel '", signature.kernel, "' needs a value for ",
                  join(missing, ", "), "; add, for example, --size ", join(missing, "=256,"),
                  "=256");
  return values;
}

Experiment::Experiment(const Arguments &arguments)
    : job(arguments), signature(Compilation(job).signature()) {
  if (arguments.inputs.empty()) {
    sizes = sizesFrom(arguments, signature);
    return;
  }
  sizes = inputs.emplace(arguments.inputs).sizes(signature);
  for (size_t i = 0; i < sizes.size(); ++i)
    if (!signature.sizes[i].fixed && sizes[i] > 0)
      job.arguments.hints.try_emplace(signature.sizes[i].name, sizes[i]);
}

void Experiment::fill(Workload &workload, Compilation &compilation) const {
  workload.poison();
  if (inputs)
    inputs->load(workload);
  else
    compilation.fill(workload.views(), job.arguments.seed);
}

std::string Experiment::title() const {
  std::string values = runtime::printSizes(signature, sizes);
  return values.empty() ? signature.kernel : concat(signature.kernel, " (", values, ")");
}

LaunchOptions Experiment::launchOptions() const {
  LaunchOptions options;
  options.device = kGpu;
  options.max_sms = job.arguments.sms.value_or(0);
  options.sizes = sizes.data();
  return options;
}

} // namespace octile::cli
