// A thread starts all its loads, and then does the reductions and the stores in order, each for all
// its points. Any other op runs with the first of those that needs it. So a point holds the loads
// that are not yet decoded, and the values that pass from one of these phases to a later one.

#include "lowering/analysis/Pressure.h"

#include "lowering/analysis/Rare.h"

using namespace mlir;

namespace octile::lowering {

double registersPerPoint(ArrayRef<Operation *> program, function_ref<bool(Value)> isFull) {
  int64_t phases = llvm::count_if(program, llvm::IsaPred<alg::ReduceOp, alg::StoreOp>);
  // The registers that are live at the start of each phase.
  std::vector<double> held(phases + 1);
  // The first and the last phase in which each op reads its operands.
  DenseMap<Operation *, std::pair<int64_t, int64_t>> reads;
  int64_t next = phases;
  double rare = 0;
  for (Operation &op : llvm::make_pointee_range(llvm::reverse(program))) {
    int64_t first = phases;
    int64_t last = 0;
    for (Operation *user : op.getUsers()) {
      if (!reads.contains(user))
        continue;
      first = std::min(first, reads.lookup(user).first);
      last = std::max(last, reads.lookup(user).second);
    }
    // Instructions take an operand's magnitude or negation for free.
    if (isa<math::AbsFOp, arith::NegFOp>(op)) {
      reads[&op] = {first, last};
      continue;
    }
    int64_t own = isa<alg::ReduceOp, alg::StoreOp>(op) ? --next : first;
    reads[&op] = {own, own};
    if (op.getNumResults() != 1 || !(op.getResult(0).getType().isF32() || isa<alg::LoadOp>(op)) ||
        !isFull(op.getResult(0)))
      continue;
    // Rare loads come one at a time, beside the total that they update.
    if (auto load = dyn_cast<alg::LoadOp>(op); load && isRare(load))
      rare = std::max(rare, 1 + alg::bitWidth(load.getTensor().getType().getFormat()) / 32.0);
    else if (load)
      for (int64_t phase = 0; phase <= own; ++phase)
        held[phase] += alg::bitWidth(load.getTensor().getType().getFormat()) / 32.0;
    for (int64_t phase = own + 1; phase <= last; ++phase)
      held[phase] += 1;
  }
  return *llvm::max_element(held) + rare;
}

} // namespace octile::lowering
