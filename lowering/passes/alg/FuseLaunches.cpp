// Joins streaming launches that differ in the extent of one index, as the slices of a tensor do.
//
// The joined launch runs over the longer range. Past its own range a store is left out, and its
// loads are clamped to elements that are in the cache.

#include "lowering/analysis/Typical.h"
#include "lowering/analysis/Variation.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_FUSELAUNCHES
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// With ranges further apart, the idle points would cost more than a launch.
constexpr int64_t kLargestRatio = 16;
constexpr int64_t kWidestVector = 16;

/// A point past its range may not read an output, since another CTA may be writing that element.
bool canFuse(alg::LaunchOp launch) {
  return launch.getOps<alg::ContractOp>().empty() &&
         llvm::none_of(launch.getOps<alg::StoreOp>(), [](alg::StoreOp store) {
           return store.getAtomic() ||
                  alg::declarationOf(store.getTensor()).getAccess() == alg::Access::Accumulate;
         });
}

/// Whether `later` needs `earlier` to have ended. The parts of an output do not overlap.
bool dependsOn(alg::LaunchOp later, alg::LaunchOp earlier) {
  auto stores = [](alg::LaunchOp launch, Value tensor) {
    return llvm::any_of(launch.getOps<alg::StoreOp>(),
                        [&](alg::StoreOp store) { return store.getTensor() == tensor; });
  };
  return llvm::any_of(later.getOps<alg::LoadOp>(),
                      [&](alg::LoadOp load) { return stores(earlier, load.getTensor()); }) ||
         llvm::any_of(later.getOps<alg::StoreOp>(), [&](alg::StoreOp store) {
           return alg::declarationOf(store.getTensor()).isWorkspace() &&
                  stores(earlier, store.getTensor());
         });
}

alg::IndexOp findTwin(alg::IndexOp index, alg::LaunchOp launch) {
  for (alg::IndexOp other : launch.getOps<alg::IndexOp>())
    if (other.getName() == index.getName() && other.getExtent() == index.getExtent())
      return other;
  return {};
}

/// The one index of `launch` that `other` lacks, if no reduction or block runs along it.
alg::IndexOp findOwnIndex(alg::LaunchOp launch, alg::LaunchOp other) {
  auto own = llvm::filter_to_vector(launch.getOps<alg::IndexOp>(),
                                    [&](alg::IndexOp index) { return !findTwin(index, other); });
  if (own.size() != 1 || !launch.getOps<alg::ReduceOp>().empty() ||
      !launch.getOps<alg::FoldOp>().empty())
    return {};
  Variation variation;
  bool isPlain = llvm::all_of(launch.getOps<alg::StoreOp>(), [&](alg::StoreOp store) {
    return variation.ofAll(store.getSubscripts()).lookup(own.front()) == 1 &&
           store.getTensor().getType().getFormat() != alg::Format::E5M6;
  });
  return isPlain && !own.front().getName().ends_with(".block") ? own.front() : alg::IndexOp();
}

/// Keeps the stores of `index`'s launch below its present extent, and gives it `extent`.
void lengthen(alg::IndexOp index, Value extent) {
  if (index.getExtent() == extent)
    return;
  Builder builder(index);
  builder.setInsertionPointAfter(index);
  // In whole vectors, so that a thread tests once for each.
  int64_t vector = std::gcd(knownMultiple(index.getExtent()), kWidestVector);
  Value isInside = builder(index).floorDiv(vector) < builder(index.getExtent()).floorDiv(vector);
  for (alg::StoreOp store : index->getBlock()->getOps<alg::StoreOp>())
    store.getConditionsMutable().append(isInside);
  index.getExtentMutable().set(extent);
}

bool fuse(alg::LaunchOp first, alg::LaunchOp second) {
  alg::IndexOp kept = findOwnIndex(first, second);
  alg::IndexOp other = findOwnIndex(second, first);
  if (!kept || !other || !canFuse(first) || !canFuse(second))
    return false;
  auto [shorter, longer] =
      std::minmax({typicalValue(kept.getExtent()), typicalValue(other.getExtent())});
  if (shorter * kLargestRatio < longer)
    return false;

  for (alg::IndexOp index : llvm::to_vector(second.getOps<alg::IndexOp>()))
    if (index != other)
      index.replaceAllUsesWith(findTwin(index, first).getResult());
  Builder host(*first->getBlock()->getOps<alg::LaunchOp>().begin());
  Value extent = host(kept.getExtent()).max(other.getExtent());
  for (alg::IndexOp index : {kept, other})
    if (getConstantIntValue(extent) &&
        getConstantIntValue(extent) == getConstantIntValue(index.getExtent()))
      extent = index.getExtent();
  lengthen(kept, extent);
  lengthen(other, extent);
  other.replaceAllUsesWith(kept.getResult());
  first.getBody()->getOperations().splice(first.getBody()->end(),
                                          second.getBody()->getOperations());
  second.erase();
  eraseDeadOps(first);
  return true;
}

struct FuseLaunches : impl::FuseLaunchesBase<FuseLaunches> {
  void runOnOperation() override {
    SmallVector<alg::LaunchOp> earlier;
    for (alg::LaunchOp launch : collect<alg::LaunchOp>(getOperation())) {
      auto free = llvm::make_range(earlier.rbegin(),
                                   llvm::find_if(llvm::reverse(earlier), [&](alg::LaunchOp other) {
                                     return dependsOn(launch, other);
                                   }));
      if (llvm::none_of(free, [&](alg::LaunchOp other) { return fuse(other, launch); }))
        earlier.push_back(launch);
    }
  }
};

} // namespace
} // namespace octile::lowering
