// An input's element may be overwritten once it has been read for the last time: by an earlier
// launch, or by the same thread that then writes it.

#include "lowering/analysis/InPlace.h"

#include "lowering/analysis/Reductions.h"
#include "lowering/support/Expressions.h"
#include "lowering/support/Orders.h"

using namespace mlir;

namespace octile::lowering {
namespace {

bool uses(Operation *user, Operation *op) { return sliceOf(user->getOperands()).contains(op); }

/// Whether only one point of the launch reads or writes an element, as `store` names it.
bool hasOnePoint(alg::StoreOp store, alg::LoadOp load) {
  Variation variation;
  ValueRange subscripts = store.getSubscripts();
  auto isTold = [&](Value index) {
    return llvm::any_of(subscripts, [&](Value subscript) {
      if (auto row = subscript.getDefiningOp<alg::LoadOp>();
          row && isOrder(alg::declarationOf(row.getTensor())))
        return row.getSubscripts().front() == index;
      return variation.of(subscript).size() == 1 && variation.slope(subscript, index).value_or(0);
    });
  };
  Indices untold;
  for (Value index : store->getBlock()->getOps<alg::IndexOp>())
    if (!isTold(index) && !isFolded(index) &&
        !llvm::any_of(index.getUsers(), llvm::IsaPred<alg::ContractOp>))
      untold.insert(index);
  if (untold.empty())
    return true;
  // The remaining indices must be the owners of ranges, such as experts. The store's conditions
  // then leave one value of each to an element.
  if (!covers(indicesOf(store.getConditions()), untold.getArrayRef()))
    return false;
  return llvm::none_of(indicesOf(subscripts),
                       [&](Value index) { return untold.contains(index); }) &&
         llvm::all_of(store->getBlock()->getOps<alg::StoreOp>(), [&](alg::StoreOp other) {
           return !uses(other, load) || llvm::equal(other.getConditions(), store.getConditions());
         });
}

/// Whether the thread that runs `store` has read the element of `load` by then, and no other
/// thread needs it.
bool readsFirst(alg::LoadOp load, alg::StoreOp store) {
  if (store.getAtomic() || !llvm::equal(load.getSubscripts(), store.getSubscripts()) ||
      !hasOnePoint(store, load))
    return false;
  Block *launch = store->getBlock();
  // Points past an edge read the last row again, and a maximum includes them, so other threads read
  // that row too.
  auto rereads = [&](alg::ReduceOp reduce) {
    Value contiguous = Variation().findContiguousIndex(load.getResult());
    return reduce.getCombiner() == alg::Combiner::Max && uses(reduce, load) &&
           !uses(store, reduce) &&
           llvm::any_of(reduce.getOver(), [&](Value index) { return index != contiguous; });
  };
  if (llvm::any_of(launch->getOps<alg::ReduceOp>(), rereads))
    return false;
  // Without a matmul or a loop, a map issues all its loads before its first store. With one, a load
  // may be issued just before the store that needs it.
  return llvm::none_of(*launch, llvm::IsaPred<alg::ContractOp, alg::FoldOp>) ||
         llvm::any_of(launch->getOps<alg::StoreOp>(), [&](alg::StoreOp other) {
           return !store->isBeforeInBlock(other) && uses(other, load);
         });
}

} // namespace

bool precedeStores(ArrayRef<alg::LoadOp> loads, alg::TensorOp output) {
  auto stores = llvm::filter_to_vector(output->getUsers(), llvm::IsaPred<alg::StoreOp>);
  return llvm::all_of(loads, [&](alg::LoadOp load) {
    bool meetsStores = false;
    bool isReadFirst = false;
    for (Operation *store : stores) {
      if (store->getParentOp()->isBeforeInBlock(load->getParentOp()))
        return false;
      if (store->getBlock() != load->getBlock())
        continue;
      // The parts of an output do not overlap, so no other store writes that element.
      meetsStores = true;
      isReadFirst |= readsFirst(load, cast<alg::StoreOp>(store));
    }
    return !meetsStores || isReadFirst;
  });
}

} // namespace octile::lowering
