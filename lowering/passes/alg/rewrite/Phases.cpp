#include "lowering/passes/alg/rewrite/Phases.h"

#include "lowering/analysis/Bounds.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Combiners.h"
#include "lowering/support/Expressions.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {

bool tilesHold(const Grains &blocks) {
  int64_t points = 1;
  for (int64_t size : llvm::make_second_range(blocks)) {
    if (!llvm::isPowerOf2_64(size) && (size % 32 != 0 || size > 8 * kTileBlock))
      return false;
    points = std::min<int64_t>(points * size, INT32_MAX);
  }
  return points <= 2 * kTileBlock * kTileBlock;
}

namespace {

/// A range starts and ends inside blocks, so shorter ones waste less.
constexpr int64_t kRangeBlock = 64;

/// The conditions that end an index of a reduction at values which are loaded for each result.
struct LoadedRange {
  Value index;
  SmallVector<Value> conditions;
  SmallVector<Bound> bounds;
};

/// It has no index if there is none.
LoadedRange findLoadedRange(alg::ReduceOp reduce) {
  Variation variation;
  SmallVector<Value> kept;
  for (auto [index, grain] : variation.of(reduce))
    if (grain == 1)
      kept.push_back(index);
  LoadedRange range;
  for (Value index : wholeIndices(reduce)) {
    for (Value condition : reduce.getConditions()) {
      std::optional<Bound> bound = matchBound(condition, index, kept, variation);
      if (!bound || bound->shifted != index || (range.index && range.index != index) ||
          findInSlice<alg::LoadOp>(bound->limit).empty() || variation.of(bound->limit).empty() ||
          variation.grain(bound->limit, index) != 0 ||
          llvm::any_of(sliceOf(condition), isReduction))
        continue;
      range.index = index;
      range.conditions.push_back(condition);
      range.bounds.push_back(*bound);
    }
  }
  return range;
}

/// The first `block` of the index that has a point in `range`, and the end of those that do.
std::pair<Int, Int> buildBlocks(Builder &builder, const LoadedRange &range, int64_t block) {
  Int extent = builder(extentOf(range.index));
  Int lower = builder.i32(0);
  Int upper = extent;
  for (const Bound &bound : range.bounds) {
    int64_t step = bound.plusOne ? 1 : 0;
    Int limit = (builder(bound.limit).min(extent - step) + step).max(0);
    if (bound.upper)
      upper = upper.min(limit);
    else
      lower = lower.max(limit);
  }
  return {lower.floorDiv(block), (lower < upper).select((upper - 1).floorDiv(block) + 1, 0)};
}

} // namespace

alg::ReduceOp reduceInTwoPhases(alg::ReduceOp reduce) {
  Builder builder(reduce);
  Variation variation;
  SmallVector<Value> shape;
  SmallVector<Value> subscripts;
  for (auto [index, grain] : variation.of(reduce)) {
    shape.push_back(builder(extentOf(index)).ceilDiv(grain));
    subscripts.push_back(builder(index).floorDiv(grain));
  }

  SmallVector<Value> whole = wholeIndices(reduce);
  SmallVector<Value> over = llvm::filter_to_vector(
      reduce.getOver(), [&](Value index) { return !llvm::is_contained(whole, index); });
  SmallVector<Value> keys = reduce.getWithin();
  Value contiguous = variation.findContiguousIndex(reduce.getValue());
  llvm::stable_sort(whole, [&](Value lhs, Value rhs) { return rhs == contiguous && lhs != rhs; });
  // Only a tile's two axes have blocks, and one of them is always the contiguous index.
  size_t blockedLimit = variation.grain(reduce, contiguous) == 1 ? 1 : 2;
  LoadedRange range = findLoadedRange(reduce);
  Int count = builder.i32(1);
  Int place = builder.i32(0);
  auto addDigit = [&](Value index, int64_t block) {
    Int key = builder(index).floorDiv(block);
    place = key * count + place;
    count = builder(extentOf(index)).ceilDiv(block) * count;
    if (block > 1)
      keys.push_back(key);
  };
  int64_t rangeBlock = 1;
  for (Value index : llvm::reverse(whole)) {
    int64_t block = index == range.index ? kRangeBlock : kTileBlock;
    if (over.size() >= blockedLimit)
      block = 1;
    if (block > 1)
      over.push_back(index);
    if (index == range.index)
      rangeBlock = block;
    else
      addDigit(index, block);
  }
  // The range's index is the highest digit, so that its partial results lie together.
  Int stride = count;
  if (range.index)
    addDigit(range.index, rangeBlock);
  Value partial = alg::ReduceOp::create(builder, reduce.getCombiner(), reduce.getValue(), over,
                                        keys, reduce.getConditions());
  shape.push_back(count);
  subscripts.push_back(place);
  Value partials = createWorkspace(
      builder, reduce.getType().isInteger() ? alg::Format::I32 : alg::Format::F32, shape);
  alg::StoreOp::create(builder, partial, partials, subscripts, range.conditions);

  subscripts.back() = alg::IndexOp::create(builder, alg::declarationOf(partials).getName(), count);
  SmallVector<Value> written;
  if (range.index) {
    auto [first, end] = buildBlocks(builder, range, rangeBlock);
    Int step = builder(subscripts.back());
    written = {step >= first * stride, step < end * stride};
    alg::declarationOf(partials).setPartial(true);
  }
  auto total = alg::ReduceOp::create(builder, reduce.getCombiner(),
                                     alg::LoadOp::create(builder, partials, subscripts),
                                     subscripts.back(), ValueRange(), written);
  reduce.replaceAllUsesWith(total.getResult());
  reduce.erase();
  return total;
}

void reduceInPieces(alg::ReduceOp reduce) {
  constexpr int64_t kMostPieces = 256;
  Grains blocks = Variation().ofAll(reduce.getWithin());
  auto piecesOf = [](int64_t size) { return size / std::gcd(size, kTileBlock); };
  int64_t count = 1;
  for (int64_t size : llvm::make_second_range(blocks))
    count = std::min(count * piecesOf(size), kMostPieces + 1);
  if (count > kMostPieces)
    return;

  Builder builder(reduce);
  SmallVector<Value> keys;
  for (auto [index, size] : blocks)
    keys.push_back(builder(index).floorDiv(size / piecesOf(size)));
  Value piece = alg::ReduceOp::create(builder, reduce.getCombiner(), reduce.getValue(),
                                      reduce.getOver(), keys, reduce.getConditions());
  auto stored = storeInWorkspace(piece).getDefiningOp<alg::LoadOp>();
  ValueRange shape = alg::declarationOf(stored.getTensor()).getShape();

  Variation variation;
  Value total;
  for (int64_t number = 0; number < count; ++number) {
    SmallVector<Value> subscripts = stored.getSubscripts();
    Int exists = builder.i1(true);
    int64_t rest = number;
    for (auto [subscript, extent] : llvm::zip_equal(subscripts, shape)) {
      Value index = variation.of(subscript).front().first;
      if (int64_t size = blocks.lookup(index)) {
        subscript = builder(index).floorDiv(size) * piecesOf(size) + rest % piecesOf(size);
        exists = exists & (builder(subscript) < extent);
        rest /= piecesOf(size);
      }
    }
    // A load past the edge is clamped, and so repeats the block's last piece. That does not change
    // a maximum, but a sum must leave it out.
    Value next = alg::LoadOp::create(builder, stored.getTensor(), subscripts);
    if (total && reduce.getCombiner() == alg::Combiner::Sum)
      next = contribute(builder, alg::Combiner::Sum, next, Value(exists));
    total = total ? combine(builder, reduce.getCombiner(), total, next) : next;
  }
  reduce.replaceAllUsesWith(total);
  reduce.erase();
}

Value shareIndex(ArrayRef<alg::ReduceOp> reductions) {
  alg::ReduceOp first =
      *llvm::min_element(reductions, [](auto lhs, auto rhs) { return lhs->isBeforeInBlock(rhs); });
  auto isPlain = [&](alg::ReduceOp reduce) {
    auto runsAlong = [&](alg::StoreOp store) {
      return sliceOf(store->getOperands()).contains(reduce) &&
             indicesOf(store->getOperands()).contains(reduce.getOver().front());
    };
    return reduce.getOver().size() == 1 && reduce.getWithin().empty() &&
           reductionsBehind(reduce).empty() &&
           same(indicesOf(reduce.getResult()), indicesOf(first.getResult())) &&
           llvm::none_of(reduce->getBlock()->getOps<alg::StoreOp>(), runsAlong);
  };
  if (!llvm::all_of(reductions, isPlain))
    return {};

  Builder builder(first);
  Value extent = extentOf(first.getOver().front());
  for (alg::ReduceOp reduce : reductions) {
    hoistAbove(first, extentOf(reduce.getOver().front()));
    extent = builder(extent).max(extentOf(reduce.getOver().front()));
  }
  Value shared = alg::IndexOp::create(builder, nameOf(first.getOver().front()), extent);
  for (alg::ReduceOp reduce : reductions) {
    builder.moveTo(reduce);
    Value own = reduce.getOver().front();
    IRMapping renamed;
    renamed.map(own, shared);
    reduce->setOperands(substitute(builder, reduce->getOperands(), renamed));
    if (!isEqualConstantIntOrValue(extentOf(own), extent))
      reduce.getConditionsMutable().append(Value(builder(shared) < extentOf(own)));
  }
  return shared;
}

void storeBatches(alg::ReduceOp reduce) {
  for (alg::ContractOp contract : findInSlice<alg::ContractOp>(reduce.getValue())) {
    if (staysInTile(reduce, contract))
      continue;
    auto uses = llvm::to_vector(llvm::make_pointer_range(contract->getUses()));
    Value load = storeInWorkspace(contract);
    for (OpOperand *use : uses)
      use->set(load);
  }
}

} // namespace octile::lowering
