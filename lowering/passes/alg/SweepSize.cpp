// Replaces a kernel's default variant by a ladder of them.

#include "lowering/passes/alg/SweepSize.h"

#include "lowering/passes/alg/Passes.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_SWEEPSIZE
#include "lowering/passes/alg/Passes.h.inc"

namespace {

alg::SizeOp sizeFor(const Sweep &sweep, alg::KernelOp kernel) {
  SmallVector<alg::SizeOp> sizes = collect<alg::SizeOp>(kernel);
  if (!sweep.isIndex)
    return *llvm::find_if(sizes, [&](alg::SizeOp size) { return size.getName() == sweep.name; });
  auto builder = OpBuilder::atBlockBegin(kernel.getBody());
  if (!sizes.empty())
    builder.setInsertionPointAfter(sizes.back());
  return alg::SizeOp::create(builder, kernel.getLoc(), sweep.name, nullptr);
}

/// Earlier variants have taken every value below the first range.
Value holdsIn(ArrayRef<Range> ranges, Int value, Builder &builder) {
  Int holds = builder.i32(ranges.front().last) >= value;
  for (Range range : ranges.drop_front())
    holds = holds | ((value >= range.first) & (builder.i32(range.last) >= value));
  return holds;
}

struct SweepSize : impl::SweepSizeBase<SweepSize> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto kernel = cast<alg::KernelOp>(module.getBody()->back());
    FailureOr<Ladder> ladder = planLadder(kernel, swept, {smCount, bandwidth, batchInvariant});
    if (failed(ladder))
      return signalPassFailure();
    OpBuilder builder(kernel);
    for (const Ranges &ranges : ladder->rungs)
      dedicate(cast<alg::KernelOp>(builder.clone(*kernel)), {ladder->sweep, ranges});
    kernel.erase();
    addConditions(module, ladder->sweep);
  }
};

} // namespace

FailureOr<Ladder> planLadder(alg::KernelOp kernel, StringRef name, const Options &options) {
  return planLadder(
      kernel, name, [&](alg::KernelOp hinted) { return withLaunches(hinted, options); }, options);
}

void dedicate(alg::KernelOp kernel, const Service &service) {
  service.attachTo(kernel);
  service.sweep.planFor(kernel, service.sweep.median(service.ranges));
}

void addConditions(ModuleOp module, const Sweep &sweep, ArrayRef<Range> reserved) {
  for (alg::KernelOp kernel : module.getOps<alg::KernelOp>()) {
    alg::SizeOp size = sizeFor(sweep, kernel);
    Builder builder(size);
    builder.setInsertionPointAfter(collect<alg::TensorOp>(kernel).back());
    Int value = builder(size);
    std::optional<Service> service = Service::of(kernel);
    if (service && kernel->getNextNode())
      alg::WhenOp::create(builder, holdsIn(service->ranges, value, builder));
    for (Range range : service ? ArrayRef<Range>() : reserved)
      alg::WhenOp::create(builder, (value < range.first) | (value > range.last));
  }
}

} // namespace octile::lowering
