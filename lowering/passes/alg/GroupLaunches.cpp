// Divides a kernel into launches, each of which one CTA can do for its tile alone.
//
// The stores that range over the same indices, and wait for the same number of earlier launches,
// share a launch. Each launch gets its own copy of what lies behind its stores.

#include "lowering/analysis/Interval.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_GROUPLAUNCHES
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// Stores that one grid computes.
struct Group {
  int64_t depth = 0;
  Indices indices;
  bool isMatmul = false;
  SmallVector<Operation *> reductions = {};
  SmallVector<alg::StoreOp> stores;

  /// Whether one grid can do both, if they are due together.
  bool fits(const Group &other) const {
    for (Operation *reduction : reductions)
      if (llvm::any_of(other.reductions, [&](Operation *it) {
            return cross(reduction, it) || !shareTiles(reduction, it);
          }))
        return false;
    if (!same(indices, other.indices) || isMatmul != other.isMatmul)
      return false;
    return shareTwoAxes(
        llvm::to_vector(llvm::concat<Operation *const>(reductions, other.reductions)));
  }
};

/// Finds how many launches must have run before a store can. It takes the stores in order.
class Depths {
public:
  int64_t of(alg::StoreOp store) {
    int64_t depth = 0;
    for (alg::LoadOp load : findInSlice<alg::LoadOp>(store->getOperands()))
      depth = std::max(depth, load.getOld() ? 0 : ready.lookup(load.getTensor()));
    Value tensor = store.getTensor();
    if (alg::declarationOf(tensor).isWorkspace())
      depth = std::max(depth, (store.getAtomic() ? written : ready).lookup(tensor));
    ready[tensor] = std::max(ready[tensor], depth + 1);
    if (!store.getAtomic())
      written[tensor] = ready[tensor];
    return depth;
  }

private:
  /// The launches after which a tensor has had all its stores so far, and those but for atomic
  /// ones.
  DenseMap<Value, int64_t> ready, written;
};

/// Moves the stores that nothing waits for into a later launch that computes their matmuls anyway.
void postpone(SmallVector<Group> &groups) {
  auto isLast = [](alg::StoreOp store) {
    alg::TensorOp tensor = alg::declarationOf(store.getTensor());
    return loadsOf(tensor).empty() && storesOf(tensor).size() == 1;
  };
  for (Group &early : groups) {
    auto *late = llvm::find_if(groups, [&](const Group &other) {
      auto isShared = [&](Operation *reduction) {
        return !isa<alg::ContractOp>(reduction) || llvm::is_contained(other.reductions, reduction);
      };
      return early.isMatmul && other.depth > early.depth && other.fits(early) &&
             llvm::all_of(early.reductions, isShared);
    });
    if (late == groups.end() || !llvm::all_of(early.stores, isLast))
      continue;
    late->reductions.append(early.reductions);
    late->stores.append(std::exchange(early.stores, {}));
  }
  llvm::erase_if(groups, [](const Group &group) { return group.stores.empty(); });
}

SmallVector<Group> groupStores(alg::KernelOp kernel) {
  SmallVector<Group> groups;
  Depths depths;
  for (alg::StoreOp store : kernel.getOps<alg::StoreOp>()) {
    Group own = {
        .depth = depths.of(store), .indices = indicesOf(store->getOperands()), .stores = {}};
    own.reductions = reductionsBehind(store);
    for (Operation *reduction : own.reductions) {
      own.indices.set_union(tileIndicesOf(reduction));
      own.isMatmul |= isa<alg::ContractOp>(reduction);
    }
    auto *group = llvm::find_if(
        groups, [&](const Group &other) { return other.depth == own.depth && other.fits(own); });
    if (group == groups.end())
      group = &groups.emplace_back(own);
    else
      group->reductions.append(own.reductions);
    group->stores.push_back(store);
  }
  llvm::stable_sort(groups,
                    [](const Group &lhs, const Group &rhs) { return lhs.depth < rhs.depth; });
  postpone(groups);
  return groups;
}

void createLaunch(alg::KernelOp kernel, const Group &group) {
  Builder builder(group.stores.front()->getLoc(), kernel.getBody(), kernel.getBody()->end());
  // Declarations, and integers that depend on sizes alone, stay where the host sees them.
  auto keepOnHost = [&](Operation *op) -> Value {
    Value result = op->getResult(0);
    return isa<alg::TensorOp>(op) || isOfSizes(result) ? result : Value();
  };
  builder.fill(alg::LaunchOp::create(builder).getRegion(), {}, [&](ValueRange) {
    IRMapping copies;
    for (alg::StoreOp store : group.stores) {
      for (Value operand : store->getOperands())
        instantiate(builder, operand, kernel.getRegion(), copies, keepOnHost);
      builder.clone(*store, copies);
    }
  });
}

struct GroupLaunches : impl::GroupLaunchesBase<GroupLaunches> {
  void runOnOperation() override {
    alg::KernelOp kernel = getOperation();
    for (const Group &group : groupStores(kernel))
      createLaunch(kernel, group);
    for (alg::StoreOp store : llvm::to_vector(kernel.getOps<alg::StoreOp>()))
      store.erase();
    eraseDeadOps(kernel);
  }
};

} // namespace
} // namespace octile::lowering
