#include "lowering/passes/alg/rewrite/Workspace.h"

#include "lowering/analysis/Variation.h"

using namespace mlir;

namespace octile::lowering {

Value createWorkspace(Builder &builder, alg::Format format, ValueRange shape) {
  auto count = llvm::count_if(builder.getBlock()->getOps<alg::TensorOp>(),
                              [](alg::TensorOp other) { return other.isWorkspace(); });
  // No name in a spec can hold a dot.
  return alg::TensorOp::create(builder, format, alg::Access::Workspace,
                               "workspace." + std::to_string(count), shape,
                               shape.empty() ? 0 : shape.size() - 1);
}

static Value loadBehind(alg::StoreOp store) {
  Builder builder(store);
  builder.setInsertionPointAfter(store);
  return alg::LoadOp::create(builder, store.getTensor(), store.getSubscripts());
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
  Value tensor = createWorkspace(builder, format, shape);
  alg::declarationOf(tensor).setCopy(true);
  return loadBehind(alg::StoreOp::create(builder, value, tensor, subscripts, ValueRange()));
}

bool holdsAll(alg::StoreOp store, Value value, alg::Format format) {
  alg::TensorOp tensor = alg::declarationOf(store.getTensor());
  return store.getValue() == value && tensor.getCopy() && tensor.getFormat() == format;
}

Value throughWorkspace(Value value, alg::Format format, Value contiguous) {
  for (Operation *user : value.getUsers())
    if (auto store = dyn_cast<alg::StoreOp>(user);
        store && holdsAll(store, value, format) &&
        (!contiguous || store.getSubscripts().back() == contiguous))
      return loadBehind(store);
  return storeInWorkspace(value, format, contiguous);
}

} // namespace octile::lowering
