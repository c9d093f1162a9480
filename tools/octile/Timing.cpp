// Times kernels on the GPU.

#include "tools/octile/Timing.h"

#include "runtime/Layout.h"
#include "tools/octile/Progress.h"
#include "tools/octile/Stopwatch.h"

#include <algorithm>

namespace octile::cli {

namespace cuda = runtime::cuda;
using cuda::driver;

namespace {

/// Twelve times an H100's L2.
constexpr size_t kRotationBytes = 600'000'000;
constexpr size_t kMostCopies = 1024;
/// Enough that the start of the graph is a small part of a sample.
constexpr int kFewestCalls = 32;
constexpr int kWarmUps = 2;
constexpr int kSamples = 15;

/// The graph runs twice. The first keeps the GPU busy while the host queues the timed one.
double timeOnce(Stopwatch &stopwatch, Stopwatch::Graph graph) {
  return stopwatch.replay(std::array{graph, graph}).back();
}

} // namespace

std::vector<Timing> timeKernels(std::span<const Kernel> kernels, const Workload &workload,
                                LaunchOptions options) {
  runtime::DeviceScope scope(options.device);
  size_t size = workload.bytes().size();
  int copies = static_cast<int>(std::min((kRotationBytes + size - 1) / size, kMostCopies));
  int calls = static_cast<int>(runtime::roundUp(kFewestCalls, copies));

  DeviceBuffer rotation(copies * size);
  rotation.upload(workload.bytes());
  for (int i = 1; i < copies; ++i)
    cuda::check(driver().copyAsync(rotation.address + i * size, rotation.address, size, nullptr),
                "copy within the GPU");
  size_t workspaceBytes = 0;
  for (const Kernel &kernel : kernels) {
    kernel.prepare(options.device);
    workspaceBytes = std::max(workspaceBytes, kernel.workspace(workload.views(), options));
  }
  DeviceBuffer workspace(workspaceBytes);
  cuda::check(driver().synchronize(nullptr), "copy to the GPU");

  Stopwatch stopwatch;
  options.stream = stopwatch.getStream();
  options.workspace = workspace.at(0);
  options.workspace_bytes = workspace.size;
  std::vector<Owned<Stopwatch::Graph>> graphs;
  for (const Kernel &kernel : kernels)
    graphs.push_back(stopwatch.capture([&] {
      for (int call = 0; call < calls; ++call)
        kernel.launch(workload.viewsAt(rotation.at(call % copies * size)), options);
    }));

  Progress progress("timing");
  std::vector<std::vector<double>> samples(kernels.size());
  for (int round = 0; round < kWarmUps + kSamples; ++round) {
    for (size_t i = 0; i < kernels.size(); ++i)
      if (double time = timeOnce(stopwatch, graphs[i].get()); round >= kWarmUps)
        samples[i].push_back(time / calls);
    progress.report((round + 1.0) / (kWarmUps + kSamples));
  }

  std::vector<Timing> timings;
  for (std::vector<double> &times : samples) {
    std::ranges::sort(times);
    timings.push_back({times[kSamples / 2], times.front(), times.back(), kSamples, calls});
  }
  return timings;
}

} // namespace octile::cli
