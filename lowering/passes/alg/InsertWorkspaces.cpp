// Sends a value through a workspace tensor if one CTA cannot compute it where it is needed.
//
// That is so for a reduction that spans tiles, and for one whose tiles are not those of the store
// behind it. The value's own store then gets an earlier launch.

#include "lowering/analysis/Operands.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/analysis/Typical.h"
#include "lowering/analysis/Variation.h"
#include "lowering/analysis/Work.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Folds.h"
#include "lowering/passes/alg/rewrite/Phases.h"
#include "lowering/passes/alg/rewrite/Walks.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"
#include "lowering/target/Target.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_INSERTWORKSPACES
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// A store that is constant on blocks of an index, along which it reduces nothing, gets an index
/// that counts those blocks.
void storeOncePerBlock(alg::StoreOp store) {
  Indices reduced;
  for (Operation *reduction : reductionsBehind(store))
    if (auto reduce = dyn_cast<alg::ReduceOp>(reduction))
      reduced.insert_range(reduce.getOver());
  Grains blocks = Variation().ofAll(store->getOperands());
  blocks.remove_if(
      [&](const auto &entry) { return entry.second == 1 || reduced.contains(entry.first); });
  Builder builder(store);
  IRMapping starts;
  for (auto [index, size] : blocks) {
    Value count = builder(extentOf(index)).ceilDiv(size);
    Value block = alg::IndexOp::create(builder, (nameOf(index) + ".block").str(), count);
    starts.map(index, Value(builder(block) * size));
  }
  rebuildOperands(store, starts);
}

/// A short sum is exempt, since a fold adds in the same order everywhere.
void storeComparedSum(alg::ReduceOp reduce) {
  if (addsInTile(reduce) && !wholeIndices(reduce).empty() && !isShort(reduce) &&
      meetsOwnMaximum(reduce))
    cut(reduce);
}

void foldShortIndices(alg::ReduceOp reduce) {
  for (Value index : findFoldedIndices(reduce))
    foldAlong(reduce, index);
}

/// One CTA walks this many steps in about the time of a second launch.
constexpr int64_t kShortWalk = 8192;
/// With this many results, every SM has rows of its own to walk.
constexpr double kManyResults = 1024;

/// Whether one CTA should walk the whole way: along rows in memory, along a group's own range,
/// along just one block, or where whole numbers, whose order is free, are quicker so.
bool canSweep(alg::ReduceOp reduce, ArrayRef<Value> whole) {
  if (whole.size() != 1 || !findInSlice<alg::ContractOp>(reduce.getValue()).empty())
    return false;
  if (!reduce.getConditions().empty() ||
      (reduce.getWithin().empty() &&
       getConstantIntValue(extentOf(whole.front())).value_or(INT64_MAX) <= kTileBlock))
    return true;
  if (reduce.getType().isInteger() &&
      (isPairwise(reduce) || indicesOf(reduce.getResult()).empty())) {
    double steps = typicalPoints(Variation().ofAll(whole));
    for (alg::FoldOp fold : findInSlice<alg::FoldOp>(reduce.getValue()))
      steps *= typicalPoints(Variation().ofAll(fold.getOver()));
    return steps <= kShortWalk || typicalPoints(Variation().of(reduce)) >= kManyResults;
  }
  return whole.front() == Variation().findContiguousIndex(reduce.getValue()) &&
         !indicesOf(reduce.getResult()).empty();
}

constexpr double kFewPoints = 40 * 64 * 128;
constexpr int64_t kLongSum = 2048;

/// Whether tiles that hold whole blocks would be too few for a long sum. A second launch then
/// costs less than the idle SMs. An epilogue with a sum is exempt, as its order would change.
bool starves(alg::ContractOp contract) {
  // So is a batch whose entries choose their experts, since each has tiles of its own.
  for (Value operand : {contract.getLhs(), contract.getRhs()})
    if (indicesOf(contract.getResult()).size() > 2 && findInSlice<alg::LoadOp>(operand).size() > 1)
      return false;
  return typicalPoints(Variation().of(contract), 1) <= kFewPoints && !isPartlyWanted(contract) &&
         typicalValue(extentOf(contract.getOver())) >= kLongSum &&
         !addsInTile(contract->getParentOp());
}

/// Makes a short row of a matmul's result one block, which a tile then holds, as it can a head.
bool reduceInEpilogue(alg::ReduceOp reduce, ArrayRef<Value> whole) {
  std::optional<int64_t> length = getConstantIntValue(extentOf(whole.front()));
  if (whole.size() != 1 || !length || *length < 2 || *length > kTileBlock ||
      findInSlice<alg::ContractOp>(reduce.getValue()).empty())
    return false;
  Builder builder(reduce);
  reduce.getWithinMutable().append(
      Value(builder(whole.front()).floorDiv(static_cast<int64_t>(llvm::PowerOf2Ceil(*length)))));
  return true;
}

/// Rewrites a reduction that no single tile can do.
void reduceAcrossTiles(alg::ReduceOp reduce) {
  SmallVector<Value> whole = wholeIndices(reduce);
  if (!whole.empty() && !canSweep(reduce, whole) && !reduceInEpilogue(reduce, whole))
    reduceInTwoPhases(reduce);
}

/// Whether no layout may hold the blocks of `reduce`. One whose size is no power of two needs a
/// second axis for the lanes, and must be the only size along its index.
bool needsPieces(alg::ReduceOp reduce) {
  Variation variation;
  Grains blocks = variation.ofAll(reduce.getWithin());
  auto isAwkward = [&](const std::pair<Value, int64_t> &block) {
    auto differs = [&](alg::ReduceOp other) {
      int64_t size = variation.ofAll(other.getWithin()).lookup(block.first);
      return size != 0 && size != block.second;
    };
    return !llvm::isPowerOf2_64(block.second) &&
           (tileIndicesOf(reduce).size() == 1 ||
            llvm::any_of(reduce->getBlock()->getOps<alg::ReduceOp>(), differs));
  };
  return !tilesHold(blocks) || llvm::any_of(blocks, isAwkward);
}

void reduceAwkwardBlocksInPieces(alg::KernelOp kernel) {
  for (alg::ReduceOp reduce : llvm::filter_to_vector(kernel.getOps<alg::ReduceOp>(), needsPieces))
    reduceInPieces(reduce);
}

/// Whether the least tile that holds these blocks is too much for a target without WGMMA, whose CTA
/// has less shared memory and keeps its operands in registers. `all` are the epilogue's matmuls.
bool overflows(alg::ContractOp contract, ArrayRef<alg::ContractOp> all, const Grains &blocks) {
  const Target &target = Target::of(contract);
  if (target.hasWgmma)
    return false;
  llvm::SmallDenseSet<Value> operands;
  int64_t stageBytes = 0;
  int64_t sums = 0;
  for (alg::ContractOp other : all) {
    if (other.getOver() != contract.getOver())
      continue;
    std::array<Value, 2> sides = {other.getLhs(), other.getRhs()};
    int64_t width = std::max(elementBytes(sides[0]), elementBytes(sides[1]));
    int64_t points = 1;
    for (auto [operand, index] : llvm::zip_equal(sides, axesOf(other))) {
      int64_t rows = std::max(blocks.lookup(index), gpu::kMmaColumnStep);
      stageBytes += operands.insert(operand).second ? rows * gpu::kStep * width : 0;
      points *= rows;
    }
    sums += points;
  }
  return 2 * stageBytes > target.sharedLimit(1) || sums > kTileBlock * kTileBlock;
}

/// Takes a reduction out of a matmul's epilogue if its blocks would make the tiles too large.
void relieveEpilogue(alg::ReduceOp reduce) {
  int64_t block = 1;
  Grains blocks = Variation().ofAll(reduce.getWithin());
  for (auto [index, size] : blocks)
    block = std::max(block, size);
  SmallVector<alg::ContractOp> all = findInSlice<alg::ContractOp>(reduce.getValue());
  for (alg::ContractOp contract : all)
    if (block > kTileBlock || (block == kTileBlock && starves(contract)) ||
        overflows(contract, all, blocks))
      cut(contract);
}

/// Takes a fold of whole tiles out of a matmul's epilogue, whose loads are narrow and few at a
/// time.
void separateFolds(alg::StoreOp store) {
  for (alg::FoldOp fold :
       findInSlice<alg::FoldOp>(store->getOperands(), llvm::IsaPred<alg::FoldOp>))
    if (llvm::any_of(findInSlice<alg::ContractOp>(store->getOperands()), [&](alg::ContractOp sum) {
          return !sliceOf(fold.getResult()).contains(sum) &&
                 covers(indicesOf(fold.getResult()), axesOf(sum));
        }))
      cut(fold);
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
    if (contract && reduce && (!wholeIndices(reduce).empty() || !staysInTile(reduce, contract)))
      return false;
    return shareTiles(reduction, other) && shareTwoAxes({reduction, other}) &&
           !cross(reduction, other) &&
           (contract ? !free.contains(contract.getOver()) : same(tile, tileIndicesOf(other)));
  });
}

/// The first reduction that cannot take place in the tiles of `store`, if any.
Operation *findMisfit(alg::StoreOp store) {
  SmallVector<Operation *> reductions = reductionsBehind(store);
  // Matmuls have first claim on the store's launch, and then the reductions nearest to the store.
  std::ranges::reverse(reductions);
  std::ranges::stable_partition(reductions, llvm::IsaPred<alg::ContractOp>);
  // A reduction that this very store puts in a workspace cannot be moved out again.
  std::ranges::stable_partition(
      reductions, [&](Operation *reduction) { return holdsAll(store, reduction->getResult(0)); });
  for (auto [place, reduction] : llvm::enumerate(reductions))
    if (!fits(reduction, store, ArrayRef(reductions).take_front(place)))
      return reduction;
  return nullptr;
}

/// Rewrites a reduction so that it can stay in the launch of `store`, if there is a way. `shared`
/// has the indices that earlier calls made, which stay as they are.
bool makeFit(alg::ReduceOp misfit, alg::StoreOp store, Indices &shared) {
  if (isShort(misfit) && foldAlong(misfit, misfit.getOver().front()))
    return true;
  SmallVector<alg::ReduceOp> all;
  for (Operation *op : reductionsBehind(store))
    if (auto reduce = all.emplace_back(dyn_cast<alg::ReduceOp>(op));
        !reduce || reduce.getOver().empty() || shared.contains(reduce.getOver().front()))
      return false;
  if (all.size() < 2 ||
      !covers(indicesOf(misfit.getResult()), indicesOf(store->getOperands()).getArrayRef()))
    return false;
  Value index = shareIndex(all);
  return index && shared.insert(index);
}

void cutMisfits(alg::KernelOp kernel) {
  Indices shared;
  for (bool changed = true; changed;) {
    changed = false;
    for (alg::StoreOp store : llvm::to_vector(kernel.getOps<alg::StoreOp>())) {
      Operation *misfit = findMisfit(store);
      if (!misfit)
        continue;
      if (auto reduce = dyn_cast<alg::ReduceOp>(misfit); !reduce || !makeFit(reduce, store, shared))
        cut(misfit->getResult(0), [&](alg::StoreOp other) { return findMisfit(other) != misfit; });
      changed = true;
    }
  }
}

struct InsertWorkspaces : impl::InsertWorkspacesBase<InsertWorkspaces> {
  using Base::Base;

  void runOnOperation() override {
    alg::KernelOp kernel = getOperation();
    auto forEachReduction = [&](void (*rewrite)(alg::ReduceOp)) {
      for (alg::ReduceOp reduce : llvm::to_vector(kernel.getOps<alg::ReduceOp>()))
        rewrite(reduce);
    };
    forEachReduction(storeComparedSum);
    forEachReduction(storeBatches);
    carryColumnTotals(kernel, batchInvariant);
    forEachReduction(foldShortIndices);
    reduceAwkwardBlocksInPieces(kernel);
    forEachReduction(reduceAcrossTiles);
    // The first phase of a reduction across tiles may itself have awkward blocks.
    reduceAwkwardBlocksInPieces(kernel);
    forEachReduction(relieveEpilogue);
    llvm::for_each(collect<alg::StoreOp>(kernel), separateFolds);
    cutMisfits(kernel);
    for (alg::StoreOp store : llvm::to_vector(kernel.getOps<alg::StoreOp>()))
      storeOncePerBlock(store);
    eraseDeadOps(kernel);
  }
};

} // namespace
} // namespace octile::lowering
