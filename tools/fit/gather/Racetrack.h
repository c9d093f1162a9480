// Times the kernels of a lineup against each other.

#pragma once

#include "tools/fit/gather/Arena.h"
#include "tools/fit/gather/Lineup.h"
#include "tools/octile/Stopwatch.h"

namespace octile::fit {

/// A sample replays a CUDA graph of back-to-back calls, on enough copies of the tensors that none
/// is found in L2. It has few samples, since the fit gains more from another shape.
class Racetrack {
public:
  explicit Racetrack(uint64_t seed) : random(seed), arena(random) {}

  /// A kernel that the driver refuses is reported and left out. Throws an Error if one faults.
  Race run(const Lineup &lineup);

private:
  using Graph = cli::Stopwatch::Graph;

  std::vector<double> takeTurns(std::span<const cli::Owned<Graph>> graphs, size_t warmUps);

  runtime::DeviceScope scope{cli::kGpu};
  Random random;
  Arena arena;
  cli::Stopwatch stopwatch;
};

} // namespace octile::fit
