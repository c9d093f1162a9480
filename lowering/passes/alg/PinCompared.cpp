// Pins the arithmetic that both sides of a comparison repeat, so that a value equals itself.
//
// In `p[t, label[t]] == max(p[t, k])`, the definition of p is computed once for a row and again at
// every point. Left free, the two would get different divisions, and differ in the last bit.

#include "lowering/analysis/Pinned.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Workspace.h"

#include "llvm/ADT/BitVector.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_PINCOMPARED
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// Whether hoist-reciprocals or expand-math chooses among several lowerings of `op`.
bool hasChoices(Operation *op) {
  return isa<arith::MulFOp, arith::DivFOp, math::TanhOp, math::ErfOp>(op);
}

/// Whether `test` only picks one of the two numbers, as in max(a, b), where a tie may go either
/// way.
bool onlyPicks(Value test, arith::CmpFOp compare) {
  return llvm::all_of(test.getUsers(), [&](Operation *user) {
    if (auto either = dyn_cast<arith::OrIOp>(user))
      return onlyPicks(either, compare);
    return isa<arith::SelectOp>(user) && llvm::all_of(compare.getOperands(), [&](Value number) {
             return llvm::is_contained(user->getOperands(), number);
           });
  });
}

void insert(BitVector &set, unsigned member) {
  set.resize(std::max<unsigned>(set.size(), member + 1));
  set.set(member);
}

/// What a number is computed from, whatever the subscripts. For a tensor, what is stored in it.
struct Origin {
  BitVector tensors;
  /// A step is a kind of op on numbers from certain tensors. All copies of an op are the same step.
  BitVector steps;

  void merge(const Origin &other) {
    tensors |= other.tensors;
    steps |= other.steps;
  }
};

class Pinner {
public:
  void run(alg::KernelOp kernel) {
    for (auto [number, tensor] : llvm::enumerate(kernel.getOps<alg::TensorOp>()))
      if (storesOf(tensor).empty())
        insert(origins[tensor].tensors, number);
    for (Operation &op : kernel.getOps())
      visit(&op);
    for (auto [op, step] : choices)
      if (step < compared.size() && compared.test(step))
        pin(op);
  }

private:
  void visit(Operation *op) {
    if (auto compare = dyn_cast<arith::CmpFOp>(op)) {
      if (compare.getLhs() == compare.getRhs() || onlyPicks(compare, compare))
        return;
      BitVector shared = origins[compare.getLhs()].steps;
      shared &= origins[compare.getRhs()].steps;
      compared |= shared;
      return;
    }
    Origin origin;
    for (Value operand : op->getOperands())
      if (!operand.getType().isInteger())
        origin.merge(origins[operand]);
    // A matmul's operands have the same bits in every launch, so a quantiser ahead stays quick.
    if (isa<alg::ContractOp>(op))
      origin.steps.clear();
    if (hasChoices(op)) {
      unsigned step =
          steps.try_emplace({op->getName(), origin.tensors}, steps.size()).first->second;
      insert(origin.steps, step);
      choices.emplace_back(op, step);
    }
    if (auto store = dyn_cast<alg::StoreOp>(op))
      origins[store.getTensor()].merge(origin);
    for (Value result : op->getResults())
      origins[result].merge(origin);
  }

  DenseMap<Value, Origin> origins;
  DenseMap<std::pair<OperationName, BitVector>, unsigned> steps;
  SmallVector<std::pair<Operation *, unsigned>> choices;
  /// The steps that lie behind both sides of some comparison.
  BitVector compared;
};

struct PinCompared : impl::PinComparedBase<PinCompared> {
  void runOnOperation() override { Pinner().run(getOperation()); }
};

} // namespace
} // namespace octile::lowering
