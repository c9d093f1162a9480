#include "lowering/support/Expressions.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/Iterators.h"
#include "llvm/ADT/TypeSwitch.h"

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

/// Whether `op` runs along `index` from end to end, and so hides any other meaning of it.
static bool binds(Operation *op, Value index) {
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case([&](alg::ReduceOp reduce) {
        return llvm::is_contained(reduce.getOver(), index) &&
               !sliceOf(reduce.getWithin()).contains(index.getDefiningOp());
      })
      .Case<alg::ContractOp, alg::FoldOp>([&](auto sum) { return sum.getOver() == index; })
      .Default(false);
}

SmallVector<Value> substitute(OpBuilder &builder, ValueRange roots, IRMapping mapping) {
  auto replaced = llvm::to_vector(llvm::make_first_range(mapping.getValueMap()));
  auto isLeaf = [&](Operation *op) {
    return mapping.contains(op->getResult(0)) ||
           llvm::any_of(replaced, [&](Value index) { return binds(op, index); });
  };
  auto isChanged = [&](Value operand) { return mapping.contains(operand); };
  for (Operation *op : sliceOf(roots, isLeaf))
    if (!isLeaf(op) && llvm::any_of(op->getOperands(), isChanged))
      builder.clone(*op, mapping);
  return llvm::map_to_vector(roots, [&](Value root) { return mapping.lookupOrDefault(root); });
}

Value substitute(OpBuilder &builder, Value root, Value from, Value to) {
  IRMapping mapping;
  mapping.map(from, to);
  return substitute(builder, root, mapping).front();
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
