// `octile bench`: times a kernel on the GPU.

#include "tools/octile/Commands.h"
#include "tools/octile/Output.h"
#include "tools/octile/Reports.h"

#include <iomanip>
#include <sstream>

namespace octile::cli {

void bench(const Arguments &arguments) {
  Experiment experiment(arguments);
  octile_device_info device = queryDevice(kGpu);
  experiment.job.target(device);

  Compilation compilation(experiment.job);
  Kernel kernel = compilation.kernel();
  compilation.printWarnings();
  Workload workload(compilation.manifest(), experiment.sizes);
  experiment.fill(workload, compilation);
  Timing timing = timeKernels({&kernel, 1}, workload, experiment.launchOptions()).front();

  Measurement measurement{experiment, device, compilation.explain(), timing};
  if (arguments.json) {
    print(printBenchReport(measurement, workload.payloadBytes()));
    return;
  }
  std::ostringstream text;
  text << std::fixed << std::setprecision(2) << experiment.title() << " on " << device.name << ": "
       << timing.median << " us\n  the median of " << timing.samples << " samples of "
       << timing.calls << " calls, from " << timing.fastest << " to " << timing.slowest << " us\n  "
       << std::setprecision(0) << workload.payloadBytes() / timing.median / 1000
       << " GB/s, counting each tensor once\n\n"
       << measurement.schedule;
  printLine(text.str());
}

} // namespace octile::cli
