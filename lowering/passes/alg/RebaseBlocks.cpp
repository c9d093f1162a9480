// Shifts an index so that the blocks of its reductions start on multiples of their size.
//
// A quantiser whose blocks restart at each expert reduces within (to[e] + t - begin[e]) / 128.
// Write that offset as 128 * q + r. With u = t + r the key is u / 128 + q, so tiles that are
// aligned in u hold whole blocks, and later passes need know nothing about offsets.

#include "lowering/analysis/Reductions.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_REBASEBLOCKS
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// A key of the form position / size, where position is an index plus an offset.
struct BlockKey {
  OpOperand *use;
  Value position;
  int64_t size;
};

using KeysByIndex = llvm::MapVector<Value, SmallVector<BlockKey>>;

LogicalResult collectKeys(alg::ReduceOp reduce, KeysByIndex &keys) {
  Variation variation;
  for (OpOperand &use : reduce.getWithinMutable()) {
    BlockKey key = {&use, use.get(), 1};
    while (auto divide = key.position.getDefiningOp<arith::FloorDivSIOp>()) {
      std::optional<int64_t> divisor = getConstantIntValue(divide.getRhs());
      if (!divisor)
        break;
      key = {&use, divide.getLhs(), key.size * *divisor};
    }
    auto indices = llvm::filter_to_vector(
        reduce.getOver(), [&](Value index) { return variation.grain(use.get(), index) != 0; });
    if (indices.size() != 1 || variation.slope(key.position, indices.front()) != 1) {
      InFlightDiagnostic error =
          emitError(reduce.getLoc(), "a reduction into blocks of this form is not lowered yet");
      if (use.get().getDefiningOp<alg::LoadOp>())
        error.attachNote() << "it would combine the points whose loaded positions collide; to "
                              "scatter, reduce into a temporary and store that, and to combine "
                              "them, write 'where position[t] == e'";
      else
        error.attachNote() << "write each blocked subscript as 'index / 128' or as "
                              "'(index + offset) / 128', with a constant block size";
      return error;
    }
    keys[indices.front()].push_back(key);
  }
  return success();
}

/// An offset may be a count along the very index that it will shift. That count gets a twin.
void separateOffsets(alg::ReduceOp reduce) {
  for (alg::ReduceOp count : findInSlice<alg::ReduceOp>(reduce.getWithin())) {
    Builder builder(count);
    IRMapping twins;
    for (Value index : count.getOver())
      if (llvm::is_contained(reduce.getOver(), index))
        builder.clone(*index.getDefiningOp(), twins);
    count->setOperands(substitute(builder, count->getOperands(), twins));
  }
}

bool isAligned(const BlockKey &key, Value index) {
  return knownMultiple(key.position, index) % key.size == 0;
}

/// Gives `stores` a twin of `index`, and their own copy of all that uses it.
void separate(ArrayRef<alg::StoreOp> stores, Value index) {
  IRMapping copies;
  for (alg::StoreOp store : stores) {
    OpBuilder builder(store);
    for (Operation *op : sliceOf(store->getOperands()))
      if (!copies.contains(op->getResult(0)) &&
          (op->getResult(0) == index ||
           llvm::any_of(op->getOperands(), [&](Value use) { return copies.contains(use); })))
        builder.clone(*op, copies);
    for (OpOperand &use : store->getOpOperands())
      use.set(copies.lookupOrDefault(use.get()));
  }
}

/// Whether `store` comes no later than one whose result `position` loads.
bool precedes(alg::StoreOp store, Value position) {
  return llvm::any_of(findInSlice<alg::LoadOp>(position), [&](alg::LoadOp load) {
    SmallVector<alg::StoreOp> writers = storesOf(alg::declarationOf(load.getTensor()));
    return !writers.empty() && !writers.back()->isBeforeInBlock(store);
  });
}

/// Leaves `index` to the stores whose blocks start where those of `first` do, and to those that can
/// share their tiles. Returns whether there were others.
bool separateOthers(alg::KernelOp kernel, Value index, ArrayRef<BlockKey> keys,
                    const BlockKey &first) {
  auto others = llvm::filter_to_vector(kernel.getOps<alg::StoreOp>(), [&](alg::StoreOp store) {
    SetVector<Operation *> slice = sliceOf(store->getOperands());
    auto own = llvm::filter_to_vector(
        keys, [&](const BlockKey &key) { return slice.contains(key.use->getOwner()); });
    if (!own.empty())
      return llvm::none_of(own,
                           [&](const BlockKey &key) { return key.position == first.position; });
    auto combines = [&](alg::ReduceOp reduce) {
      return llvm::is_contained(reduce.getOver(), index);
    };
    return slice.contains(index.getDefiningOp()) &&
           (precedes(store, first.position) ||
            !covers(indicesOf(store->getOperands()), indicesOf(first.position).getArrayRef()) ||
            llvm::any_of(findInSlice<alg::ReduceOp>(store->getOperands()), combines));
  });
  separate(others, index);
  eraseDeadOps(kernel);
  return !others.empty();
}

/// Moves what is computed from `index` down to the first store that needs any of it.
void sinkUsers(Value index) {
  SetVector<Operation *> slice;
  getForwardSlice(index, &slice);
  SmallVector<Operation *> users = slice.takeVector();
  llvm::sort(users, std::mem_fn(&Operation::isBeforeInBlock));
  auto *store = llvm::find_if(users, llvm::IsaPred<alg::StoreOp>);
  for (Operation *op : llvm::make_range(users.begin(), store))
    op->moveBefore(*store);
}

/// Replaces `index` by one that is larger by `position`'s offset modulo `size`, and returns it.
Value shiftIndex(alg::KernelOp kernel, Value index, Value position, int64_t size) {
  Variation variation;
  SmallVector<alg::StoreOp> stores;
  for (alg::StoreOp store : kernel.getOps<alg::StoreOp>())
    if (variation.ofAll(store->getOperands()).contains(index))
      stores.push_back(store);
  // It will all depend on the offset, which an earlier store may write.
  sinkUsers(index);

  Builder builder(index.getLoc(), kernel.getBody(), kernel.getBody()->end());
  IRMapping atZero;
  atZero.map(index, builder.i32(0));
  auto keepInvariant = [&](Operation *op) -> Value {
    return variation.grain(op->getResult(0), index) == 0 ? op->getResult(0) : Value();
  };
  Int offset = builder(instantiate(builder, position, kernel.getRegion(), atZero, keepInvariant));
  Int wholeBlocks = offset.roundDown(size);
  Value extent = extentOf(index);
  Int shifted = builder(alg::IndexOp::create(builder, nameOf(index), builder(extent) + size));
  Int original = shifted - (offset - wholeBlocks);
  SmallVector<Value> inRange = {original >= 0, original < extent};
  position.replaceAllUsesWith(shifted + wholeBlocks);

  for (alg::StoreOp store : stores)
    store.getConditionsMutable().append(inRange);
  for (alg::ReduceOp reduce : kernel.getOps<alg::ReduceOp>()) {
    if (llvm::is_contained(reduce.getOver(), index)) {
      reduce->replaceUsesOfWith(index, shifted);
      reduce.getConditionsMutable().append(inRange);
    }
  }
  index.replaceAllUsesWith(original);
  // The new ops go up to their users. Moving those down could put a store behind its readers.
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(*kernel.getBody())))
    for (Value operand : op->getOperands())
      if (op->isBeforeInBlock(operand.getDefiningOp()))
        hoistAbove(op, operand);
  return shifted;
}

struct RebaseBlocks : impl::RebaseBlocksBase<RebaseBlocks> {
  void runOnOperation() override {
    alg::KernelOp kernel = getOperation();
    llvm::for_each(collect<alg::ReduceOp>(kernel), separateOffsets);
    eraseDeadOps(kernel);
    KeysByIndex keysByIndex;
    auto separatesAny = [&](auto &entry) {
      auto &[index, keys] = entry;
      auto *first =
          llvm::find_if(keys, [&](const BlockKey &key) { return !isAligned(key, index); });
      return first != keys.end() && separateOthers(kernel, index, keys, *first);
    };
    do {
      keysByIndex.clear();
      for (alg::ReduceOp reduce : kernel.getOps<alg::ReduceOp>())
        if (failed(collectKeys(reduce, keysByIndex)))
          return signalPassFailure();
    } while (llvm::any_of(keysByIndex, separatesAny));

    for (auto &[index, keys] : keysByIndex)
      if (failed(rebase(index, keys)))
        return signalPassFailure();
    eraseDeadOps(kernel);
  }

  LogicalResult rebase(Value index, ArrayRef<BlockKey> keys) {
    SmallVector<std::pair<Operation *, unsigned>> places;
    int64_t size = 1;
    bool aligned = true;
    for (const BlockKey &key : keys) {
      places.emplace_back(key.use->getOwner(), key.use->getOperandNumber());
      size = std::lcm(size, key.size);
      aligned &= isAligned(key, index);
    }
    if (!aligned) {
      for (const BlockKey &key : keys) {
        if (key.position == keys.front().position)
          continue;
        InFlightDiagnostic error = emitError(key.use->getOwner()->getLoc())
                                   << "blocks along '" << nameOf(index)
                                   << "' that start at two different offsets are not lowered yet";
        error.attachNote() << "fix the sizes in the offset to multiples of the block, or compute "
                              "this output in a kernel of its own";
        return error;
      }
      index = shiftIndex(getOperation(), index, keys.front().position, size);
    }
    // Appending conditions may have moved the operands, so the keys' pointers are stale by now.
    for (auto [key, place] : llvm::zip_equal(keys, places)) {
      Builder builder(place.first);
      Value plain = builder(index).floorDiv(key.size);
      place.first->setOperand(place.second, plain);
    }
    return success();
  }
};

} // namespace
} // namespace octile::lowering
