// Sizes each grid as the runtime does, runs its clusters, and keeps the limits on a problem's size.

#include "lowering/sim/machine/Launcher.h"

#include "lowering/sim/machine/Cluster.h"

#include <algorithm>
#include <cmath>

namespace octile::sim {
namespace {

constexpr int kMultiplyAddLimitLog2 = 42;
constexpr int64_t kGibLimit = 4;
constexpr int kMostSharedBytes = 227 * 1024;
constexpr int kLargestCluster = 8;

double elementsOf(const octile_tensor &view) {
  double elements = 1;
  for (int64_t extent : runtime::shapeOf(view))
    elements *= static_cast<double>(extent);
  return elements;
}

/// The work of a launch's largest matmul, judged from the FP8 tensors that it maps: each element of
/// one operand meets each row of one matrix of the other.
double estimateMultiplyAdds(const runtime::Plan &plan, const runtime::Launch &launch) {
  struct Operand {
    int tensor;
    double elements;
    double rows;
  };
  std::vector<Operand> operands;
  for (const runtime::Parameter &parameter : launch.parameters) {
    const auto *map = std::get_if<runtime::TensorMapParameter>(&parameter);
    if (!map || map->axes.size() < 2)
      continue;
    const octile_tensor &view = plan.tensors()[map->tensor];
    if (dsl::isFp8(static_cast<dsl::Format>(view.format)) &&
        plan.declaration(map->tensor).access != runtime::Access::Output)
      operands.push_back(
          {map->tensor, elementsOf(view), static_cast<double>(view.shape[map->axes[1]])});
  }
  double most = 0;
  for (const Operand &lhs : operands)
    for (const Operand &rhs : operands)
      if (&lhs < &rhs && (lhs.tensor != rhs.tensor || operands.size() == 2))
        most = std::max(most, std::min(lhs.elements * rhs.rows, rhs.elements * lhs.rows));
  return most;
}

} // namespace

void checkSize(const runtime::Plan &plan) {
  double bytes = 0;
  for (const octile_tensor &view : plan.tensors())
    bytes += elementsOf(view) * dsl::bitWidth(static_cast<dsl::Format>(view.format)) / 8;
  double multiplyAdds = 0;
  for (const runtime::Launch &launch : plan.variant().launches)
    multiplyAdds += estimateMultiplyAdds(plan, launch);

  constexpr std::string_view kAdvice = "; use smaller sizes, or run on a GPU";
  if (double gib = std::ldexp(bytes, -30); gib > kGibLimit)
    runtime::fail(OCTILE_INVALID_ARGUMENT, "the simulator's limit is ", kGibLimit,
                  " GiB of tensors, and these take ",
                  static_cast<int64_t>(std::min(std::ceil(gib), 1e18)), " GiB", kAdvice);
  if (double times = std::ldexp(multiplyAdds, -kMultiplyAddLimitLog2); times > 1)
    runtime::fail(OCTILE_INVALID_ARGUMENT, "the simulator's limit is 2^", kMultiplyAddLimitLog2,
                  " multiply-adds, and this needs ", std::llround(std::ceil(100 * times)),
                  "% of that", kAdvice);
}

Launcher::Launcher(runtime::Plan &plan, uint64_t seed, int64_t smCount,
                   std::function<bool(double)> progress)
    : plan(plan), seed(seed), smCount(smCount), progress(std::move(progress)), random(seed) {
  if (smCount < 1)
    runtime::fail(OCTILE_INVALID_ARGUMENT, "the simulator needs at least 1 SM, not ", smCount);
  checkSize(plan);
  workspace.resize(plan.workspaceBytes());
  plan.bindWorkspace(workspace.data(), workspace.size());
  global = std::make_unique<GlobalMemory>(plan);
}

Launcher::~Launcher() = default;

runtime::ParameterValue Launcher::evaluate(const runtime::Parameter &parameter) const {
  runtime::ParameterValue value = plan.evaluate(parameter);
  if (const auto *map = std::get_if<runtime::TensorMapParameter>(&parameter))
    std::get<runtime::TensorMap>(value).address = global->addressOf(map->tensor);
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

void Launcher::run(const runtime::Launch &launch, const Program &program) {
  if (launch.sharedBytes > kMostSharedBytes || launch.cluster > kLargestCluster)
    runtime::fail(OCTILE_CHECK_FAILED, "'", launch.function, "' asks for ", launch.sharedBytes,
                  " bytes of shared memory and clusters of ", launch.cluster, "; sm_90a has ",
                  kMostSharedBytes, " and ", kLargestCluster);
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

  Grid grid{program, launch,   {}, clusters, *global, static_cast<unsigned>(seed % kLanes),
            random,  heartbeat};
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
