#include "lowering/support/Expressions.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/Iterators.h"

using namespace mlir;

namespace octile::lowering {

static void collectSlice(Value value, function_ref<bool(Operation *)> stop,
                         SetVector<Operation *> &slice) {
  Operation *op = value.getDefiningOp();
  if (!op || slice.contains(op))
    return;
  if (!stop || !stop(op))
    for (Value operand : op->getOperands())
      collectSlice(operand, stop, slice);
  slice.insert(op);
}

SetVector<Operation *> sliceOf(ValueRange roots, function_ref<bool(Operation *)> stop) {
  SetVector<Operation *> slice;
  for (Value root : roots)
    collectSlice(root, stop, slice);
  return slice;
}

Value instantiate(OpBuilder &builder, Value value, Region &source, IRMapping &mapping,
                  function_ref<Value(Operation *)> special) {
  if (Value known = mapping.lookupOrNull(value))
    return known;
  Operation *op = value.getDefiningOp();
  if (!op || !source.isAncestor(op->getParentRegion()))
    return value;
  if (Value built = special ? special(op) : Value()) {
    mapping.map(value, built);
    return built;
  }
  for (Value operand : op->getOperands())
    instantiate(builder, operand, source, mapping, special);
  builder.clone(*op, mapping);
  return mapping.lookup(value);
}

void eraseDeadOps(Operation *root) {
  root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != root && isOpTriviallyDead(op))
      op->erase();
  });
}

std::string quoteTensor(Value tensor) {
  return ("'" + alg::declarationOf(tensor).getName() + "'").str();
}

} // namespace octile::lowering
