// Sizes each grid as the runtime does, runs its clusters, and reports their progress.

#include "codegen/sim/machine/Launcher.h"

#include "codegen/sim/machine/Cluster.h"
#include "codegen/sim/machine/Limits.h"

#include <algorithm>

namespace octile::sim {

constexpr int kLargestCluster = 8;

Launcher::Launcher(runtime::Plan &plan, uint64_t seed, int64_t smCount,
                   std::function<bool(double)> progress)
    : plan(plan), seed(seed), smCount(smCount), progress(std::move(progress)), random(seed) {
  if (smCount < 1)
    runtime::fail(OCTILE_INVALID_ARGUMENT, "the simulator needs at least 1 SM, not ", smCount);
  requireWithinLimits(plan);
  workspace.resize(plan.workspaceBytes(), ~std::byte{});
  plan.bindWorkspace(workspace.data(), workspace.size());
  global = std::make_unique<GlobalMemory>(plan);
}

Launcher::~Launcher() = default;

void Launcher::allowUnwritten(std::string_view name) { global->allowUnwritten(name); }

runtime::ParameterValue Launcher::evaluate(const runtime::Parameter &parameter) const {
  runtime::ParameterValue value = plan.evaluate(parameter);
  if (const auto *map = std::get_if<runtime::TensorMapParameter>(&parameter))
    std::get<runtime::TensorMap>(value).address +=
        global->addressOf(map->tensor) -
        reinterpret_cast<uintptr_t>(plan.tensors()[map->tensor].data);
  if (const auto *address = std::get_if<runtime::AddressParameter>(&parameter))
    value = static_cast<int64_t>(global->addressOf(address->tensor));
  return value;
}

/// Reports the share of the present launch that is done.
void Launcher::report(double done) const {
  auto launches = static_cast<double>(plan.variant().launches.size());
  if (progress && !progress((static_cast<double>(launchesDone) + done) / launches))
    runtime::fail(OCTILE_CHECK_FAILED, "the simulation was abandoned");
}

void Launcher::run(const runtime::Launch &launch, const Program &program, int64_t *bankConflicts) {
  if (launch.cluster > kLargestCluster)
    runtime::fail(OCTILE_CHECK_FAILED, "'", launch.function, "' has clusters of ", launch.cluster,
                  " CTAs; the simulator's limit is ", kLargestCluster);
  int64_t resident = std::min<int64_t>(smCount, INT32_MAX) * launch.occupancy / launch.cluster;
  int64_t clusters = plan.clusters(launch, resident);

  // Persistent clusters are few and long, so progress within one is told by its multiply-adds.
  int64_t number = 0;
  double multiplyAdds = 0;
  double perCluster = estimateMultiplyAdds(plan, launch) / std::max<double>(clusters, 1);
  auto heartbeat = [&](int64_t more) {
    multiplyAdds += static_cast<double>(more);
    double within = perCluster > 0 ? std::min(multiplyAdds / perCluster, 1.0) : 0;
    report((static_cast<double>(number) + within) / static_cast<double>(clusters));
  };

  Grid grid{program,  launch,    {},
            clusters, *global,   static_cast<unsigned>(seed % kLanes),
            random,   heartbeat, bankConflicts};
  for (const runtime::Parameter &parameter : launch.parameters)
    grid.parameters.push_back(evaluate(parameter));
  global->beginLaunch(program);
  for (; number < clusters; ++number) {
    multiplyAdds = 0;
    global->beginCluster();
    Cluster(grid, number).run();
  }
  global->endLaunch();
  report(1);
  ++launchesDone;
}

} // namespace octile::sim
