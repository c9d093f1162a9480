#include "lowering/passes/tile/tiling/TileScope.h"

#include "lowering/analysis/Bounds.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {

void TileScope::bind(Value value, Value built) {
  if (value)
    mapping.map(value, built);
}

TileScope TileScope::with(Value index, Value position) const {
  TileScope inner = *this;
  inner.bind(index, position);
  return inner;
}

Value TileScope::get(Value value, Special special) {
  return instantiate(builder, value, problem.launch->getRegion(0), mapping, special);
}

SmallVector<Value> TileScope::getAll(ValueRange values, Special special) {
  return llvm::map_to_vector(values, [&](Value value) { return get(value, special); });
}

void TileScope::hoist(ValueRange roots, Value index, Special special) {
  // What depends on the index of a fold stays inside that.
  auto isInvariant = [&](Operation *op) {
    return llvm::none_of(llvm::make_first_range(variation.of(op->getResult(0))),
                         [&](Value other) { return other == index || isFolded(other); });
  };
  for (Operation *op : sliceOf(roots, isInvariant))
    if (isInvariant(op))
      get(op->getResult(0), special);
}

Range TileScope::rangeOf(Value index, ValueRange conditions) {
  Int extent = builder(extentOf(index));
  Range range = {builder.i32(0), extent};
  for (Value condition : conditions) {
    std::optional<Bound> bound = matchBound(condition, index, problem.groups, variation);
    if (!bound)
      continue;
    hoist(condition, index);
    TileScope atZero = *this;
    for (Operation *op : sliceOf(condition))
      if (variation.grain(op->getResult(0), index) != 0)
        atZero.mapping.erase(op->getResult(0));
    atZero.bind(index, builder.i32(0));
    Int limit = builder(atZero.get(bound->limit)) - atZero.get(bound->shifted);
    if (bound->plusOne)
      limit = limit.min(extent) + 1;
    limit = limit.max(0).min(extent);
    if (bound->upper)
      range.upper = range.upper.min(limit);
    else
      range.lower = range.lower.max(limit);
  }
  return range;
}

} // namespace octile::lowering
