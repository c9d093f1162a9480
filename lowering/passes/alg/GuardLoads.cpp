// Skips the load of a row that nothing wants, such as that of an absent choice of expert.
//
// Only gathered rows and those of a partial workspace are guarded. Any other row is near those that
// are wanted, and costs less than the test would.

#include "lowering/analysis/Demand.h"
#include "lowering/analysis/Rare.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/analysis/Work.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/schedule/Routing.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_GUARDLOADS
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// The axis whose subscript is to leave the tensor where `load` is not wanted.
std::optional<unsigned> findRowAxis(alg::LoadOp load) {
  alg::TensorOp tensor = alg::declarationOf(load.getTensor());
  for (auto [axis, subscript] : llvm::enumerate(load.getSubscripts()))
    if (axis != tensor.getMajor() &&
        (tensor.getPartial() || !findInSlice<alg::LoadOp>(subscript).empty()))
      return axis;
  return std::nullopt;
}

/// Returns the guards that it used. Where one of them fails, the load gives 0.
Guards guardLoad(alg::LoadOp load, unsigned axis, Guards guards) {
  alg::TensorOp tensor = alg::declarationOf(load.getTensor());
  Indices along = indicesOf(load.getSubscripts()[tensor.getMajor()]);
  Indices rows = indicesOf(load.getSubscripts());
  rows.set_subtract(along);
  Variation variation;
  // A guard must leave the load equal on the same blocks.
  auto changesWithRows = [&](const std::pair<Value, int64_t> &entry) {
    return rows.contains(entry.first) && entry.second % variation.grain(load, entry.first) == 0;
  };
  llvm::erase_if(guards, [&](Guard guard) {
    return !llvm::all_of(variation.of(guard.condition), changesWithRows) ||
           llvm::any_of(sliceOf(guard.condition), isReduction);
  });
  if (along.empty() || guards.empty())
    return {};

  Builder builder(load);
  Int isWanted = builder.i1(true);
  for (auto [condition, holds] : guards)
    isWanted = isWanted & (builder(condition) ^ builder.i1(!holds));
  OpOperand &row = load.getSubscriptsMutable()[axis];
  row.set(isWanted.select(builder(row.get()).clampTo(tensor.getShape()[axis]), -1));
  load.setPadded(1U << axis);
  return guards;
}

/// Whether `user` chooses between `value` and 0 by conditions that are all among `guards`.
bool selectsZero(Operation *user, Value value, const Guards &guards) {
  auto select = dyn_cast<arith::SelectOp>(user);
  if (!select)
    return false;
  bool holds = select.getTrueValue() == value;
  return matchPattern(holds ? select.getFalseValue() : select.getTrueValue(), m_PosZeroFloat()) &&
         llvm::all_of(with({}, select.getCondition(), holds),
                      [&](Guard guard) { return llvm::is_contained(guards, guard); });
}

/// The guarded load is 0 already, so a select of 0 need not run at each element. One behind a
/// product moves to the other factor, such as the row's weight.
void dropSelects(Value load, const Guards &guards) {
  for (Operation *user : llvm::to_vector(load.getUsers()))
    if (selectsZero(user, load, guards))
      user->getResult(0).replaceAllUsesWith(load);
  for (Operation *user : llvm::to_vector(load.getUsers())) {
    if (!isa<arith::MulFOp>(user) || !user->hasOneUse() ||
        !selectsZero(*user->user_begin(), user->getResult(0), guards))
      continue;
    Operation *select = *user->user_begin();
    OpOperand &weight = user->getOpOperand(user->getOperand(0) == load ? 1 : 0);
    select->getResult(0).replaceAllUsesWith(user->getResult(0));
    select->replaceUsesOfWith(user->getResult(0), weight.get());
    weight.set(select->getResult(0));
  }
}

/// With more choices present, or too few points to fill the device, loading all rows at once is
/// quicker than loading each in its own branch.
constexpr double kRareShare = 0.25, kManyPoints = 1 << 21;

/// Turns each `total + select(c, term, 0)` with a guarded load into `select(c, total + term,
/// total)`, which becomes a branch. A total that starts from 0 is never -0, so no bit changes.
void skipRareSteps(alg::LaunchOp launch, double share) {
  for (arith::AddFOp add : collect<arith::AddFOp>(launch)) {
    Value total = add.getLhs();
    auto step = add.getRhs().getDefiningOp<arith::SelectOp>();
    if (!step || !(matchPattern(total, m_PosZeroFloat()) || isRare(total.getDefiningOp())) ||
        total.getDefiningOp<alg::LoadOp>() || typicalPoints(Variation().of(add)) < kManyPoints)
      continue;
    bool holds = matchPattern(step.getFalseValue(), m_PosZeroFloat());
    Value term = holds ? step.getTrueValue() : step.getFalseValue();
    auto loads = llvm::filter_to_vector(findInSlice<alg::LoadOp>(term),
                                        std::mem_fn(&alg::LoadOp::getPadded));
    if (loads.empty() || !(holds || matchPattern(step.getTrueValue(), m_PosZeroFloat())))
      continue;
    Builder builder(add);
    Int counts = builder(step.getCondition()) ^ builder.i1(!holds);
    auto update = arith::SelectOp::create(builder, counts,
                                          arith::AddFOp::create(builder, total, term), total);
    add.replaceAllUsesWith(update.getResult());
    markRare(update, share);
    for (alg::LoadOp load : loads)
      markRare(load, share);
    add.erase();
    if (step.use_empty())
      step.erase();
  }
}

struct GuardLoads : impl::GuardLoadsBase<GuardLoads> {
  void runOnOperation() override {
    for (alg::LaunchOp launch : getOperation().getOps<alg::LaunchOp>()) {
      if (!launch.getOps<alg::ContractOp>().empty())
        continue;
      Demand demand(*launch.getBody());
      SmallVector<std::pair<Value, Guards>> guarded;
      for (alg::LoadOp load : collect<alg::LoadOp>(launch))
        if (std::optional<unsigned> axis = findRowAxis(load); axis && load.getType().isF32())
          guarded.emplace_back(load, guardLoad(load, *axis, demand.of(load)));
      sortTopologically(launch.getBody());
      // The branches want tiles of one row, which a reduction may not suit.
      if (double share = presentShare(getOperation());
          share <= kRareShare && launch.getOps<alg::ReduceOp>().empty())
        skipRareSteps(launch, share);
      for (const auto &[load, guards] : guarded)
        dropSelects(load, guards);
      sortTopologically(launch.getBody());
    }
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
