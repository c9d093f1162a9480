// Lets a launch start while the stream's previous kernel still runs, and the next under this one.
//
// A role waits for the previous kernel before it touches global data. The next kernel is let in
// once the last load has been issued: any sooner, and its waiting CTAs slow this one down.

#include "lowering/passes/thread/Passes.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_ORDERLAUNCHES
#include "lowering/passes/thread/Passes.h.inc"

namespace {

void orderLaunch(alg::LaunchOp launch) {
  auto roles = llvm::to_vector(launch.getOps<pipe::RoleOp>());
  for (pipe::RoleOp role : roles) {
    if (role.getEarly())
      continue;
    Builder builder(role.getLoc(), role.getBody(), role.getBody()->begin());
    sm90::GridWaitOp::create(builder);
    // Without a loader, a CTA is short, and only the last wave's release counts.
    if (role.getSolo())
      builder.setInsertionPointToEnd(role.getBody());
    if (role.getSolo() || roles.size() == 1)
      sm90::GridReleaseOp::create(builder);
  }
}

struct OrderLaunches : impl::OrderLaunchesBase<OrderLaunches> {
  void runOnOperation() override {
    for (alg::LaunchOp launch : getOperation().getOps<alg::LaunchOp>())
      if (Schedule::of(launch).dependent)
        orderLaunch(launch);
  }
};

} // namespace
} // namespace octile::lowering
