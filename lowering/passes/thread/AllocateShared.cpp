// Gives each shared buffer its offset. All live as long as the CTA, so they lie end to end, and
// with the most strictly aligned first there is no gap between them.

#include "lowering/passes/thread/Passes.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Target.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_ALLOCATESHARED
#include "lowering/passes/thread/Passes.h.inc"

namespace {

LogicalResult allocate(alg::LaunchOp launch) {
  SmallVector<thread::AllocOp> buffers = collect<thread::AllocOp>(launch);
  llvm::stable_sort(buffers, [](thread::AllocOp lhs, thread::AllocOp rhs) {
    return lhs.getAlignment() > rhs.getAlignment();
  });
  uint64_t end = 0;
  for (thread::AllocOp buffer : buffers) {
    end = llvm::alignTo(end, buffer.getAlignment());
    buffer.setOffset(end);
    end += buffer.getBytes();
  }

  Schedule schedule = Schedule::of(launch);
  schedule.sharedBytes = static_cast<int64_t>(end);
  schedule.attachTo(launch);
  const Target &target = Target::of(launch);
  if (schedule.sharedBytes <= target.sharedLimit(1))
    return success();
  InFlightDiagnostic error = emitError(launch.getLoc())
                             << "this kernel needs " << llvm::divideCeil(end, 1024)
                             << " KiB of shared memory; " << target.name << " has "
                             << target.sharedLimit(1) / 1024 << " KiB";
  error.attachNote() << "give it a smaller tile or fewer stages";
  return error;
}

struct AllocateShared : impl::AllocateSharedBase<AllocateShared> {
  void runOnOperation() override {
    for (alg::LaunchOp launch : getOperation().getOps<alg::LaunchOp>())
      if (failed(allocate(launch)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace octile::lowering
