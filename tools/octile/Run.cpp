// `octile run`: runs a kernel once, on the GPU or in the simulator, and checks what it wrote.

#include "runtime/Error.h"
#include "runtime/ManifestJson.h"
#include "tools/octile/Commands.h"
#include "tools/octile/Experiment.h"
#include "tools/octile/Gpu.h"
#include "tools/octile/Output.h"

namespace octile::cli {

using runtime::concat;

namespace {

struct Place {
  /// Absent for the simulator.
  std::optional<octile_device_info> gpu;
  std::string description;
};

} // namespace

static Place choosePlace(std::optional<Device> asked) {
  if (asked == Device::Simulator)
    return {std::nullopt, "the simulator"};
  try {
    octile_device_info gpu = queryDevice(kGpu);
    return {gpu, concat("the GPU (", gpu.name, ")")};
  } catch (const Error &error) {
    if (asked == Device::Gpu)
      throw;
    return {std::nullopt, concat("the simulator, since ", error.what())};
  }
}

void run(const Arguments &arguments) {
  Experiment experiment(arguments);
  if (!arguments.outputs.empty())
    requireOutputPath(arguments.outputs, arguments);
  Place place = choosePlace(arguments.device);
  if (place.gpu)
    experiment.job.target(*place.gpu);

  Compilation compilation(experiment.job);
  std::optional<Kernel> kernel;
  if (place.gpu)
    kernel = compilation.kernel();
  Workload before(kernel ? runtime::parseManifest(kernel->manifest()) : compilation.manifest(),
                  experiment.sizes);
  if (!kernel)
    compilation.requireSimulable(before.views());
  compilation.printWarnings();
  experiment.job.printUnmatched();
  experiment.fill(before, compilation);

  printLine(concat("running ", experiment.title(), " on ", place.description));
  Workload after = before;
  if (kernel)
    runOnGpu(*kernel, after, experiment.launchOptions());
  else
    compilation.simulate(after.views(), arguments.seed);

  after.requireOnlyOutputsChanged(before);
  if (arguments.check) {
    Device ranOn = kernel ? Device::Gpu : Device::Simulator;
    printLine(compilation.check(before.views(), after.views(), ranOn));
    printLine("ok: the result agrees with the FP64 reference");
  }
  compilation.printWarnings();
  if (!arguments.outputs.empty()) {
    saveOutputs(after, arguments.outputs);
    printLine("wrote " + arguments.outputs);
  }
}

} // namespace octile::cli
