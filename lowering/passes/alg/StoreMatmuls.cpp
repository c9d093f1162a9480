// Stores a matmul's result where that is cheaper than computing it again.
//
// Which launches need a matmul shows only once the reductions behind it have been placed. So this
// pass places them on a copy of the kernel, and counts.

#include "lowering/analysis/Operands.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/analysis/Typical.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Target.h"

#include <cmath>

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_STOREMATMULS
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// Ties a contraction in the copy to its original.
constexpr StringLiteral kOrigin = "origin";
/// The share of the tensor cores' peak that a good schedule reaches.
constexpr double kEfficiency = 0.7;

double typicalPoints(const Indices &indices) {
  double points = 1;
  for (Value index : indices)
    points *= static_cast<double>(typicalValue(extentOf(index)));
  return points;
}

/// The share of a product that is wanted. Experts divide its rows among them.
double wantedShare(alg::ContractOp contract) {
  Indices groups = indicesOf(contract.getResult());
  groups.set_subtract(axesOf(contract));
  return isPartlyWanted(contract) ? 1 / typicalPoints(groups) : 1;
}

/// How often its launch computes a contraction: once for each value of the indices that it lacks.
double timesComputed(alg::ContractOp contract) {
  Indices others;
  others.insert_range(contract->getBlock()->getOps<alg::IndexOp>());
  others.set_subtract(indicesOf(contract->getOperands()));
  others.remove_if(isFolded);
  // A second K loop, as LoRA has, follows the first and does not enclose it.
  for (alg::ContractOp other : contract->getBlock()->getOps<alg::ContractOp>())
    others.remove(other.getOver());
  // A condition leaves about one value of an owner.
  for (alg::StoreOp store : contract->getBlock()->getOps<alg::StoreOp>())
    others.set_subtract(indicesOf(store.getConditions()));
  return typicalPoints(others);
}

/// Whether a reduction takes the rows that all experts share, and gives each expert a result. A
/// workspace would then keep its axis for the experts, with room for all the rows of each.
bool isReducedByOwner(alg::ContractOp contract) {
  Indices lhs = indicesOf(contract.getLhs());
  Indices rhs = indicesOf(contract.getRhs());
  return llvm::any_of(contract->getBlock()->getOps<alg::ReduceOp>(), [&](alg::ReduceOp reduce) {
    auto isOwner = [&](Value index) {
      return !llvm::is_contained(reduce.getOver(), index) &&
             !llvm::is_contained(axesOf(contract), index) &&
             lhs.contains(index) != rhs.contains(index);
    };
    return llvm::any_of(indicesOf(reduce.getConditions()), isOwner) &&
           sliceOf(reduce.getValue()).contains(contract);
  });
}

/// The last value of the matmul's epilogue through which all its uses pass.
Value findNarrows(alg::ContractOp contract) {
  Indices indices = indicesOf(contract.getResult());
  Value narrows = contract;
  llvm::SmallPtrSet<Operation *, 8> waiting(llvm::from_range, contract->getUsers());
  for (Operation *op = contract->getNextNode(); op; op = op->getNextNode()) {
    if (!waiting.erase(op))
      continue;
    if (isa<alg::StoreOp>(op) || !same(indicesOf(op->getResult(0)), indices) ||
        llvm::any_of(sliceOf(op->getResult(0)), llvm::IsaPred<alg::ReduceOp>))
      break;
    if (waiting.empty() && op->getResult(0).getType().isF32() && !isa<alg::RoundOp>(op))
      narrows = op->getResult(0);
    waiting.insert_range(op->getUsers());
  }
  return narrows;
}

/// A store of all of `value` to an output, if every other use wants just what that store leaves.
alg::StoreOp findOutput(Value value) {
  Indices indices = indicesOf(value);
  for (Operation *user : value.getUsers()) {
    auto store = dyn_cast<alg::StoreOp>(user);
    if (!store || !store.getConditions().empty() ||
        store.getSubscripts().size() != indices.size() ||
        !same(Indices(llvm::from_range, store.getSubscripts()), indices))
      continue;
    alg::TensorOp tensor = alg::declarationOf(store.getTensor());
    auto seesStored = [&](Operation *other) {
      auto round = dyn_cast<alg::RoundOp>(other);
      return other == user || tensor.getFormat() == alg::Format::F32 ||
             (round && round.getFormat() == tensor.getFormat());
    };
    if (tensor.getAccess() == alg::Access::Output && llvm::all_of(value.getUsers(), seesStored))
      return store;
  }
  return {};
}

void readBack(alg::StoreOp store) {
  Value value = store.getValue();
  store->moveAfter(value.getDefiningOp());
  Builder builder(store);
  builder.setInsertionPointAfter(store);
  Value stored = alg::LoadOp::create(builder, store.getTensor(), store.getSubscripts());
  value.replaceAllUsesExcept(stored, store);
  for (Operation *user : llvm::to_vector(stored.getUsers()))
    if (auto round = dyn_cast<alg::RoundOp>(user);
        round && round.getFormat() == store.getTensor().getType().getFormat())
      round.replaceAllUsesWith(stored);
}

struct StoreMatmuls : impl::StoreMatmulsBase<StoreMatmuls> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<alg::ContractOp> contracts = collect<alg::ContractOp>(getOperation());
    if (contracts.empty())
      return;
    FailureOr<SmallVector<double>> times = countComputations(contracts.size());
    if (failed(times))
      return signalPassFailure();
    // Several matmuls may meet in one value, as a gate and its up projection do.
    // Like the bytes below, the savings are scaled up to the whole product.
    llvm::MapVector<Value, double> savings;
    for (auto [contract, count] : llvm::zip_equal(contracts, *times))
      if (count > 1 && meetsOwnMaximum(contract))
        savings[findNarrows(contract)] = HUGE_VAL;
      else if (count > 1 && !isReducedByOwner(contract))
        savings[findNarrows(contract)] +=
            (count - 1) * microsecondsOf(contract) / wantedShare(contract);
    for (auto [value, saving] : savings) {
      alg::StoreOp output = findOutput(value);
      double bytes = output ? alg::bitWidth(output.getTensor().getType().getFormat()) / 8.0
                            : 2 * sizeof(float);
      if (saving <= typicalPoints(indicesOf(value)) * bytes / bytesPerMicrosecond())
        continue;
      if (output)
        readBack(output);
      else
        cut(value);
    }
    eraseDeadOps(getOperation());
  }

  FailureOr<SmallVector<double>> countComputations(size_t count) {
    alg::KernelOp copy = getOperation().clone();
    getOperation().getBody()->push_back(copy);
    for (auto [number, contract] : llvm::enumerate(collect<alg::ContractOp>(copy)))
      contract->setAttr(kOrigin, OpBuilder(copy).getI64IntegerAttr(static_cast<int64_t>(number)));
    OpPassManager placement(alg::KernelOp::getOperationName());
    placement.addPass(createInsertWorkspaces());
    placement.addPass(createGroupLaunches());
    if (failed(runPipeline(placement, copy)))
      return failure();
    SmallVector<double> times(count);
    for (alg::ContractOp contract : collect<alg::ContractOp>(copy))
      times[contract->getAttrOfType<IntegerAttr>(kOrigin).getInt()] += timesComputed(contract);
    copy.erase();
    return times;
  }

  double bytesPerMicrosecond() const { return static_cast<double>(bandwidth) * 1e3; }

  double microsecondsOf(alg::ContractOp contract) const {
    auto width = static_cast<double>(elementBytes(contract.getLhs()));
    double arithmetic =
        width * typicalPoints(indicesOf(contract->getOperands())) * wantedShare(contract) /
        (kEfficiency * Target::of(contract).peakMultiplies() * static_cast<double>(smCount));
    // Storing changes the order of later sums, so the choice must not depend on the row count.
    // Arithmetic and the result's bytes both grow with the rows, but the weights' bytes do not.
    if (batchInvariant)
      return arithmetic;
    double bytes =
        typicalPoints(indicesOf(contract.getLhs())) + typicalPoints(indicesOf(contract.getRhs()));
    return std::max(arithmetic, width * bytes / bytesPerMicrosecond());
  }
};

} // namespace
} // namespace octile::lowering
