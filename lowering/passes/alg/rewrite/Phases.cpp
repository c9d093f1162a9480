#include "lowering/passes/alg/rewrite/Phases.h"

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
  Int count = builder.i32(1);
  Int place = builder.i32(0);
  for (Value index : llvm::reverse(whole)) {
    bool blocked = over.size() < blockedLimit;
    Int key = builder(index).floorDiv(blocked ? kTileBlock : 1);
    place = key * count + place;
    count = builder(extentOf(index)).ceilDiv(blocked ? kTileBlock : 1) * count;
    if (blocked) {
      over.push_back(index);
      keys.push_back(key);
    }
  }
  Value partial = alg::ReduceOp::create(builder, reduce.getCombiner(), reduce.getValue(), over,
                                        keys, reduce.getConditions());
  shape.push_back(count);
  subscripts.push_back(place);
  Value partials = createWorkspace(
      builder, reduce.getType().isInteger() ? alg::Format::I32 : alg::Format::F32, shape);
  alg::StoreOp::create(builder, partial, partials, subscripts, ValueRange());

  subscripts.back() = alg::IndexOp::create(builder, alg::declarationOf(partials).getName(), count);
  auto total = alg::ReduceOp::create(builder, reduce.getCombiner(),
                                     alg::LoadOp::create(builder, partials, subscripts),
                                     subscripts.back(), ValueRange(), ValueRange());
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
