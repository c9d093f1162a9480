#include "lowering/schedule/Routing.h"

#include "lowering/analysis/Reductions.h"
#include "lowering/analysis/Typical.h"
#include "lowering/support/Expressions.h"

#include <cmath>

using namespace mlir;

namespace octile::lowering {
namespace {

struct Routing {
  double choices = 1;
  /// On all GPUs. The kernel has only the first few of them.
  double experts = 1;
};

std::optional<Routing> findRouting(alg::LaunchOp launch) {
  for (alg::TensorOp tensor : launch->getBlock()->getOps<alg::TensorOp>()) {
    std::optional<int64_t> experts = findHint(launch, tensor.getName());
    if (tensor.isWorkspace() || !alg::isInteger(tensor.getFormat()) || experts.value_or(0) == 0)
      continue;
    Routing routing = {.experts = static_cast<double>(*experts)};
    for (Value extent : tensor.getShape())
      routing.choices *= static_cast<double>(typicalValue(extent));
    return routing;
  }
  return std::nullopt;
}

/// The extent of the operands' axis from which each group picks by a loaded position.
std::optional<int64_t> findPickedExtent(const Problem &problem) {
  for (Value operand : llvm::concat<const Value>(problem.operands[0], problem.operands[1])) {
    auto load = operand.getDefiningOp<alg::LoadOp>();
    ValueRange shape = alg::declarationOf(load.getTensor()).getShape();
    for (auto [subscript, extent] : llvm::zip_equal(load.getSubscripts(), shape))
      if (!findInSlice<alg::LoadOp>(subscript).empty())
        return typicalValue(extent, kTypicalGroups);
  }
  return std::nullopt;
}

void keepShare(int64_t &count, double share) {
  count = std::max<int64_t>(1, std::llround(static_cast<double>(count) * std::min(share, 1.0)));
}

} // namespace

double presentShare(alg::KernelOp kernel) {
  for (alg::StoreOp store : collect<alg::StoreOp>(kernel)) {
    Indices owners = indicesOf(store.getConditions());
    owners.set_subtract(indicesOf(store.getSubscripts()));
    std::optional<Routing> routing = findRouting(store->getParentOfType<alg::LaunchOp>());
    if (routing && owners.size() == 1)
      return std::min(1.0, static_cast<double>(typicalValue(extentOf(owners.front()))) /
                               routing->experts);
  }
  return 1;
}

void planForRouting(Problem &problem) {
  std::optional<Routing> routing = findRouting(problem.launch);
  if (!routing || routing->choices == 0)
    return;
  for (Axis &axis : problem.axes) {
    if (!axis.cutStart || !axis.cutEnd || findHint(problem.launch, axis.name))
      continue;
    // An expert's rows follow Poisson's law, and one with none costs nothing.
    double mean = routing->choices / routing->experts;
    double chosen = -std::expm1(-mean);
    axis.typical = std::llround(mean / chosen);
    keepShare(problem.typicalGroups, chosen);
    return;
  }
  if (std::optional<int64_t> here = findPickedExtent(problem);
      here && !problem.groupConditions.empty())
    keepShare(problem.typicalGroups, static_cast<double>(*here) / routing->experts);
}

} // namespace octile::lowering
