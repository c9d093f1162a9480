// Times kernels on the GPU.

#pragma once

#include "tools/octile/Gpu.h"

namespace octile::cli {

/// Microseconds for one call of the kernel, over the samples.
struct Timing {
  double median = 0, fastest = 0, slowest = 0;
  int samples = 0;
  /// In each sample.
  int calls = 0;
};

/// Each sample replays a CUDA graph of back-to-back calls, which leaves out the host's time. The
/// calls rotate through enough copies of the workload that none finds its inputs in L2. The kernels
/// take turns, so that a drifting clock affects them alike.
std::vector<Timing> timeKernels(std::span<const Kernel> kernels, const Workload &workload,
                                LaunchOptions options);

} // namespace octile::cli
