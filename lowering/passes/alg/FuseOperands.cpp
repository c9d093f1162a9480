// Lets a matmul compute an operand itself, where an earlier launch would leave it in a workspace.
//
// That saves the launch and the round trip, but each tile that shares the operand's rows repeats
// the work. So it pays for a few rows and not for many, and the cost model compares the two plans.
// FP8 that is only widened is always fused: its copy would be twice the size of the weights.

#include "lowering/analysis/Operands.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/schedule/Directives.h"
#include "lowering/schedule/Sections.h"
#include "lowering/schedule/variants/Sweep.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_FUSEOPERANDS
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// The microseconds of a cast's own launch that are hidden, as the matmul behind it starts early
/// and fills its ring with weights.
constexpr double kHiddenTime = 0.8;
/// If both of a tile's axes are longer than this, too many tiles would repeat the work.
constexpr int64_t kMostRows = 256;
constexpr double kNever = std::numeric_limits<double>::infinity();

alg::LaunchOp launchOf(Operation *op) { return op->getParentOfType<alg::LaunchOp>(); }

/// Whether a tensor is a workspace that holds one value wherever it is read.
bool holdsValue(alg::TensorOp tensor) {
  SmallVector<alg::StoreOp> stores = storesOf(tensor);
  return (tensor.getCopy() || tensor.getPartial()) && stores.size() == 1 &&
         !stores.front().getAtomic();
}

/// The store that a load reads, if its launch has no matmul and could as well run later.
alg::StoreOp findWriter(alg::LoadOp load) {
  alg::TensorOp tensor = alg::declarationOf(load.getTensor());
  if (!holdsValue(tensor) || load.getStrided())
    return {};
  alg::StoreOp store = storesOf(tensor).front();
  alg::LaunchOp writer = launchOf(store);
  auto isSettled = [&](alg::LoadOp read) {
    return !read.getOld() &&
           llvm::all_of(storesOf(alg::declarationOf(read.getTensor())), [&](alg::StoreOp other) {
             return launchOf(other)->isBeforeInBlock(writer);
           });
  };
  bool canMove = writer.getOps<alg::ContractOp>().empty() &&
                 llvm::all_of(findInSlice<alg::LoadOp>(store.getValue()), isSettled);
  return canMove ? store : nullptr;
}

/// `value` as the blocks of something, and their size.
std::pair<Value, int64_t> asBlocks(Value value) {
  auto blocks = value.getDefiningOp<arith::FloorDivSIOp>();
  std::optional<int64_t> size = blocks ? getConstantIntValue(blocks.getRhs()) : std::nullopt;
  return size ? std::pair(blocks.getLhs(), *size) : std::pair(value, int64_t{1});
}

/// Rewrites a matmul's launch so that it computes the operands along one axis, and their scales.
class Fusion {
public:
  Fusion(alg::LaunchOp launch, unsigned side) : problem(*Problem::analyse(launch)), side(side) {}

  /// Fails, with the launch half rewritten, unless it has such operands and can compute them all.
  LogicalResult run() {
    for (alg::ContractOp contract : problem.contracts) {
      std::array<Value, 2> axes = axesOf(contract);
      OpOperand &use = contract->getOpOperand(axes[0] == row() ? 0 : 1);
      auto load = use.get().getDefiningOp<alg::LoadOp>();
      alg::StoreOp store = load ? findWriter(load) : nullptr;
      if (!store)
        continue;
      Value value = recompute(load, store);
      if (!value)
        return failure();
      Value &rounded = roundings[{value, formatOf(load)}];
      if (Builder builder(load); !rounded)
        rounded = alg::RoundOp::create(builder, value, formatOf(load));
      use.set(rounded);
      if (sourcesOf(rounded, row(), over()).empty() || axesOf(contract) != axes)
        return failure();
      readsWorkspace |= llvm::any_of(sourcesOf(rounded, row(), over()), [](alg::LoadOp source) {
        return alg::declarationOf(source.getTensor()).isWorkspace();
      });
      onlyWidens &= value.getDefiningOp<alg::LoadOp>() && elementBytes(value) < elementBytes(load);
    }
    for (alg::ContractOp contract : problem.contracts)
      for (alg::LoadOp load : findInSlice<alg::LoadOp>(contract.getScales()))
        fuseScale(load, contract);
    eraseDeadOps(problem.launch);
    return success(!roundings.empty());
  }

  bool onlyWidens = true;
  bool readsWorkspace = false;

private:
  Value row() const { return problem.axes[side].index; }
  Value over() const { return problem.sum.index; }

  /// A scale from the operand's own launch, such as a quantiser's, comes with it.
  void fuseScale(alg::LoadOp load, alg::ContractOp contract) {
    alg::StoreOp store = findWriter(load);
    auto isOfRows = [&](Value scale) {
      Variation variation;
      return !sliceOf(scale).contains(load) ||
             (variation.grain(scale, row()) == 1 &&
              variation.grain(scale, problem.axes[1 - side].index) == 0);
    };
    if (!store || !copies.contains(launchOf(store)) ||
        !llvm::all_of(contract.getScales(), isOfRows))
      return;
    if (Value value = recompute(load, store))
      load.replaceAllUsesWith(value);
  }

  /// Makes the writer's index in `written` stand for what gives `read`.
  static LogicalResult bind(Value written, Value read, IRMapping &mapping) {
    auto [from, size] = asBlocks(written);
    auto [to, readSize] = asBlocks(read);
    if (!to.getDefiningOp<alg::IndexOp>() || size != readSize)
      return failure();
    // A store that is constant on blocks has an index that counts them.
    auto start = from.getDefiningOp<arith::MulIOp>();
    if (start && getConstantIntValue(start.getRhs()) == size) {
      mapping.map(start.getLhs(), read);
      return success();
    }
    if (!from.getDefiningOp<alg::IndexOp>() ||
        !isEqualConstantIntOrValue(extentOf(from), extentOf(to)) ||
        (mapping.contains(from) && mapping.lookup(from) != to))
      return failure();
    mapping.map(from, to);
    return success();
  }

  /// A warp holds a few rows of one k-block, so it can reduce only blocks of a row.
  bool canCompute(Operation *op, const IRMapping &mapping) const {
    if (auto reduce = dyn_cast<alg::ReduceOp>(op)) {
      Value index = reduce.getOver().size() == 1 ? reduce.getOver().front() : Value();
      int64_t block = Variation().ofAll(reduce.getWithin()).lookup(index);
      return block != 0 && gpu::kStep % block == 0 && mapping.lookupOrNull(index) == over();
    }
    return !isa<alg::FoldOp>(op) && (!isa<alg::IndexOp>(op) || mapping.contains(op->getResult(0)));
  }

  /// What `store` has left where `load` reads, or null if a k-block is not enough to compute it.
  Value recompute(alg::LoadOp load, alg::StoreOp store) {
    IRMapping &mapping = copies[launchOf(store)];
    for (auto [written, read] : llvm::zip_equal(store.getSubscripts(), load.getSubscripts()))
      if (failed(bind(written, read, mapping)))
        return {};
    if (!llvm::all_of(sliceOf(store.getValue()),
                      [&](Operation *op) { return canCompute(op, mapping); }))
      return {};
    Builder builder(load);
    Value value = instantiate(builder, store.getValue(), launchOf(store).getRegion(), mapping);
    // The copies are shared, and an earlier reader's may lie behind this one.
    for (Operation *op : sliceOf(value))
      if (op->getBlock() == load->getBlock() && load->isBeforeInBlock(op))
        op->moveBefore(load);
    return value;
  }

  Problem problem;
  unsigned side;
  /// For each launch that wrote an operand, its values in this one.
  DenseMap<Operation *, IRMapping> copies;
  DenseMap<std::pair<Value, alg::Format>, Value> roundings;
};

/// The workspaces that only `launch` reads.
SmallVector<alg::TensorOp> readOnlyBy(alg::LaunchOp launch) {
  return llvm::filter_to_vector(launch->getBlock()->getOps<alg::TensorOp>(), [&](auto tensor) {
    SmallVector<alg::LoadOp> loads = loadsOf(tensor);
    return holdsValue(tensor) && !loads.empty() &&
           llvm::all_of(loads, [&](alg::LoadOp load) { return launchOf(load) == launch; });
  });
}

/// What a launch asks at the largest size that its variant serves, where fusing can lose the most.
FailureOr<Problem> atLargestSize(alg::LaunchOp launch) {
  std::optional<Service> service = Service::of(launch->getParentOfType<alg::KernelOp>());
  if (!service)
    return Problem::analyse(launch);
  int64_t last = std::min(service->ranges.back().last, service->sweep.cells().back().last);
  return service->sweep.analyse(launch, {{last, last}});
}

struct FuseOperands : impl::FuseOperandsBase<FuseOperands> {
  using Base::Base;

  void runOnOperation() override {
    // Whatever is wrong with a launch or its directives, `resolve-schedule` reports it.
    ScopedDiagnosticHandler quiet(&getContext(), [](Diagnostic &) {});
    for (alg::LaunchOp launch :
         llvm::filter_to_vector(getOperation().getOps<alg::LaunchOp>(), multipliesCopy))
      for (unsigned side : {0, 1})
        launch = choose(launch, side);
    eraseDeadOps(getOperation());
  }

  static bool multipliesCopy(alg::LaunchOp launch) {
    return !launch.getOps<alg::ContractOp>().empty() &&
           llvm::any_of(launch.getOps<alg::LoadOp>(),
                        [](alg::LoadOp load) { return findWriter(load); });
  }

  /// Keeps `stored`, or replaces it by a launch that computes the operands along one axis.
  alg::LaunchOp choose(alg::LaunchOp stored, unsigned side) {
    FailureOr<Problem> problem = atLargestSize(stored);
    FailureOr<SmallVector<alg::DirectiveOp>> directives = directivesOf(stored);
    if (failed(problem) || failed(directives))
      return stored;
    FailureOr<Overrides> overrides = Overrides::parse(*directives, *problem);
    if (failed(overrides))
      return stored;

    auto fused = cast<alg::LaunchOp>(OpBuilder(stored).clone(*stored));
    Fusion fusion(fused, side);
    // The layout orders the additions of a sum, so its bits would depend on the choice.
    bool isPossible = succeeded(fusion.run()) && !(batchInvariant &&
                                                   collect<alg::ReduceOp>(fused).size() >
                                                       collect<alg::ReduceOp>(stored).size() &&
                                                   addsInTile(fused));
    SmallVector<alg::TensorOp> spared = readOnlyBy(stored);
    auto isFaster = [&] {
      if (fusion.onlyWidens)
        return timeOf(fused, *directives) < kNever;
      // The tiles of a batch or of experts are planned from guesses. And the model has not been
      // checked on a cast between two matmuls, whose launch also lets the second one's weights
      // arrive.
      if (!problem->groups.empty() || fusion.readsWorkspace ||
          std::min(problem->axes[0].typical, problem->axes[1].typical) > kMostRows)
        return false;
      double saved = timeOfWriters(spared);
      return saved > 0 && timeOf(fused, *directives) < timeOf(stored, *directives) + saved;
    };
    std::optional<int64_t> asked = overrides->get(&Schedule::fuse);
    if (!isPossible || !(asked ? *asked != 0 : isFaster())) {
      if (isPossible)
        markUnfused(stored);
      fused.erase();
      return stored;
    }
    stored.erase();
    for (alg::TensorOp workspace : spared) {
      eraseStore(storesOf(workspace).front());
      workspace.erase();
    }
    return fused;
  }

  /// The time of the launches that write nothing but these workspaces.
  double timeOfWriters(ArrayRef<alg::TensorOp> workspaces) {
    auto isSpared = [&](alg::StoreOp store) {
      return llvm::is_contained(workspaces, alg::declarationOf(store.getTensor()));
    };
    double time = 0;
    for (alg::LaunchOp launch : getOperation().getOps<alg::LaunchOp>())
      if (llvm::all_of(launch.getOps<alg::StoreOp>(), isSpared))
        time += timeOf(launch, {}) - (dependentLaunch ? kHiddenTime : 0);
    return time;
  }

  double timeOf(alg::LaunchOp launch, ArrayRef<alg::DirectiveOp> directives) {
    FailureOr<Problem> problem = atLargestSize(launch);
    if (failed(problem))
      return kNever;
    auto ranked =
        rankSchedules(*problem, directives, {smCount, bandwidth, batchInvariant, dependentLaunch});
    return failed(ranked) ? kNever : ranked->front().estimate.time;
  }
};

} // namespace
} // namespace octile::lowering
