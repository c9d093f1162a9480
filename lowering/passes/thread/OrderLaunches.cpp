// Programmatic dependent launch: lets a launch start while the stream's previous kernel still runs,
// and lets the next kernel start during this one.
//
// A role waits for the previous kernel before it touches global data. The next kernel is released
// once the last load has been issued. Any sooner, and its waiting CTAs would slow this one down.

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
    // A launch with no loader has short CTAs, so each releases the next kernel at once. That starts
    // only when the last wave has done so.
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
