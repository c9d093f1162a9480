// Sends a value through a workspace tensor if one CTA cannot compute it where it is needed.
//
// That is so for a reduction that spans tiles, and for one whose tiles are not those of the store
// behind it. The value's own store then gets an earlier launch.

#include "lowering/analysis/Reductions.h"
#include "lowering/analysis/Typical.h"
#include "lowering/analysis/Variation.h"
#include "lowering/passes/Passes.h"
#include "lowering/support/Expressions.h"
#include "lowering/support/Phases.h"
#include "lowering/support/Workspace.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_INSERTWORKSPACES
#include "lowering/passes/Passes.h.inc"

namespace {

/// Applies `copies` behind a store. Other stores may share the ops on the way, so it gets its own.
void rebuildOperands(alg::StoreOp store, IRMapping &copies) {
  OpBuilder builder(store);
  for (Operation *op : coneOf(store->getOperands()))
    if (llvm::any_of(op->getOperands(), [&](Value operand) { return copies.contains(operand); }))
      builder.clone(*op, copies);
  for (OpOperand &operand : store->getOpOperands())
    operand.set(copies.lookupOrDefault(operand.get()));
}

/// Makes everything read `value` from a workspace, except the stores for which `direct` holds.
void cut(Value value, function_ref<bool(alg::StoreOp)> direct = {}) {
  auto kernel = value.getDefiningOp()->getParentOfType<alg::KernelOp>();
  SmallVector<alg::StoreOp> stores(kernel.getOps<alg::StoreOp>());
  Value load = storeInWorkspace(value);
  for (alg::StoreOp store : stores) {
    if (direct && direct(store))
      continue;
    IRMapping copies;
    copies.map(value, load);
    rebuildOperands(store, copies);
  }
}

/// A store that is constant on blocks that tiles cannot hold gets indices that count the blocks.
void storeOncePerBlock(alg::StoreOp store) {
  Variation variation;
  Grains blocks = variation.ofAll(store->getOperands());
  blocks.remove_if([](const auto &entry) { return entry.second == 1; });
  if (tilesHold(blocks) || !reductionsBehind(store).empty())
    return;
  Builder builder(store);
  IRMapping starts;
  for (auto [index, size] : blocks) {
    Value count = builder(extentOf(index)).ceilDiv(size);
    Value block = alg::IndexOp::create(builder, (nameOf(index) + ".block").str(), count);
    starts.map(index, Value(builder(block) * size));
  }
  rebuildOperands(store, starts);
}

/// Whether one CTA should walk the whole way: along rows in memory, or along a group's own range.
bool canSweep(alg::ReduceOp reduce, ArrayRef<Value> whole) {
  if (whole.size() != 1 || !findInCone<alg::ContractOp>(reduce.getValue()).empty())
    return false;
  if (!reduce.getConditions().empty())
    return true;
  return whole.front() == Variation().findContiguousIndex(reduce.getValue()) &&
         !indicesOf(reduce.getResult()).empty();
}

constexpr double kFewPoints = 40 * 64 * 128;
constexpr int64_t kLongSum = 2048;

/// Whether tiles that hold whole blocks would be too few for a long sum. A second launch then
/// costs less than the idle SMs. It would add in another order, so sums stay where they are.
bool starves(alg::ContractOp contract) {
  double points = 1;
  for (Value index : indicesOf(contract.getResult()))
    points *= static_cast<double>(typicalValue(extentOf(index)));
  return points <= kFewPoints && typicalValue(extentOf(contract.getOver())) >= kLongSum &&
         !addsInTile(contract->getParentOp());
}

bool isCut(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation *user) {
    auto store = dyn_cast<alg::StoreOp>(user);
    return store && alg::declarationOf(store.getTensor()).getAccess() == alg::Access::Workspace;
  });
}

/// Rewrites a reduction that no single tile can do, or none should.
void reduceAcrossTiles(alg::ReduceOp reduce) {
  SmallVector<Value> whole = wholeIndices(reduce);
  if (!whole.empty() && !canSweep(reduce, whole))
    reduceInTwoPhases(reduce);
  if (!whole.empty())
    return;
  int64_t block = 1;
  for (auto [index, size] : Variation().ofAll(reduce.getWithin()))
    block = std::max(block, size);
  for (alg::ContractOp contract : findInCone<alg::ContractOp>(reduce.getValue()))
    if ((block > kTileBlock || (block == kTileBlock && starves(contract))) && !isCut(contract))
      cut(contract);
}

/// Whether a reduction can take place in the tiles of `store`, beside the `accepted` ones.
bool fits(Operation *reduction, alg::StoreOp store, ArrayRef<Operation *> accepted) {
  Indices tile = tileIndicesOf(reduction);
  Indices free = indicesOf(store->getOperands());
  auto reduce = dyn_cast<alg::ReduceOp>(reduction);
  if (!covers(tile, free.getArrayRef()) && reduce &&
      !covers(free, llvm::to_vector(reduce.getOver())))
    return false;
  return llvm::all_of(accepted, [&](Operation *other) {
    auto contract = dyn_cast<alg::ContractOp>(isa<alg::ContractOp>(other) ? other : reduction);
    if (contract && reduce && !wholeIndices(reduce).empty())
      return false;
    return sumAlike(reduction, other) && !cross(reduction, other) &&
           (contract ? !free.contains(contract.getOver()) : same(tile, tileIndicesOf(other)));
  });
}

/// The first reduction that cannot take place in the tiles of `store`, if any.
Operation *findMisfit(alg::StoreOp store) {
  SmallVector<Operation *> reductions = reductionsBehind(store);
  // Matmuls stay if anything does, and then the reductions nearest to the store.
  std::ranges::reverse(reductions);
  std::ranges::stable_partition(reductions, llvm::IsaPred<alg::ContractOp>);
  for (auto [place, reduction] : llvm::enumerate(reductions))
    if (!fits(reduction, store, ArrayRef(reductions).take_front(place)))
      return reduction;
  return nullptr;
}

void cutMisfits(alg::KernelOp kernel) {
  for (bool changed = true; changed;) {
    changed = false;
    for (alg::StoreOp store : llvm::to_vector(kernel.getOps<alg::StoreOp>())) {
      Operation *misfit = findMisfit(store);
      if (!misfit)
        continue;
      cut(misfit->getResult(0), [&](alg::StoreOp other) { return findMisfit(other) != misfit; });
      changed = true;
    }
  }
}

struct InsertWorkspaces : impl::InsertWorkspacesBase<InsertWorkspaces> {
  void runOnOperation() override {
    alg::KernelOp kernel = getOperation();
    for (alg::ReduceOp reduce : llvm::to_vector(kernel.getOps<alg::ReduceOp>())) {
      storeBatches(reduce);
      reduceInPieces(reduce);
    }
    for (alg::ReduceOp reduce : llvm::to_vector(kernel.getOps<alg::ReduceOp>()))
      if (!reduce->use_empty())
        reduceAcrossTiles(reduce);
    cutMisfits(kernel);
    for (alg::StoreOp store : llvm::to_vector(kernel.getOps<alg::StoreOp>()))
      storeOncePerBlock(store);
    eraseDeadOps(kernel);
  }
};

} // namespace
} // namespace octile::lowering
