// Makes each launch a GPU function, whose parameters the host computes.
//
// The parameters are the run-time sizes, and the tensors' maps, addresses and strides. Arithmetic
// on sizes is copied in, where the back end can see through it.

#include "lowering/passes/thread/Passes.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"

#include "mlir/Transforms/RegionUtils.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_OUTLINELAUNCHES
#include "lowering/passes/thread/Passes.h.inc"

namespace {

class Outlining {
public:
  explicit Outlining(alg::LaunchOp launch)
      : launch(launch), schedule(Schedule::of(launch)), host(launch),
        device(launch.getLoc(), launch.getBody(), launch.getBody()->begin()) {}

  void run(StringRef name) {
    Value work = lowerWorker();
    launch.walk([&](Operation *op) {
      if (isa<sm90::TensorMapOp, thread::AddressOp, thread::StrideOp, thread::ScalarOp>(op))
        moveToHost(op);
    });
    copySizesIn();

    auto function = thread::LaunchOp::create(
        host, name, work, parameters, schedule.threads, schedule.clusterSize(),
        schedule.sharedBytes, schedule.occupancy, schedule.waves, schedule.dependent != 0);
    function.getRegion().takeBody(launch.getRegion());
    launch.erase();
  }

private:
  /// Returns the amount of work, as the host computes it.
  Value lowerWorker() {
    tile::WorkerOp worker = *launch.getOps<tile::WorkerOp>().begin();
    IRMapping copies;
    Value work = instantiate(host, worker.getWork(), launch.getRegion(), copies);
    Builder builder(worker);
    auto clusters = [&](thread::Special kind) -> Value {
      return builder(thread::SpecialOp::create(builder, kind)) / schedule.clusterSize();
    };
    worker.replaceAllUsesWith(
        ValueRange{clusters(thread::Special::Cta), clusters(thread::Special::Ctas)});
    worker.erase();
    eraseDeadOps(launch);
    return work;
  }

  Value addParameter(Value value) {
    parameters.push_back(value);
    return launch.getBody()->addArgument(value.getType(), value.getLoc());
  }

  /// Equal ops share a parameter. So do a tensor's addresses, with the strictest alignment.
  void moveToHost(Operation *op) {
    auto address = dyn_cast<thread::AddressOp>(op);
    auto [entry, isNew] =
        arguments.try_emplace({op->getOperand(0), address ? Attribute() : op->getAttrDictionary()});
    BlockArgument &argument = entry->second;
    if (isNew)
      argument = cast<BlockArgument>(addParameter(host.clone(*op)->getResult(0)));
    if (auto first = parameters[argument.getArgNumber()].getDefiningOp<thread::AddressOp>())
      first.setAlignment(std::max(first.getAlignment(), address.getAlignment()));
    op->getResult(0).replaceAllUsesWith(argument);
    op->erase();
  }

  void copySizesIn() {
    SetVector<Value> used;
    getUsedValuesDefinedAbove(launch.getRegion(), used);
    device.setInsertionPointToStart(launch.getBody());
    IRMapping copies;
    auto asParameter = [&](Operation *op) {
      return isa<alg::SizeOp>(op) ? addParameter(op->getResult(0)) : Value();
    };
    for (Value value : used)
      replaceAllUsesInRegionWith(
          value, instantiate(device, value, *launch->getParentRegion(), copies, asParameter),
          launch.getRegion());
  }

  alg::LaunchOp launch;
  Schedule schedule;
  Builder host;
  Builder device;
  SmallVector<Value> parameters;
  DenseMap<std::pair<Value, Attribute>, BlockArgument> arguments;
};

struct OutlineLaunches : impl::OutlineLaunchesBase<OutlineLaunches> {
  void runOnOperation() override {
    alg::KernelOp kernel = getOperation();
    // The variants of a kernel share a module, and so a name space.
    auto variant = std::distance(kernel->getBlock()->begin(), kernel->getIterator());
    for (auto [number, launch] : llvm::enumerate(collect<alg::LaunchOp>(kernel)))
      Outlining(launch).run(
          llvm::formatv("octile_{0}_{1}_{2}", kernel.getName(), variant, number).str());
    eraseDeadOps(kernel);
  }
};

} // namespace
} // namespace octile::lowering
