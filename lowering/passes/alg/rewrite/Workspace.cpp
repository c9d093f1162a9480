#include "lowering/passes/alg/rewrite/Workspace.h"

#include "lowering/analysis/Reductions.h"
#include "lowering/support/Expressions.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace octile::lowering {

Value createWorkspace(Builder &builder, alg::Format format, ValueRange shape) {
  auto tensors = builder.getBlock()->getOps<alg::TensorOp>();
  auto number = llvm::count_if(tensors, [](alg::TensorOp other) { return other.isWorkspace(); });
  // A name in a spec cannot contain a dot, so this one cannot clash with the user's.
  auto name = [&] { return "workspace." + std::to_string(number); };
  while (llvm::any_of(tensors, [&](alg::TensorOp other) { return other.getName() == name(); }))
    ++number;
  return alg::TensorOp::create(builder, format, alg::Access::Workspace, name(), shape,
                               shape.empty() ? 0 : shape.size() - 1);
}

SmallVector<Value> createIndices(Builder &builder, alg::TensorOp tensor) {
  SmallVector<Value> indices;
  for (auto [axis, extent] : llvm::enumerate(tensor.getShape()))
    indices.push_back(
        alg::IndexOp::create(builder, (tensor.getName() + "." + Twine(axis)).str(), extent));
  return indices;
}

static Value loadBehind(alg::StoreOp store) {
  Builder builder(store);
  builder.setInsertionPointAfter(store);
  return alg::LoadOp::create(builder, store.getTensor(), store.getSubscripts());
}

static alg::Format formatFor(Value value, alg::Format format) {
  return value.getType().isInteger() ? alg::Format::I32 : format;
}

Value storeInWorkspace(Value value, alg::Format format, Value contiguous) {
  Variation variation;
  if (!contiguous)
    contiguous = variation.findContiguousIndex(value);
  auto grains = Grains(variation.of(value)).takeVector();
  std::stable_partition(grains.begin(), grains.end(),
                        [&](const auto &entry) { return entry.first != contiguous; });

  Builder builder(value.getDefiningOp());
  builder.setInsertionPointAfterValue(value);
  SmallVector<Value> shape;
  SmallVector<Value> subscripts;
  for (auto [index, grain] : grains) {
    shape.push_back(builder(extentOf(index)).ceilDiv(grain));
    subscripts.push_back(builder(index).floorDiv(grain));
  }
  Value tensor = createWorkspace(builder, formatFor(value, format), shape);
  alg::declarationOf(tensor).setCopy(true);
  return loadBehind(alg::StoreOp::create(builder, value, tensor, subscripts, ValueRange()));
}

bool holdsAll(alg::StoreOp store, Value value, alg::Format format) {
  alg::TensorOp tensor = alg::declarationOf(store.getTensor());
  return store.getValue() == value && tensor.getCopy() &&
         tensor.getFormat() == formatFor(value, format);
}

Value throughWorkspace(Value value, alg::Format format, Value contiguous) {
  for (Operation *user : value.getUsers())
    if (auto store = dyn_cast<alg::StoreOp>(user);
        store && holdsAll(store, value, format) &&
        (!contiguous || store.getSubscripts().back() == contiguous))
      return loadBehind(store);
  return storeInWorkspace(value, format, contiguous);
}

template <typename Access>
static SmallVector<Access> accessesTo(alg::TensorOp tensor) {
  return llvm::filter_to_vector(collect<Access>(tensor->getParentOp()),
                                [&](Access access) { return access.getTensor() == tensor; });
}

SmallVector<alg::LoadOp> loadsOf(alg::TensorOp tensor) { return accessesTo<alg::LoadOp>(tensor); }

SmallVector<alg::StoreOp> storesOf(alg::TensorOp tensor) {
  return accessesTo<alg::StoreOp>(tensor);
}

void keepNonEmpty(alg::TensorOp workspace) {
  Builder builder(workspace);
  for (OpOperand &extent : workspace.getShapeMutable())
    extent.set(builder(extent.get()).max(1));
  workspace.setPartial(true);
}

void zeroUnless(alg::LoadOp load, Value isWritten) {
  Builder builder(load);
  Value zero = arith::ConstantOp::create(builder, builder.getZeroAttr(load.getType()));
  Value stored = builder.clone(*load)->getResult(0);
  load.replaceAllUsesWith(Value(builder(isWritten).select(stored, zero)));
  load.erase();
}

bool isClear(alg::StoreOp store) {
  return store.getConditions().empty() && !store.getAtomic() &&
         (matchPattern(store.getValue(), m_Zero()) ||
          matchPattern(store.getValue(), m_PosZeroFloat()));
}

alg::StoreOp findTable(alg::LoadOp load) {
  alg::TensorOp tensor = alg::declarationOf(load.getTensor());
  SmallVector<alg::StoreOp> stores = storesOf(tensor);
  if (stores.size() != 1 || tensor.getAccess() == alg::Access::Accumulate)
    return {};
  alg::StoreOp store = stores.front();
  auto spans = [](Value subscript, Value extent) {
    return subscript.getDefiningOp<alg::IndexOp>() && extentOf(subscript) == extent;
  };
  bool isPlain = store.getConditions().empty() &&
                 llvm::all_of_zip(store.getSubscripts(), tensor.getShape(), spans) &&
                 indicesOf(store->getOperands()).size() == tensor.getRank();
  return isPlain ? store : nullptr;
}

void hoistAbove(Operation *op, Value value) {
  for (Operation *part : sliceOf(value))
    if (op->isBeforeInBlock(part))
      part->moveBefore(op);
}

void eraseStore(alg::StoreOp store) {
  auto launch = cast<alg::LaunchOp>(store->getParentOp());
  store.erase();
  if (launch.getOps<alg::StoreOp>().empty())
    launch.erase();
}

void rebuildOperands(alg::StoreOp store, IRMapping &copies) {
  OpBuilder builder(store);
  for (Operation *op : sliceOf(store->getOperands()))
    if (llvm::any_of(op->getOperands(), [&](Value operand) { return copies.contains(operand); }))
      builder.clone(*op, copies);
  for (OpOperand &operand : store->getOpOperands())
    operand.set(copies.lookupOrDefault(operand.get()));
}

void cut(Value value, function_ref<bool(alg::StoreOp)> direct) {
  auto kernel = value.getDefiningOp()->getParentOfType<alg::KernelOp>();
  SmallVector<alg::StoreOp> stores(kernel.getOps<alg::StoreOp>());
  Value load = throughWorkspace(value);
  for (alg::StoreOp store : stores) {
    if (holdsAll(store, value) || (direct && direct(store)))
      continue;
    IRMapping copies;
    copies.map(value, load);
    rebuildOperands(store, copies);
  }
}

} // namespace octile::lowering
