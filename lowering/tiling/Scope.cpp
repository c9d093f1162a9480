#include "lowering/tiling/Scope.h"

#include "lowering/analysis/Bounds.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {

void Scope::bind(Value value, Value built) {
  if (value)
    mapping.map(value, built);
}

Scope Scope::with(Value index, Value position) const {
  Scope inner = *this;
  inner.bind(index, position);
  return inner;
}

Value Scope::get(Value value, Special special) {
  return instantiate(builder, value, problem.launch->getRegion(0), mapping, special);
}

SmallVector<Value> Scope::getAll(ValueRange values, Special special) {
  return llvm::map_to_vector(values, [&](Value value) { return get(value, special); });
}

void Scope::hoist(ValueRange roots, Value index, Special special) {
  auto isInvariant = [&](Operation *op) { return variation.grain(op->getResult(0), index) == 0; };
  for (Operation *op : coneOf(roots, isInvariant))
    if (isInvariant(op))
      get(op->getResult(0), special);
}

Range Scope::rangeOf(Value index, ValueRange conditions) {
  Int extent = builder(extentOf(index));
  Range range = {builder.i32(0), extent};
  for (Value condition : conditions) {
    std::optional<Bound> bound = matchBound(condition, index, problem.groups, variation);
    if (!bound)
      continue;
    hoist(condition, index);
    Scope atZero = *this;
    for (Operation *op : coneOf(condition))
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
