// Writes out the steps of a fold, so that their loads are in flight together.

#include "lowering/analysis/Variation.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Folds.h"
#include "lowering/support/Combiners.h"
#include "lowering/support/Expressions.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_UNROLLFOLDS
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// The steps in the body of a fold that stays a loop. No hint changes it, as it orders the sum.
constexpr int64_t kRun = 8;

/// Nested folds would multiply the code, and the registers that the loads take.
constexpr int64_t kMostLoads = 100;

void unroll(alg::FoldOp fold) {
  Builder builder(fold);
  Value index = fold.getOver();
  Value extent = extentOf(index);
  std::optional<int64_t> fixed = getConstantIntValue(extent);
  bool isWhole = fixed && *fixed <= kShortFold;
  Variation variation;
  int64_t loads = llvm::count_if(findInSlice<alg::LoadOp>(fold.getValue()), [&](alg::LoadOp load) {
    return variation.grain(load, index) != 0;
  });
  if (loads * (isWhole ? *fixed : kRun) > kMostLoads)
    return;
  Value run;
  if (!isWhole) {
    Builder host(*fold->getParentOp()->getBlock()->getOps<alg::LaunchOp>().begin());
    run = alg::IndexOp::create(builder, nameOf(index), host(extent).ceilDiv(kRun));
  }

  Value total = buildIdentity(builder, fold.getCombiner(), fold.getType());
  for (int64_t step = 0; step < (isWhole ? *fixed : kRun); ++step) {
    Int position = isWhole ? builder.i32(step) : builder(run) * kRun + step;
    Value term = substitute(builder, fold.getValue(), index, position);
    if (!isWhole && step != 0 && knownMultiple(extent) % kRun != 0)
      term = contribute(builder, fold.getCombiner(), term, Value(position < extent));
    total = combine(builder, fold.getCombiner(), total, term);
  }
  fold.replaceAllUsesWith(
      isWhole ? total : alg::FoldOp::create(builder, fold.getCombiner(), total, run).getResult());
}

struct UnrollFolds : impl::UnrollFoldsBase<UnrollFolds> {
  void runOnOperation() override {
    llvm::for_each(collect<alg::FoldOp>(getOperation()), unroll);
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
