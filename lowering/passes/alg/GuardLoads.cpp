// Skips the load of a row that nothing wants, such as that of an absent choice of expert.
//
// Only gathered rows and those of a partial workspace are guarded. Any other row is near those that
// are wanted, and costs less than the test would.

#include "lowering/analysis/Demand.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"

#include "mlir/Analysis/TopologicalSortUtils.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_GUARDLOADS
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// The axis whose subscript is to leave the tensor where `load` is not wanted.
std::optional<unsigned> findRowAxis(alg::LoadOp load) {
  alg::TensorOp tensor = alg::declarationOf(load.getTensor());
  for (auto [axis, subscript] : llvm::enumerate(load.getSubscripts()))
    if (axis != tensor.getMajor() &&
        (tensor.getPartial() || !findInSlice<alg::LoadOp>(subscript).empty()))
      return axis;
  return std::nullopt;
}

void guardLoad(alg::LoadOp load, unsigned axis, const Guards &guards) {
  alg::TensorOp tensor = alg::declarationOf(load.getTensor());
  Indices along = indicesOf(load.getSubscripts()[tensor.getMajor()]);
  Indices rows = indicesOf(load.getSubscripts());
  rows.set_subtract(along);
  Variation variation;
  // A guard must leave the load equal on the same blocks.
  auto changesWithRows = [&](const std::pair<Value, int64_t> &entry) {
    return rows.contains(entry.first) && entry.second % variation.grain(load, entry.first) == 0;
  };
  Builder builder(load);
  Int isWanted = builder.i1(true);
  for (auto [condition, holds] : guards)
    if (llvm::all_of(variation.of(condition), changesWithRows) &&
        llvm::none_of(sliceOf(condition), isReduction))
      isWanted = isWanted & (builder(condition) ^ builder.i1(!holds));
  if (along.empty() || matchPattern(Value(isWanted), m_One()))
    return;
  OpOperand &row = load.getSubscriptsMutable()[axis];
  row.set(isWanted.select(builder(row.get()).clampTo(tensor.getShape()[axis]), -1));
  load.setPadded(1U << axis);
}

struct GuardLoads : impl::GuardLoadsBase<GuardLoads> {
  void runOnOperation() override {
    for (alg::LaunchOp launch : getOperation().getOps<alg::LaunchOp>()) {
      if (!launch.getOps<alg::ContractOp>().empty())
        continue;
      Demand demand(*launch.getBody());
      for (alg::LoadOp load : collect<alg::LoadOp>(launch))
        if (std::optional<unsigned> axis = findRowAxis(load); axis && load.getType().isF32())
          guardLoad(load, *axis, demand.of(load));
      sortTopologically(launch.getBody());
    }
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
