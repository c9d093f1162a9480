// Computes an entry of a small table where it is read, if its reader then waits for no launch.

#include "lowering/analysis/Interval.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/analysis/Work.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Combiners.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_INLINETABLES
#include "lowering/passes/alg/Passes.h.inc"

namespace {

bool isComputed(alg::LoadOp load) {
  return alg::declarationOf(load.getTensor()).getAccess() != alg::Access::Input;
}

/// Whether `store` waits for nothing but `load`, and its tiles can take another reduction like
/// `entry` at no great cost: they already pair the same points with the same steps.
bool gainsLaunch(alg::StoreOp store, alg::LoadOp load, alg::ReduceOp entry) {
  SmallVector<Operation *> reductions = reductionsBehind(store);
  auto own = reductions.size() == 1 ? dyn_cast<alg::ReduceOp>(reductions.front()) : nullptr;
  return own && own.getOver().size() == 1 && own.getWithin().empty() && isPairwise(own) &&
         extentOf(own.getOver().front()) == extentOf(entry.getOver().front()) &&
         same(indicesOf(own.getResult()), indicesOf(load.getResult())) &&
         typicalPoints(Variation().ofAll(own->getOperands())) <= kLaunchPoints &&
         storesOf(alg::declarationOf(store.getTensor())).size() == 1 &&
         llvm::count_if(findInSlice<alg::LoadOp>(store->getOperands()), isComputed) == 1;
}

/// Makes one walk of two sums along the same index that are added.
void mergeCounts(arith::AddIOp sum) {
  auto lhs = sum.getLhs().getDefiningOp<alg::ReduceOp>();
  auto rhs = sum.getRhs().getDefiningOp<alg::ReduceOp>();
  constexpr alg::Combiner kSum = alg::Combiner::Sum;
  if (!lhs || !rhs || lhs.getCombiner() != kSum || rhs.getCombiner() != kSum ||
      !llvm::equal(lhs.getOver(), rhs.getOver()))
    return;
  Builder builder(sum);
  Value first = contribute(builder, kSum, lhs.getValue(), lhs.getConditions());
  Value both = builder(first) + contribute(builder, kSum, rhs.getValue(), rhs.getConditions());
  sum.replaceAllUsesWith(
      alg::ReduceOp::create(builder, kSum, both, lhs.getOver(), ValueRange(), ValueRange())
          .getResult());
}

void inlineEntry(alg::LoadOp load) {
  alg::StoreOp table = findTable(load);
  auto entry = table ? table.getValue().getDefiningOp<alg::ReduceOp>() : nullptr;
  // Only whole numbers come out the same in another tile.
  if (!entry || !entry.getType().isInteger() || entry.getOver().size() != 1 ||
      !entry.getWithin().empty() || !isPairwise(entry) || !reductionsBehind(entry).empty() ||
      indicesOf(load.getResult()).contains(entry.getOver().front()) ||
      llvm::any_of(findInSlice<alg::LoadOp>(entry.getResult()), isComputed))
    return;
  for (alg::StoreOp store : load->getBlock()->getOps<alg::StoreOp>())
    if (sliceOf(store->getOperands()).contains(load) && !gainsLaunch(store, load, entry))
      return;
  Builder builder(load);
  IRMapping position;
  for (auto [index, subscript] : llvm::zip_equal(table.getSubscripts(), load.getSubscripts()))
    position.map(index, withoutClamps(builder(subscript).clampTo(extentOf(index))));
  Value count = substitute(builder, entry.getResult(), position).front();
  load.replaceAllUsesWith(count);
  for (Operation *user : llvm::to_vector(count.getUsers()))
    if (auto sum = dyn_cast<arith::AddIOp>(user))
      mergeCounts(sum);
}

struct InlineTables : impl::InlineTablesBase<InlineTables> {
  void runOnOperation() override {
    for (alg::LoadOp load : collect<alg::LoadOp>(getOperation()))
      if (isComputed(load))
        inlineEntry(load);
    eraseDeadOps(getOperation());
    for (alg::TensorOp tensor : collect<alg::TensorOp>(getOperation()))
      if (tensor.isWorkspace() && loadsOf(tensor).empty())
        for (alg::StoreOp store : storesOf(tensor))
          store.erase();
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
