#include "lowering/passes/alg/rewrite/Sorting.h"

#include "lowering/analysis/Products.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Expressions.h"
#include "lowering/support/Orders.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {

bool isRowKey(Value key) {
  Grains grains = Variation().of(key);
  return !grains.empty() &&
         llvm::all_of(llvm::make_second_range(grains), [](int64_t grain) { return grain == 1; }) &&
         !findInSlice<alg::LoadOp>(key).empty();
}

/// The digits of `point`, one for each of `indices`. The last changes fastest.
static IRMapping splitDigits(Builder &builder, Value point, const Indices &indices) {
  IRMapping digits;
  Int rest = builder(point);
  for (Value index : llvm::reverse(llvm::drop_begin(indices))) {
    Int radix = builder(extentOf(index)).max(1);
    Int higher = rest.floorDiv(radix);
    digits.map(index, Value(rest - higher * radix));
    rest = higher;
  }
  digits.map(indices.front(), Value(rest));
  return digits;
}

static Value buildCount(Builder &builder, Int holds, Value over, ValueRange conditions = {}) {
  return alg::ReduceOp::create(builder, alg::Combiner::Sum, holds.select(1, 0), over, ValueRange(),
                               conditions);
}

/// The group of a point, or `count` if it has none.
static Value buildGroup(Builder &builder, Value key, Value count, const Guards &guards) {
  Value group = builder(key).clampTo(count);
  for (auto [condition, holds] : guards)
    group = builder(condition).select(holds ? group : count, holds ? count : group);
  // A key that takes a reduction would be computed again for each pair of points.
  if (llvm::any_of(sliceOf(key), isReduction))
    return substitute(builder, group, key, storeInWorkspace(key));
  return group;
}

SortedRows::SortedRows(Value key, Value count, const Guards &guards, Value keyIndex)
    : key(key), count(count), rows(indicesOf(key)) {
  Builder builder(key.getDefiningOp());
  builder.setInsertionPointAfterValue(key);
  Int points = builder.i32(1);
  Operation *start = Value(points).getDefiningOp();
  hoistAbove(start, keyIndex ? keyIndex : count);
  for (Guard guard : guards)
    hoistAbove(start, guard.condition);
  builder.setInsertionPointAfter(start);
  for (Value index : rows)
    points = points * extentOf(index);
  // A key that is clamped to an empty axis still needs a group, or its row would go unwritten.
  Value groups = keyIndex ? count : Value(builder(count).max(1));
  Value group = buildGroup(builder, key, groups, guards);
  Value cuts = createWorkspace(builder, alg::Format::I32, Value(builder(groups) + 1));
  // The attribute keeps an index apart from others of its name, which schedules go by.
  auto createIndex = [&](const Twine &name, Value extent) {
    auto index = alg::IndexOp::create(builder, name.str(), extent);
    index->setAttr("sort", alg::declarationOf(cuts).getNameAttr());
    return builder(index);
  };
  Int point = createIndex("point", points);
  Int other = createIndex("other", points);
  auto groupAt = [&](Value position) {
    return builder(substitute(builder, group, splitDigits(builder, position, rows)).front());
  };
  Int own = groupAt(point);
  Int others = groupAt(other);

  Value cut = createIndex("cut", alg::declarationOf(cuts).getShape().front());
  alg::StoreOp::create(builder, buildCount(builder, others < cut, other), cuts, cut, ValueRange());
  Int smaller = builder(alg::LoadOp::create(builder, cuts, Value(own)));
  Int same = others.equals(own);
  Int place = smaller + buildCount(builder, same, other, Value(other < point));
  Value order = createWorkspace(builder, alg::Format::I32, Value(points));
  alg::StoreOp::create(builder, point, order, Value(place), ValueRange());
  markOrder(alg::declarationOf(order));

  sortedRow = createIndex(nameOf(rows.front()), points);
  permuted = splitDigits(builder, alg::LoadOp::create(builder, order, sortedRow), rows);
  owner = keyIndex ? keyIndex : createIndex("group", groups);
  if (keyIndex)
    permuted.map(key, keyIndex);
  Value begin = alg::LoadOp::create(builder, cuts, owner);
  Value end = alg::LoadOp::create(builder, cuts, Value(builder(owner) + 1));
  bounds = {builder(sortedRow) >= begin, builder(sortedRow) < end};
}

/// A reduction along the rows needs them in their own order. And a token is quantised once, however
/// many of the rows are its choices.
bool SortedRows::isBetterStored(Operation *op, Variation &variation) const {
  auto reduce = dyn_cast<alg::ReduceOp>(op);
  if (reduce && llvm::any_of(reduce.getOver(), [&](Value index) { return rows.contains(index); }))
    return true;
  auto round = dyn_cast<alg::RoundOp>(op);
  const Grains &grains = variation.of(op->getResult(0));
  return (reduce || (round && alg::isFp8(round.getFormat()))) && !grains.contains(owner) &&
         !llvm::all_of(rows, [&](Value index) { return grains.contains(index); });
}

/// A reduction that reads its group's tensors gains from the sort only as a matmul. If it became
/// one that the tensor cores refuse, the spec would no longer compile.
bool SortedRows::isBetterUnsorted(Operation *op, Operation *sorted, Variation &variation) const {
  auto reduce = dyn_cast<alg::ReduceOp>(sorted);
  if (!reduce || variation.grain(op->getResult(0), owner) != 0 ||
      variation.grain(reduce, owner) == 0)
    return false;
  if (isMatmul(reduce, variation))
    return !isMatmul(cast<alg::ReduceOp>(op), variation) && !matchProduct(reduce, variation);
  return variation.grain(reduce, sortedRow) != 0 &&
         llvm::none_of(findInSlice<alg::ReduceOp>(reduce.getValue()),
                       [&](alg::ReduceOp inner) { return isMatmul(inner, variation); });
}

Value SortedRows::permute(Builder &builder, Value value, Value summed, Variation &variation) {
  if (Value known = permuted.lookupOrNull(value))
    return known;
  if (llvm::none_of(rows, [&](Value index) { return variation.grain(value, index) != 0; }))
    return value;
  Operation *op = value.getDefiningOp();
  if (isBetterStored(op, variation)) {
    auto round = dyn_cast<alg::RoundOp>(op);
    op = (round ? throughWorkspace(round.getValue(), round.getFormat(), summed)
                : throughWorkspace(value))
             .getDefiningOp();
  }
  if (auto reduce = dyn_cast<alg::ReduceOp>(op))
    summed = findSummedIndex(reduce, variation);
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return permute(builder, operand, summed, variation);
  });
  // A load clamps the key as the sort did, if its axis has an element for each group.
  if (auto load = dyn_cast<alg::LoadOp>(op))
    for (auto [axis, subscript, extent] :
         llvm::enumerate(load.getSubscripts(), alg::declarationOf(load.getTensor()).getShape()))
      if (subscript == key && !load.isPadded(axis) && isEqualConstantIntOrValue(extent, count))
        operands[1 + axis] = owner;
  Operation *copy = builder.clone(*op);
  copy->setOperands(operands);
  Value result = isBetterUnsorted(op, copy, variation)
                     ? permute(builder, throughWorkspace(value), summed, variation)
                     : copy->getResult(0);
  permuted.map(value, result);
  return result;
}

void SortedRows::permuteOperands(Operation *op) {
  Builder builder(op);
  Variation variation;
  for (OpOperand &operand : op->getOpOperands()) {
    operand.set(permute(builder, operand.get(), Value(), variation));
    hoistAbove(op, operand.get());
  }
}

} // namespace octile::lowering
