// Brings a matmul whose rows each pick their own matrix onto the tensor cores.
//
// The kernel sorts the rows by their choice. Each matrix then has a range of the sorted rows, which
// it gathers, and whose results it scatters to where the spec has them.

#include "lowering/analysis/Products.h"
#include "lowering/analysis/Typical.h"
#include "lowering/analysis/Work.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Sorting.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Expressions.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <cmath>

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_SORTMATMULS
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// The weights that a GPU reads in the time of a sort's launches.
constexpr double kSortWeights = 3e7;
/// And those that it reads while the sort compares one key with one group.
constexpr double kComparisonWeights = 2;

/// A sum in which `key` picks one of `count` matrices for each row.
struct Routed {
  alg::ReduceOp sum;
  Value key;
  Value count;
  /// The typical elements of one matrix.
  double weights = 0;
};

std::optional<Routed> matchRouted(alg::ReduceOp sum, const Product &product, unsigned side) {
  Variation variation;
  Value rows = product.operands[1 - side];
  Value matrix = product.operands[side];
  auto load = matrix.getDefiningOp<alg::LoadOp>();
  if (!load || !hasOwnIndex(matrix, rows, sum.getOver(), variation) ||
      hasOwnIndex(rows, matrix, product.index, variation))
    return std::nullopt;
  ValueRange shape = alg::declarationOf(load.getTensor()).getShape();
  for (auto [axis, key, count] : llvm::enumerate(load.getSubscripts(), shape)) {
    SmallVector<Value> others = load.getSubscripts();
    others.erase(others.begin() + axis);
    Grains within = variation.ofAll(others);
    Indices picking = indicesOf(key);
    auto isInside = [&](Value index) { return within.contains(index); };
    auto isRow = [&](Value index) { return variation.grain(rows, index) != 0; };
    auto isColumn = [&](const std::pair<Value, int64_t> &entry) {
      return entry.second == 1 && !isRow(entry.first) &&
             !llvm::is_contained(sum.getOver(), entry.first);
    };
    if (isRowKey(key) && !load.isPadded(axis) && llvm::none_of(picking, isInside) &&
        !picking.contains(product.index) && llvm::any_of(picking, isRow) &&
        llvm::any_of(within, isColumn))
      return Routed{sum, key, count, typicalPoints(within)};
  }
  return std::nullopt;
}

/// Unsorted, each row reads its matrix for itself. That is no loss while few pick the same one.
bool repaysSort(const Routed &routed) {
  double rows = typicalPoints(Variation().of(routed.key));
  auto matrices =
      static_cast<double>(std::max<int64_t>(1, typicalValue(routed.count, kTypicalGroups)));
  double picked = -matrices * std::expm1(-rows / matrices);
  return (rows - picked) * routed.weights > kSortWeights + kComparisonWeights * rows * matrices;
}

/// Leaves the indices of the key to a sum of their own, as the choices of a token are.
void separateRows(Routed &routed) {
  alg::ReduceOp sum = routed.sum;
  Indices rows = indicesOf(routed.key);
  SmallVector<Value> inner;
  SmallVector<Value> outer;
  for (Value index : sum.getOver())
    (rows.contains(index) ? outer : inner).push_back(index);
  if (outer.empty())
    return;
  Builder builder(sum);
  routed.sum = alg::ReduceOp::create(builder, alg::Combiner::Sum, sum.getValue(), inner,
                                     ValueRange(), ValueRange());
  sum.getValueMutable().set(routed.sum);
  sum.getOverMutable().assign(outer);
}

/// Those of `guards` that test nothing but the key.
Guards testsOf(Value key, Guards guards) {
  SetVector<Operation *> known = sliceOf(key);
  llvm::erase_if(guards, [&](Guard guard) {
    auto isKey = [&](Operation *op) { return op == key.getDefiningOp(); };
    return indicesOf(guard.condition).empty() ||
           llvm::any_of(sliceOf(guard.condition, isKey), [&](Operation *op) {
             return !isKey(op) && isa<alg::LoadOp, alg::IndexOp>(op);
           });
  });
  return guards;
}

/// Whether `store` would no longer be able to write over an input, once it ran along sorted rows.
bool losesInPlace(alg::StoreOp store, const Indices &rows) {
  return llvm::any_of(findInSlice<alg::LoadOp>(store.getValue()), [&](alg::LoadOp load) {
    alg::TensorOp input = alg::declarationOf(load.getTensor());
    auto alsoReads = [&](alg::StoreOp other) {
      return other != store && sliceOf(other->getOperands()).contains(input);
    };
    // An order is known to reach each row once, but its digits are not.
    return input.getAccess() == alg::Access::Input &&
           alg::bitWidth(input.getFormat()) ==
               alg::bitWidth(store.getTensor().getType().getFormat()) &&
           llvm::equal(load.getSubscripts(), store.getSubscripts()) &&
           (rows.size() > 1 || !llvm::is_contained(store.getSubscripts(), rows.front()) ||
            llvm::any_of(store->getBlock()->getOps<alg::StoreOp>(), alsoReads));
  });
}

/// Whether `store` can run along the sorted rows itself.
bool canScatter(alg::StoreOp store, const Routed &routed) {
  Indices rows = indicesOf(routed.key);
  Grains placed = Variation().ofAll(store.getSubscripts());
  auto mixesRows = [&](alg::ReduceOp reduce) {
    return llvm::any_of(reduce.getOver(), [&](Value index) { return rows.contains(index); }) &&
           sliceOf(reduce.getResult()).contains(routed.sum);
  };
  // It must have no other owner or axis, and no matmul that would then have two owners.
  return llvm::all_of(rows, [&](Value index) { return placed.lookup(index) == 1; }) &&
         covers(indicesOf(routed.sum->getResults()),
                indicesOf(store.getSubscripts()).getArrayRef()) &&
         llvm::all_of(indicesOf(store.getConditions()),
                      [&](Value index) { return placed.contains(index); }) &&
         !sliceOf(store->getOperands().drop_front()).contains(routed.sum) &&
         llvm::none_of(findInSlice<alg::ReduceOp>(store->getOperands()), mixesRows) &&
         !losesInPlace(store, rows);
}

/// Makes all users read the sum from a workspace, or its rounding if that is all they want. Returns
/// the store, which leaves out the rows that no user needs.
alg::StoreOp storeResult(const Routed &routed) {
  Value value = routed.sum->getResult(0);
  alg::Format format = alg::Format::F32;
  for (Value next = value; next.hasOneUse();) {
    Operation *user = *next.user_begin();
    if (!isa<arith::AddFOp, arith::MulFOp, alg::RoundOp>(user) ||
        !same(indicesOf(user->getResults()), indicesOf(value)) ||
        findInSlice<alg::ReduceOp>(user->getResults()) != findInSlice<alg::ReduceOp>(value))
      break;
    next = user->getResult(0);
    if (auto round = dyn_cast<alg::RoundOp>(user);
        round && alg::bitWidth(round.getFormat()) == 16) {
      value = round;
      format = round.getFormat();
      break;
    }
  }
  Guards guards = testsOf(routed.key, Demand(*value.getParentBlock()).of(value));
  auto uses = llvm::to_vector(llvm::make_pointer_range(value.getUses()));
  auto load = storeInWorkspace(value, format).getDefiningOp<alg::LoadOp>();
  for (OpOperand *use : uses)
    use->set(load);
  alg::TensorOp tensor = alg::declarationOf(load.getTensor());
  tensor.setCopy(false);
  tensor.setPartial(true);
  alg::StoreOp store = storesOf(tensor).front();
  if (auto round = value.getDefiningOp<alg::RoundOp>())
    store.getValueMutable().set(round.getValue());
  Builder builder(store);
  for (auto [condition, holds] : guards) {
    hoistAbove(store, condition);
    store.getConditionsMutable().append(holds ? condition
                                              : Value(builder(condition) ^ builder.i1(true)));
  }
  return store;
}

class Sorter {
public:
  explicit Sorter(bool alwaysSorts) : alwaysSorts(alwaysSorts) {}

  /// Sorting copies the sums behind a store and may add stores, so each is looked for afresh.
  void run(alg::KernelOp kernel) {
    for (bool changed = true; changed;)
      changed = llvm::any_of(collect<alg::StoreOp>(kernel),
                             [&](alg::StoreOp store) { return sortBehind(store); });
  }

private:
  struct Sort {
    Value key;
    Value count;
    Guards guards;
    SortedRows rows;
  };

  std::optional<Routed> match(alg::ReduceOp sum) const {
    Variation variation;
    std::optional<Product> product = matchProduct(sum, variation);
    for (unsigned side = 0; product && side < 2; ++side) {
      std::optional<Routed> routed = matchRouted(sum, *product, side);
      if (routed && (alwaysSorts || repaysSort(*routed)))
        return routed;
    }
    return std::nullopt;
  }

  /// Sorts for the routed sum nearest to `store`, and for those behind it, if all have one key.
  /// Otherwise the first is stored. Copies of it under each later sort would multiply.
  bool sortBehind(alg::StoreOp store) {
    SmallVector<Routed> sums;
    for (alg::ReduceOp sum : findInSlice<alg::ReduceOp>(store->getOperands()))
      if (std::optional<Routed> routed = match(sum))
        sums.push_back(*routed);
    if (sums.empty())
      return false;
    bool hasOneKey = llvm::all_equal(llvm::map_range(sums, std::mem_fn(&Routed::key)));
    Routed &routed = hasOneKey ? sums.back() : sums.front();
    separateRows(routed);
    scatter(hasOneKey && canScatter(store, routed) ? store : storeResult(routed), routed);
    return true;
  }

  SortedRows &sortFor(const Routed &routed, const Guards &guards) {
    for (Sort &sort : sorts)
      if (sort.key == routed.key && isEqualConstantIntOrValue(sort.count, routed.count) &&
          std::ranges::is_permutation(sort.guards, guards))
        return sort.rows;
    sorts.push_back(
        {routed.key, routed.count, guards, SortedRows(routed.key, routed.count, guards)});
    return sorts.back().rows;
  }

  void scatter(alg::StoreOp store, const Routed &routed) {
    Guards guards = testsOf(routed.key, with({}, store.getConditions()));
    SortedRows &sorted = sortFor(routed, guards);
    SmallVector<Value> conditions = store.getConditions();
    llvm::erase_if(conditions,
                   [&](Value condition) { return llvm::is_contained(guards, Guard{condition}); });
    store.getConditionsMutable().assign(conditions);
    sorted.permuteOperands(store);
    store.getConditionsMutable().append(sorted.range());
    alg::declarationOf(store.getTensor()).setCopy(false);
  }

  bool alwaysSorts;
  std::vector<Sort> sorts;
};

struct SortMatmuls : impl::SortMatmulsBase<SortMatmuls> {
  using Base::Base;

  void runOnOperation() override {
    Sorter(batchInvariant).run(getOperation());
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
