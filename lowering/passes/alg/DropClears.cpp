// Spares a workspace the zeros that stand for the elements which its `where` leaves out.
//
// A reader tests the conditions itself instead. To do that it needs the owner of its row, such as
// an expert, so the writer notes that in a table. The table is not cleared either: a row that has
// an owner finds it there, and one that has none fails the test with whatever it finds.

#include "lowering/analysis/Reductions.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_DROPCLEARS
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// TMA and the tensor cores cannot test a condition.
bool feedsMatmul(alg::LoadOp load) {
  return llvm::any_of(load->getBlock()->getOps<alg::ContractOp>(), [&](alg::ContractOp contract) {
    return sliceOf({contract.getLhs(), contract.getRhs()}).contains(load);
  });
}

class Ownership {
public:
  explicit Ownership(alg::StoreOp store) : store(store) {
    Indices placed = indicesOf(store.getSubscripts());
    for (Value index : indicesOf(store.getConditions())) {
      if (!placed.contains(index))
        owners.push_back(index);
      else
        rows.push_back(index);
    }
  }

  /// Whether the store writes each element that meets its conditions, and a reader can test those.
  bool isTestable() {
    Variation variation;
    auto isWhole = [&](Value subscript) {
      return variation.of(subscript).size() == 1 && findInSlice<alg::LoadOp>(subscript).empty();
    };
    return !store.getAtomic() && llvm::all_of(store.getSubscripts(), isWhole) &&
           llvm::all_of(
               rows, [&](Value row) { return llvm::is_contained(store.getSubscripts(), row); }) &&
           llvm::none_of(sliceOf(store.getConditions()),
                         llvm::IsaPred<alg::ReduceOp, alg::ContractOp, alg::FoldOp>);
  }

  void noteOwners() {
    Builder host(*store->getParentOp()->getBlock()->getOps<alg::LaunchOp>().begin());
    Builder builder(store);
    for (Value owner : owners) {
      Value table = tables.emplace_back(
          createWorkspace(host, alg::Format::I32, llvm::map_to_vector(rows, extentOf)));
      alg::declarationOf(table).setPartial(true);
      alg::StoreOp::create(builder, owner, table, rows, store.getConditions());
    }
  }

  void test(alg::LoadOp load) {
    Builder builder(load);
    IRMapping there;
    SmallVector<Value> position;
    for (Value row : rows) {
      auto axis = llvm::find(store.getSubscripts(), row) - store.getSubscripts().begin();
      there.map(row,
                position.emplace_back(builder(load.getSubscripts()[axis]).clampTo(extentOf(row))));
    }
    for (auto [owner, table] : llvm::zip_equal(owners, tables))
      there.map(owner,
                builder(alg::LoadOp::create(builder, table, position)).clampTo(extentOf(owner)));
    Int isOwned = builder.i1(true);
    for (Value condition : store.getConditions())
      isOwned = isOwned & instantiate(builder, condition, *store->getParentRegion(), there);
    Value zero = arith::ConstantOp::create(builder, builder.getZeroAttr(load.getType()));
    load.replaceAllUsesWith(Value(isOwned.select(builder.clone(*load)->getResult(0), zero)));
    load.erase();
  }

private:
  alg::StoreOp store;
  /// The indices of the conditions: those that place an element, and the others.
  SmallVector<Value> rows, owners;
  SmallVector<Value> tables;
};

void dropClear(alg::TensorOp tensor) {
  SmallVector<alg::StoreOp> stores = storesOf(tensor);
  SmallVector<alg::LoadOp> loads = loadsOf(tensor);
  if (stores.size() != 2 || !isClear(stores.front()) || llvm::any_of(loads, feedsMatmul))
    return;
  Ownership ownership(stores.back());
  if (stores.back().getConditions().empty() || !ownership.isTestable())
    return;
  ownership.noteOwners();
  for (alg::LoadOp load : loads)
    ownership.test(load);
  tensor.setPartial(true);
  eraseStore(stores.front());
}

struct DropClears : impl::DropClearsBase<DropClears> {
  void runOnOperation() override {
    for (alg::TensorOp tensor : collect<alg::TensorOp>(getOperation()))
      if (tensor.isWorkspace())
        dropClear(tensor);
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
