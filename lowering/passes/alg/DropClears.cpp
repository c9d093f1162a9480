// Spares a workspace the zeros that stand for the elements which its `where` leaves out.
//
// A reader tests the conditions itself instead. To do that it needs the owner of its row, such as
// an expert, so the writer notes that in a table. The table is not cleared either: a row that has
// an owner finds it there, and one that has none fails the test with whatever it finds. Cuts that
// the kernel has counted itself need no table.

#include "lowering/analysis/Interval.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Clears.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Expressions.h"

#include "mlir/IR/Matchers.h"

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

/// Whether `value` never falls as `index` grows, since it counts the keys below that.
bool ascends(Value value, Value index) {
  auto isFree = [&](Value other) { return !indicesOf(other).contains(index); };
  return llvm::TypeSwitch<Operation *, bool>(value.getDefiningOp())
      .Case([&](arith::SelectOp count) {
        std::optional<Order> order = matchOrder({count.getCondition()});
        return order && order->large == index && isFree(order->small) &&
               matchPattern(count.getTrueValue(), m_One()) &&
               matchPattern(count.getFalseValue(), m_Zero());
      })
      .Case<alg::ReduceOp, alg::FoldOp>([&](auto total) {
        return llvm::all_of(total->getOperands().drop_front(), isFree) &&
               ascends(total.getValue(), index);
      })
      .Case([&](alg::LoadOp load) {
        alg::TensorOp tensor = alg::declarationOf(load.getTensor());
        SmallVector<alg::StoreOp> stores = storesOf(tensor);
        std::optional<unsigned> axis = Variation().findSubscript(load.getSubscripts(), index);
        if (!axis || stores.size() != 1 || !stores.front().getConditions().empty() ||
            tensor.getAccess() == alg::Access::Accumulate)
          return false;
        Value own = stores.front().getSubscripts()[*axis];
        return own.getDefiningOp<alg::IndexOp>() && extentOf(own) == tensor.getShape()[*axis] &&
               Variation().findSubscript(stores.front().getSubscripts(), own) == axis &&
               ascends(stores.front().getValue(), own);
      })
      .Default([](Operation *) { return false; });
}

/// Whether the two conditions are `cuts[owner] <= row` and `row < cuts[owner + 1]`, for cuts that
/// ascend. The ranges then follow one another, and leave no gap.
bool areCuts(ValueRange conditions, Value owner) {
  std::optional<Order> begun = matchOrder({conditions.front()});
  std::optional<Order> open = matchOrder({conditions.back()});
  if (conditions.size() != 2 || !begun || !open || begun->isStrict || !open->isStrict ||
      begun->large != open->small || indicesOf(open->small).contains(owner))
    return false;
  auto begin = begun->small.getDefiningOp<alg::LoadOp>();
  auto end = open->large.getDefiningOp<alg::LoadOp>();
  return begin && end && begin.getTensor() == end.getTensor() &&
         llvm::equal(begin.getSubscripts(), ArrayRef(owner)) &&
         peelConstant(end.getSubscripts().front()) == std::pair(owner, int64_t{1}) &&
         ascends(begin, owner);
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
    hasNoGaps = owners.size() == 1 && areCuts(store.getConditions(), owners.front());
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
    if (hasNoGaps)
      return;
    Builder host(*store->getParentOp()->getBlock()->getOps<alg::LaunchOp>().begin());
    Builder builder(store);
    for (Value owner : owners) {
      Value table = tables.emplace_back(
          createWorkspace(host, alg::Format::I32, llvm::map_to_vector(rows, extentOf)));
      keepNonEmpty(alg::declarationOf(table));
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
    for (auto [table, owner] : llvm::zip_first(tables, owners))
      there.map(owner,
                builder(alg::LoadOp::create(builder, table, position)).clampTo(extentOf(owner)));
    Int isOwned = builder.i1(true);
    for (auto [number, condition] : llvm::enumerate(store.getConditions())) {
      IRMapping copies = there;
      if (hasNoGaps)
        copies.map(owners.front(),
                   Value(number == 0 ? builder.i32(0) : builder(extentOf(owners.front())) - 1));
      isOwned = isOwned & instantiate(builder, condition, *store->getParentRegion(), copies);
    }
    zeroUnless(load, isOwned);
  }

private:
  alg::StoreOp store;
  /// The indices of the conditions: those that place an element, and the others.
  SmallVector<Value> rows, owners;
  SmallVector<Value> tables;
  /// Whether a row needs only to lie between the first range's start and the last one's end.
  bool hasNoGaps = false;
};

void testInReaders(ClearedWorkspace workspace) {
  auto [tensor, clear, store] = workspace;
  SmallVector<alg::LoadOp> loads = loadsOf(tensor);
  if (store.getConditions().empty() || llvm::any_of(loads, feedsMatmul))
    return;
  Ownership ownership(store);
  if (!ownership.isTestable())
    return;
  ownership.noteOwners();
  for (alg::LoadOp load : loads)
    ownership.test(load);
  tensor.setPartial(true);
  eraseStore(clear);
}

struct DropClears : impl::DropClearsBase<DropClears> {
  void runOnOperation() override { rewriteClears(getOperation(), testInReaders); }
};

} // namespace
} // namespace octile::lowering
