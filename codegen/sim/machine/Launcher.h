// Runs the launches of a plan, one cluster after another.

#pragma once

#include "codegen/sim/machine/Fault.h"
#include "runtime/Plan.h"

#include <functional>
#include <memory>
#include <random>

namespace octile::sim {

class GlobalMemory;

class Launcher {
public:
  /// Gives the plan its workspace. `progress`, if set, is told the share of the work that is done,
  /// and abandons the run by returning false.
  Launcher(runtime::Plan &plan, uint64_t seed, int64_t smCount,
           std::function<bool(double)> progress);
  ~Launcher();

  /// As for GlobalMemory.
  void allowUnwritten(std::string_view name);

  /// Runs one launch of the plan's variant, in their order. Throws a Fault if the kernel is at
  /// fault, and a runtime::Error otherwise. `bankConflicts` is as for a Grid.
  void run(const runtime::Launch &launch, const Program &program, int64_t *bankConflicts);

private:
  runtime::ParameterValue evaluate(const runtime::Parameter &parameter) const;
  void report(double done) const;

  const runtime::Plan &plan;
  uint64_t seed;
  int64_t smCount;
  std::function<bool(double)> progress;
  std::mt19937_64 random;
  std::vector<std::byte> workspace;
  std::unique_ptr<GlobalMemory> global;
  size_t launchesDone = 0;
};

} // namespace octile::sim
