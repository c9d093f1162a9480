#include "lowering/passes/alg/rewrite/Walks.h"

#include "lowering/analysis/Pressure.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/analysis/Typical.h"
#include "lowering/analysis/Work.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {

namespace {

/// A tile can hold several rows of up to this length at once, and needs no walk.
constexpr int64_t kNarrowRow = 4096;
/// Fewer rows would write more totals, and more would leave SMs without a tile.
constexpr int64_t kWalk = 16;
constexpr int64_t kLongestWalk = 64;
/// With fewer rows than this, many SMs would have nothing to walk.
constexpr int64_t kFewRows = 2048;
/// The most threads that can each have all of a thread's registers, and those left for values.
constexpr int64_t kThreads = 8 * gpu::kLanes;
constexpr double kValueRegisters = 208;
constexpr int64_t kVector = 8;

/// The stores that are computed from one matrix.
class Walk {
public:
  Walk(alg::KernelOp kernel, Value rows, Value columns)
      : kernel(kernel), rows(rows), columns(columns),
        width(getConstantIntValue(extentOf(columns)).value_or(0)) {}

  void run() {
    if (width <= kNarrowRow || width % kVector != 0 || !sortStores() || !comesFirst() ||
        !sharesBlocks() || !decideLength())
      return;
    // A total that does not fit keeps its own launch.
    while (!totals.empty() && !fitsRegisters())
      totals.pop_back();
    if (totals.empty())
      return;
    for (alg::ReduceOp total : totals)
      carry(total);
    // A row holds fewer values if it is first added to the totals.
    for (alg::StoreOp store : perRow)
      store->moveBefore(kernel.getBody(), kernel.getBody()->end());
  }

private:
  bool isAlong(Operation *op, Value index) {
    auto reduce = dyn_cast<alg::ReduceOp>(op);
    return reduce && llvm::equal(reduce.getOver(), ArrayRef(index)) &&
           reduce.getConditions().empty() && same(tileIndicesOf(op), both());
  }

  Indices both() const {
    std::array indices = {rows, columns};
    return {indices.begin(), indices.end()};
  }

  bool isFull(ValueRange values) {
    Grains grains = variation.ofAll(values);
    return grains.lookup(rows) == 1 && grains.lookup(columns) == 1;
  }

  /// Whether an access that covers the matrix runs along its rows in memory.
  template <typename Access>
  bool isRowMajor(Access access) {
    ValueRange subscripts = access.getSubscripts();
    return !isFull(subscripts) ||
           variation.slope(subscripts[alg::declarationOf(access.getTensor()).getMajor()],
                           columns) == 1;
  }

  /// Whether a store waits for no launch, and can be made a row at a time.
  bool isPlain(alg::StoreOp store) {
    auto isReady = [&](alg::LoadOp load) {
      return storesOf(alg::declarationOf(load.getTensor())).empty() && isRowMajor(load);
    };
    return store.getConditions().empty() && !store.getAtomic() && isRowMajor(store) &&
           llvm::all_of(findInSlice<alg::LoadOp>(store->getOperands()), isReady);
  }

  /// The one reduction down the columns that a store has, if all its others run along rows.
  alg::ReduceOp columnReductionOf(alg::StoreOp store) {
    auto down = llvm::filter_to_vector(reductionsBehind(store),
                                       [&](Operation *op) { return !isAlong(op, columns); });
    return down.size() == 1 && isAlong(down.front(), rows) ? cast<alg::ReduceOp>(down.front())
                                                           : alg::ReduceOp();
  }

  /// Returns whether the matrix has both kinds of store and no other, and they share a load.
  bool sortStores() {
    for (alg::StoreOp store : kernel.getOps<alg::StoreOp>()) {
      SmallVector<Operation *> reductions = reductionsBehind(store);
      Indices indices = indicesOf(store->getOperands());
      for (Operation *reduction : reductions)
        indices.set_union(tileIndicesOf(reduction));
      if (!covers(indices, both().getArrayRef()))
        continue;
      if (indices.size() != 2 || !isPlain(store))
        return false;
      int64_t grain = variation.ofAll(store->getOperands()).lookup(rows);
      alg::ReduceOp down = columnReductionOf(store);
      if (grain == 1 && loadsOf(alg::declarationOf(store.getTensor())).empty() &&
          llvm::all_of(reductions, [&](Operation *op) { return isAlong(op, columns); }))
        perRow.push_back(store);
      else if (down && grain != 1 && grain == variation.grain(down, rows) &&
               (grain == 0 || store.getValue() == down))
        totals.insert(down);
      else
        return false;
    }
    // Such a reduction would have the tile lie the other way round.
    totals.remove_if([&](alg::ReduceOp total) { return isPairwise(total, columns); });
    SetVector<Operation *> ofRows = rowProgram();
    auto isWhole = [](Operation *op) {
      auto reduce = dyn_cast<alg::ReduceOp>(op);
      return reduce && reduce.getWithin().empty();
    };
    return llvm::any_of(ofRows, isWhole) &&
           llvm::any_of(findInSlice<alg::LoadOp>(totalValues()), [&](alg::LoadOp load) {
             return isFull(load.getResult()) && ofRows.contains(load);
           });
  }

  SmallVector<Value> totalValues() const {
    return llvm::map_to_vector(totals, [](alg::ReduceOp total) -> Value { return total; });
  }

  /// The stores of each row, each after what it is computed from.
  SetVector<Operation *> rowProgram() const {
    SetVector<Operation *> program;
    for (alg::StoreOp store : perRow) {
      program.insert_range(sliceOf(store->getOperands()));
      program.insert(store);
    }
    return program;
  }

  SetVector<Operation *> wholeProgram() const {
    SetVector<Operation *> program = sliceOf(totalValues());
    program.insert_range(rowProgram());
    return program;
  }

  /// Whether the walk would be the first launch, which is the one that a schedule can ask it of.
  bool comesFirst() {
    return llvm::all_of(kernel.getOps<alg::StoreOp>(), [&](alg::StoreOp store) {
      return totals.front()->isBeforeInBlock(store) || llvm::is_contained(perRow, store);
    });
  }

  /// Whether threads that all lie along one row can hold the blocks that are reduced or stored.
  bool sharesBlocks() {
    return llvm::all_of(wholeProgram(), [&](Operation *op) {
      int64_t block = 0;
      if (isa<alg::ReduceOp>(op))
        block = variation.grain(op->getResult(0), columns);
      else if (auto store = dyn_cast<alg::StoreOp>(op))
        block = variation.ofAll(store.getSubscripts()).lookup(columns);
      return block == 0 || kThreads * kVector % block == 0;
    });
  }

  /// Returns whether the totals' blocks and the schedule agree on the rows of a walk.
  bool decideLength() {
    llvm::SmallSetVector<int64_t, 2> wanted;
    for (alg::ReduceOp total : totals)
      if (int64_t block = variation.grain(total, rows))
        wanted.insert(block);
    for (alg::DirectiveOp directive : kernel.getOps<alg::DirectiveOp>())
      for (auto [word, number] : llvm::zip_equal(directive.getWords(), directive.getNumbers()))
        if (directive.getName() == "tile" && cast<StringAttr>(word) == nameOf(rows))
          wanted.insert(number);
    length = wanted.empty() ? kWalk : wanted.front();
    return wanted.size() <= 1 && length >= kWalk / 2 && length <= kLongestWalk &&
           llvm::isPowerOf2_64(length);
  }

  bool fitsRegisters() {
    SetVector<Operation *> program = wholeProgram();
    double perPoint =
        registersPerPoint(program.getArrayRef(), [&](Value value) { return isFull(value); }) +
        static_cast<double>(totals.size());
    int64_t points = llvm::divideCeilSigned(width, kThreads * kVector) * kVector;
    return static_cast<double>(points) * perPoint <= kValueRegisters;
  }

  /// A reduction of whole columns leaves a total for each walk, which a later launch combines.
  void carry(alg::ReduceOp reduce) {
    if (!reduce.getWithin().empty())
      return markCarried(reduce);
    Builder builder(reduce);
    auto part = alg::ReduceOp::create(builder, reduce.getCombiner(), reduce.getValue(), rows,
                                      Value(builder(rows).floorDiv(length)), ValueRange());
    markCarried(part);
    auto parts = storeInWorkspace(part, alg::Format::F32, columns).getDefiningOp<alg::LoadOp>();
    alg::TensorOp workspace = alg::declarationOf(parts.getTensor());
    builder.moveTo(reduce);
    Value walk = alg::IndexOp::create(builder, workspace.getName(), workspace.getShape().front());
    // Columns that share their values share a total too.
    Value column = parts.getSubscripts().back();
    reduce.getValueMutable().set(alg::LoadOp::create(builder, workspace, ValueRange{walk, column}));
    reduce.getOverMutable().assign(walk);
  }

  alg::KernelOp kernel;
  Value rows, columns;
  int64_t width, length = 0;
  SmallVector<alg::StoreOp> perRow;
  llvm::SmallSetVector<alg::ReduceOp, 2> totals;
  Variation variation;
};

bool isWanted(alg::KernelOp kernel, Value rows, bool batchInvariant) {
  auto directives = kernel.getOps<alg::DirectiveOp>();
  // A walk has another layout, and so adds along a row in another order.
  if (directives.empty())
    return !batchInvariant && typicalValue(extentOf(rows)) >= kFewRows;
  // Any other schedule is meant for a launch that does not walk.
  return llvm::any_of(directives, [](alg::DirectiveOp directive) {
    return directive.getName() == "walk" &&
           !llvm::is_contained(directive.getWords().getAsValueRange<StringAttr>(), "off");
  });
}

} // namespace

void carryColumnTotals(alg::KernelOp kernel, bool batchInvariant) {
  // The schedule would be the matmul's, and could not say whether to walk.
  if (!kernel.getOps<alg::ContractOp>().empty())
    return;
  // The pairs of indices that have a reduction of whole rows.
  llvm::SmallSetVector<std::pair<Value, Value>, 2> matrices;
  for (alg::ReduceOp reduce : kernel.getOps<alg::ReduceOp>()) {
    Indices kept = indicesOf(reduce.getResult());
    if (kept.size() == 1 && reduce.getOver().size() == 1 && reduce.getWithin().empty())
      matrices.insert({kept.front(), reduce.getOver().front()});
  }
  for (auto [rows, columns] : matrices)
    if (isWanted(kernel, rows, batchInvariant))
      Walk(kernel, rows, columns).run();
}

} // namespace octile::lowering
