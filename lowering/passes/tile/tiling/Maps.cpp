#include "lowering/passes/tile/tiling/Maps.h"

#include "lowering/analysis/Bounds.h"
#include "lowering/schedule/Buffers.h"
#include "lowering/schedule/FindLayout.h"
#include "lowering/support/Combiners.h"
#include "lowering/support/Expressions.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;

namespace {

/// Whether a subscript is outside its axis whenever a `block` of `index` starts past its extent.
bool leavesWith(Value subscript, Value axisExtent, Value index, int64_t block) {
  Value extent = extentOf(index);
  auto blocks = subscript.getDefiningOp<arith::FloorDivSIOp>();
  if (!blocks)
    return subscript == index && axisExtent == extent;
  std::optional<int64_t> size = getConstantIntValue(blocks.getRhs());
  if (blocks.getLhs() != index || !size || block % *size != 0)
    return false;
  if (std::optional<int64_t> fixed = getConstantIntValue(extent))
    return getConstantIntValue(axisExtent) == llvm::divideCeilSigned(*fixed, *size);
  auto count = axisExtent.getDefiningOp<arith::CeilDivSIOp>();
  return count && count.getLhs() == extent && getConstantIntValue(count.getRhs()) == size;
}

/// Whether `value` repeats its last point's value past the end of `index`. It does if only loads
/// use the index, since they clamp it, and none of them is contiguous along it.
bool repeatsPastEnd(Value value, Value index) {
  return llvm::all_of(sliceOf(value), [&](Operation *op) {
    auto load = dyn_cast<alg::LoadOp>(op);
    if (!load)
      return !isa<alg::ContractOp>(op) && !llvm::is_contained(op->getOperands(), index);
    alg::TensorOp tensor = alg::declarationOf(load.getTensor());
    for (auto [axis, subscript, extent] : llvm::enumerate(load.getSubscripts(), tensor.getShape()))
      if (subscript == index && (axis == tensor.getMajor() || extent != extentOf(index)))
        return false;
    return true;
  });
}

class MapBody {
public:
  MapBody(Builder &builder, const Problem &problem, const Schedule &schedule, Variation &variation,
          ValueRange known)
      : builder(builder), problem(problem), schedule(schedule), variation(variation), known(known) {
    for (unsigned axis : {kRows, kColumns})
      if (needsSweep(problem, schedule, axis))
        sweptAxis = axis;
  }

  /// Makes the stores for one row of the tile after another, from `first` on.
  LogicalResult buildWalk(TileScope scope, Value column, Int first) {
    Value rows = problem.axes[kRows].index;
    Int end = (first + schedule.rows).min(extentOf(rows));
    scope.bind(problem.axes[kColumns].index, column);
    auto walk = tile::SweepOp::create(builder, Type(), builder.getI64IntegerAttr(kRows), first, end,
                                      nullptr);
    builder.fill(walk.getRegion(), builder.getI32Type(), [&](ValueRange row) {
      TileScope inner = scope.with(rows, row.front());
      // A column's total is complete at the last row.
      Int isLast = (builder(row.front()) + 1).equals(end);
      for (alg::StoreOp store : problem.stores)
        buildStore(store, inner, sharedAlong(store, rows) > 1 ? isLast : Value());
      tile::YieldOp::create(builder, Value());
    });
    return failure(refused);
  }

  LogicalResult build(TileScope scope, ValueRange arguments) {
    for (unsigned axis : {kRows, kColumns})
      if (axis != sweptAxis)
        scope.bind(problem.axes[axis].index, arguments[axis]);
    auto contracts = llvm::concat<const alg::ContractOp>(problem.contracts, problem.shortSums);
    for (auto [contract, sum] : llvm::zip_equal(contracts, arguments.drop_front(2)))
      scope.bind(contract->getResult(0), sum);

    SmallVector<alg::StoreOp> alongSweep;
    SmallVector<Value> roots;
    for (alg::StoreOp store : problem.stores) {
      if (sweptAxis && variation.ofAll(store->getOperands()).contains(sweptIndex())) {
        alongSweep.push_back(store);
        llvm::append_range(roots, store->getOperands());
      } else {
        buildStore(store, scope);
      }
    }
    if (!alongSweep.empty())
      sweep(scope, roots, problem.conditions, {}, [&](TileScope &inner) {
        for (alg::StoreOp store : alongSweep)
          buildStore(store, inner);
        return Value();
      });
    return failure(refused);
  }

private:
  Value sweptIndex() const { return problem.axes[sweptAxis.value_or(kColumns)].index; }

  Value buildSpecial(Operation *op, TileScope &scope) {
    if (auto fold = dyn_cast<alg::FoldOp>(op))
      return buildFold(fold, scope);
    auto reduce = dyn_cast<alg::ReduceOp>(op);
    return reduce ? buildReduce(reduce, scope) : Value();
  }

  Value get(Value value, TileScope &scope) {
    return scope.get(value, [&](Operation *op) { return buildSpecial(op, scope); });
  }

  /// Whether the last tile along an axis can reach past its end.
  bool overhangs(unsigned axis) const {
    if (axis == kRows && problem.walksRows)
      return false;
    const Axis &along = problem.axes[axis];
    int64_t span = schedule.extent(axis) * schedule.clusterAlong(axis);
    return along.cutStart || axis == sweptAxis || knownMultiple(extentOf(along.index)) % span != 0;
  }

  /// Walks the swept axis as far as `conditions` allow, with a `body` that computes `roots`. For
  /// a `reduce`, it combines what the body gives.
  Value sweep(TileScope &scope, ValueRange roots, ValueRange conditions, alg::ReduceOp reduce,
              function_ref<Value(TileScope &)> body) {
    unsigned axis = sweptAxis.value_or(kColumns);
    scope.hoist(roots, sweptIndex(), [&](Operation *op) { return buildSpecial(op, scope); });
    Range range = scope.rangeOf(sweptIndex(), conditions);
    Int lower = range.lower.roundDown(startAlignment(problem, schedule, axis));
    auto op = tile::SweepOp::create(builder, reduce ? reduce.getType() : Type(),
                                    builder.getI64IntegerAttr(axis), lower, range.upper,
                                    reduce ? reduce.getCombinerAttr() : nullptr);
    builder.fill(op.getRegion(), builder.getI32Type(), [&](ValueRange coordinate) {
      TileScope inner = scope.with(sweptIndex(), coordinate.front());
      tile::YieldOp::create(builder, body(inner));
    });
    return op.getResult();
  }

  Value buildFold(alg::FoldOp fold, TileScope &scope) {
    scope.hoist(fold.getValue(), fold.getOver(),
                [&](Operation *op) { return buildSpecial(op, scope); });
    auto op = tile::SweepOp::create(builder, fold.getType(), IntegerAttr(), builder.i32(0),
                                    extentOf(fold.getOver()), fold.getCombinerAttr());
    builder.fill(op.getRegion(), builder.getI32Type(), [&](ValueRange position) {
      TileScope inner = scope.with(fold.getOver(), position.front());
      tile::YieldOp::create(builder, get(fold.getValue(), inner));
    });
    return op.getResult();
  }

  /// What a point adds to a reduction: nothing if it lies past an edge or fails a condition.
  Value buildContribution(alg::ReduceOp reduce, TileScope &scope) {
    Value value = get(reduce.getValue(), scope);
    auto conditions = llvm::map_to_vector(reduce.getConditions(),
                                          [&](Value condition) { return get(condition, scope); });
    // A maximum is not changed by seeing the last point again.
    bool takesRepeats =
        reduce.getCombiner() == alg::Combiner::Max && reduce.getConditions().empty();
    for (unsigned axis : {kRows, kColumns})
      if (Value index = problem.axes[axis].index;
          llvm::is_contained(reduce.getOver(), index) && overhangs(axis) &&
          !(takesRepeats && repeatsPastEnd(reduce.getValue(), index)))
        conditions.push_back(builder(scope.get(index)) < extentOf(index));
    return contribute(builder, reduce.getCombiner(), value, conditions);
  }

  Value buildReduce(alg::ReduceOp reduce, TileScope &scope) {
    Grains blocks = variation.ofAll(reduce.getWithin());
    std::array<int64_t, 2> block = {1, 1};
    bool sweeps = false;
    for (unsigned axis : {kRows, kColumns}) {
      Value index = problem.axes[axis].index;
      if (!llvm::is_contained(reduce.getOver(), index))
        continue;
      if (blocks.contains(index))
        block[axis] = blocks.lookup(index);
      else if (axis == sweptAxis)
        sweeps = true;
      else
        block[axis] = schedule.mapExtent(axis);
    }
    auto term = [&](TileScope &inner) { return buildContribution(reduce, inner); };
    SmallVector<Value> roots = reduce.getConditions();
    roots.push_back(reduce.getValue());
    Value value = sweeps ? sweep(scope, roots, reduce.getConditions(), reduce, term) : term(scope);
    return tile::ReduceOp::create(builder, reduce.getLoc(), reduce.getCombiner(), value, block);
  }

  /// The neighbours along `index` that write the same value to the same element, or 0 for all.
  int64_t sharedAlong(alg::StoreOp store, Value index) {
    if (variation.ofAll(store.getPoints()).contains(index))
      return 1;
    return std::gcd(variation.grain(store.getValue(), index),
                    variation.ofAll(store.getSubscripts()).lookup(index));
  }

  /// Whether a point writes. Where a whole block writes one element, all its points get the same
  /// answer, so that any one of them can do the store.
  Int buildCondition(alg::StoreOp store, TileScope &scope) {
    alg::TensorOp tensor = alg::declarationOf(store.getTensor());
    auto conditions =
        llvm::filter_to_vector(SmallVector<Value>(store.getConditions()), [&](Value condition) {
          return !llvm::is_contained(known, condition);
        });
    bool adds = store.getAtomic() || tensor.getAccess() == alg::Access::Accumulate;
    Int writes = builder.i1(true);
    for (unsigned axis : {kRows, kColumns}) {
      Value index = problem.axes[axis].index;
      if (!index || !variation.ofAll(store->getOperands()).contains(index))
        continue;
      int64_t shared = sharedAlong(store, index);
      int64_t block = std::max<int64_t>(shared, 1);
      Int start = builder(scope.get(index)).roundDown(block);
      auto isBound = [&](Value condition) {
        return matchBound(condition, index, problem.groups, variation).has_value();
      };
      auto cutsBlock = [&](Value condition) {
        return variation.grain(condition, index) % block != 0 && !isBound(condition);
      };
      if (llvm::any_of(conditions, cutsBlock) || (store.getAtomic() && block == 1)) {
        // The condition is then tested at each point, so points past the edge must be excluded too.
        writes = writes & (builder(scope.get(index)) < extentOf(index));
      } else if (block > 1 && llvm::any_of(conditions, isBound)) {
        writes = writes & scope.rangeOf(index, conditions).meets(start, block);
        llvm::erase_if(conditions, isBound);
      } else if (overhangs(axis) &&
                 llvm::none_of(llvm::zip(store.getSubscripts(), tensor.getShape()), [&](auto pair) {
                   return leavesWith(std::get<0>(pair), std::get<1>(pair), index, block);
                 })) {
        writes = writes & (start < extentOf(index));
      }
      if (adds && std::gcd(shared, variation.ofAll(conditions).lookup(index)) != shared)
        refuseRepeatedAdd(store, index);
    }
    // Each value of a group's index has tiles of its own.
    for (Value group : problem.groups)
      if (adds && sharedAlong(store, group) > 1)
        refuseRepeatedAdd(store, group);
    for (Value condition : conditions)
      writes = writes & get(condition, scope);
    return writes;
  }

  void refuseRepeatedAdd(alg::StoreOp store, Value index) {
    if (std::exchange(refused, true))
      return;
    InFlightDiagnostic error = emitError(store.getLoc())
                               << "'+=' into one element for a block of '" << nameOf(index)
                               << "', under a condition that changes inside the block, is not "
                                  "lowered yet";
    error.attachNote() << "bound '" << nameOf(index) << "' by a range, or move the condition "
                       << "into a 'select' inside the reduction";
  }

  void buildStore(alg::StoreOp store, TileScope &scope, Value isDue = {}) {
    builder.setLoc(store.getLoc());
    Value value = get(store.getValue(), scope);
    auto subscripts = llvm::map_to_vector(store.getSubscripts(),
                                          [&](Value subscript) { return get(subscript, scope); });
    if (alg::declarationOf(store.getTensor()).getAccess() == alg::Access::Accumulate &&
        !store.getAtomic()) {
      Value old = alg::LoadOp::create(builder, store.getTensor(), subscripts);
      value = value.getType().isInteger() ? Value(builder(old) + value)
                                          : arith::AddFOp::create(builder, old, value);
    }
    Value condition = buildCondition(store, scope);
    if (isDue)
      condition = builder(condition) & isDue;
    tile::StoreOp::create(builder, value, store.getTensor(), subscripts,
                          matchPattern(condition, m_One()) ? Value() : condition, Value(),
                          store.getAtomic());
  }

  Builder &builder;
  const Problem &problem;
  const Schedule &schedule;
  Variation &variation;
  ValueRange known;
  std::optional<unsigned> sweptAxis;
  bool refused = false;
};

} // namespace

bool needsSweep(const Problem &problem, const Schedule &schedule, unsigned axis) {
  const Axis &along = problem.axes[axis];
  return along.swept && (along.fixed.value_or(0) == 0 || along.fixed > schedule.mapExtent(axis));
}

LogicalResult buildMap(Builder &builder, const Problem &problem, const Schedule &schedule,
                       Variation &variation, const TileScope &scope, std::array<Value, 2> origin,
                       ValueRange sums, ValueRange known) {
  const auto &[rows, columns] = problem.axes;
  auto map = tile::MapOp::create(
      builder, origin[kRows], origin[kColumns], sums,
      ArrayRef<int64_t>{problem.heldRows(schedule.mapExtent(kRows)), schedule.mapExtent(kColumns)},
      vectorsOf(problem, schedule), ArrayRef<int64_t>{problem.heldRows(rows.block), columns.block},
      tile::LayoutAttr());
  SmallVector<Type> types(2, builder.getI32Type());
  types.append(sums.size(), builder.getF32Type());
  LogicalResult built = success();
  builder.fill(map.getRegion(), types, [&](ValueRange arguments) {
    MapBody body(builder, problem, schedule, variation, known);
    built = problem.walksRows ? body.buildWalk(scope, arguments[kColumns], builder(origin[kRows]))
                              : body.build(scope, arguments);
  });
  return built;
}

} // namespace octile::lowering
