// Gives the store into a workspace the conditions that all its readers are under.
//
// An experts' matmul that feeds a later launch is then computed on each expert's own rows. Since a
// row has one owner, the workspace also loses its axis for the experts.

#include "lowering/analysis/Bounds.h"
#include "lowering/analysis/Demand.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_NARROWWORKSPACES
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// Whether `index` tells results apart: what is computed from `tensor` is reduced along it, or
/// written to an output at it. It is then more than an owner.
bool isKeptApart(Value tensor, Value index) {
  Variation variation;
  SetVector<Value> reached;
  reached.insert(tensor);
  for (size_t next = 0; next < reached.size(); ++next) {
    for (Operation *user : reached[next].getUsers()) {
      reached.insert_range(user->getResults());
      auto store = dyn_cast<alg::StoreOp>(user);
      if (store && alg::declarationOf(store.getTensor()).getPartial())
        reached.insert(store.getTensor());
      else if (store && store.getTensor() == reached[next])
        continue;
      if (store ? variation.ofAll(store.getSubscripts()).contains(index) &&
                      store.getTensor() != tensor
                : isa<alg::ReduceOp, alg::FoldOp>(user) &&
                      llvm::is_contained(user->getOperands(), index))
        return true;
    }
  }
  return false;
}

class Narrowing {
public:
  explicit Narrowing(alg::StoreOp store)
      : store(store), tensor(alg::declarationOf(store.getTensor())), loads(loadsOf(tensor)) {}

  void run() {
    Demand demand(*store->getBlock());
    SmallVector<Value> conditions;
    for (Guard guard : demand.of(loads.front())) {
      auto isUnder = [&](alg::LoadOp load) { return llvm::is_contained(demand.of(load), guard); };
      if (llvm::all_of(loads, isUnder) && canTest(guard.condition))
        conditions.push_back(buildAhead(guard));
    }
    if (conditions.empty())
      return;
    store.getConditionsMutable().append(conditions);
    tensor.setPartial(true);
    tensor.setCopy(false);
    for (size_t axis = tensor.getRank(); axis-- > 0;)
      if (isOwner(store.getSubscripts()[axis]))
        dropAxis(axis);
  }

private:
  /// Whether each load reads the element that the store writes at the same value of `index`.
  bool isInStep(Value index) {
    bool isSubscript = false;
    for (auto [axis, subscript] : llvm::enumerate(store.getSubscripts())) {
      if (variation.grain(subscript, index) == 0)
        continue;
      isSubscript = true;
      if (llvm::any_of(loads,
                       [&](alg::LoadOp load) { return load.getSubscripts()[axis] != subscript; }))
        return false;
    }
    return isSubscript;
  }

  /// The store's own index for one that the readers have in its place, as a fold has. Null if none.
  Value findStandIn(Value index) {
    for (auto [axis, subscript] : llvm::enumerate(store.getSubscripts())) {
      auto hasIndex = [&](alg::LoadOp load) { return load.getSubscripts()[axis] == index; };
      if (subscript.getDefiningOp<alg::IndexOp>() && extentOf(subscript) == extentOf(index) &&
          llvm::all_of(loads, hasIndex))
        return subscript;
    }
    return {};
  }

  /// Whether a condition of the readers means the same for the store, and is known by then.
  bool canTest(Value condition) {
    auto isLater = [&](Operation *user) {
      return isa<alg::StoreOp>(user) && !user->isBeforeInBlock(store);
    };
    auto isKnown = [&](Operation *op) {
      auto load = dyn_cast<alg::LoadOp>(op);
      return !isReduction(op) && !isa<alg::FoldOp>(op) && !op->getResult(0).getType().isF32() &&
             (!load || llvm::none_of(load.getTensor().getUsers(), isLater));
    };
    return llvm::all_of(sliceOf(condition), isKnown) &&
           llvm::all_of(indicesOf(condition),
                        [&](Value index) { return isInStep(index) || findStandIn(index); });
  }

  /// A condition of the readers, in the store's indices.
  Value translate(Value condition) {
    for (Value index : indicesOf(condition))
      if (!isInStep(index))
        translations.map(index, findStandIn(index));
    Builder builder(store.getLoc(), store->getBlock(), store->getBlock()->end());
    for (Operation *op : sliceOf(condition))
      if (!translations.contains(op->getResult(0)) &&
          llvm::any_of(op->getOperands(), [&](Value use) { return translations.contains(use); }))
        builder.clone(*op, translations);
    return translations.lookupOrDefault(condition);
  }

  Value buildAhead(Guard guard) {
    guard.condition = translate(guard.condition);
    hoistAbove(store, guard.condition);
    Builder builder(store);
    return guard.holds ? guard.condition : builder(guard.condition) ^ builder.i1(true);
  }

  /// Whether `subscript` is an index that owns a range of another one.
  bool isOwner(Value subscript) {
    auto hasRange = [&](Value row) {
      std::array<bool, 2> ends = {};
      for (Value condition : store.getConditions())
        if (std::optional<Bound> bound = matchBound(condition, row, subscript, variation))
          ends[bound->upper] |=
              llvm::any_of(findInSlice<alg::LoadOp>(bound->limit),
                           [&](alg::LoadOp end) { return variation.grain(end, subscript) != 0; });
      return row.getDefiningOp<alg::IndexOp>() && ends[0] && ends[1];
    };
    return subscript.getDefiningOp<alg::IndexOp>() &&
           llvm::any_of(store.getSubscripts(), hasRange) && !isKeptApart(tensor, subscript);
  }

  void dropAxis(unsigned axis) {
    tensor.getShapeMutable().erase(axis);
    unsigned rank = tensor.getShape().size();
    tensor.getResult().setType(alg::TensorType::get(tensor.getContext(), tensor.getFormat(), rank));
    tensor.setMajor(rank - 1);
    store.getSubscriptsMutable().erase(axis);
    for (alg::LoadOp load : loads)
      load.getSubscriptsMutable().erase(axis);
  }

  alg::StoreOp store;
  alg::TensorOp tensor;
  SmallVector<alg::LoadOp> loads;
  Variation variation;
  IRMapping translations;
};

/// A `where` on a reduction alone leaves out points, but no tiles. And a gather may pick any point.
void warnOfUnwantedProducts(alg::StoreOp store) {
  alg::TensorOp tensor = alg::declarationOf(store.getTensor());
  if (!tensor.isWorkspace() || !store.getConditions().empty())
    return;
  bool isGatheredFrom = llvm::any_of(loadsOf(tensor), [](alg::LoadOp load) {
    return !findInSlice<alg::LoadOp>(load.getSubscripts()).empty();
  });
  for (alg::ContractOp contract : findInSlice<alg::ContractOp>(store.getValue()))
    if (isPartlyWanted(contract))
      emitWarning(contract.getLoc(), "a later launch ")
              .append(isGatheredFrom ? "gathers from this matmul's result"
                                     : "reduces this matmul's result along its rows",
                      ", so it is computed for the points that the 'where' leaves out too")
              .attachNote()
          << "store it as an output, and "
          << (isGatheredFrom ? "gather from that" : "compute the rest")
          << " in a kernel of its own";
}

struct NarrowWorkspaces : impl::NarrowWorkspacesBase<NarrowWorkspaces> {
  void runOnOperation() override {
    // The conditions pass from the last workspace of a chain back to the first.
    SmallVector<alg::StoreOp> stores = collect<alg::StoreOp>(getOperation());
    for (alg::StoreOp store : llvm::reverse(stores))
      if (alg::TensorOp tensor = alg::declarationOf(store.getTensor());
          tensor.isWorkspace() && storesOf(tensor).size() == 1 && !loadsOf(tensor).empty())
        Narrowing(store).run();
    llvm::for_each(stores, warnOfUnwantedProducts);
  }
};

} // namespace
} // namespace octile::lowering
