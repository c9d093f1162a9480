// Programmatic dependent launch: lets a launch start while the stream's previous kernel still runs,
// and lets the next kernel start during this one.
//
// A role waits for the previous kernel before it first writes global data, or reads any that is not
// settled. So a later launch of a kernel can count its experts' tiles, and fill its ring with
// weights, while the launch before it still runs. The next kernel is released once the last load
// has been issued. Any sooner, and its waiting CTAs would slow this one down.

#include "lowering/analysis/Settled.h"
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
    bool releases = role.getSolo() || roles.size() == 1;
    Block *body = role.getBody();
    bool holdsBack = role.getSolo() && Schedule::of(launch).prefetch == 0;
    Builder builder(role.getLoc(), body,
                    holdsBack ? body->begin() : llvm::find_if_not(*body, [](Operation &op) {
                      return readsOnlySettled(&op);
                    }));
    // What counts as settled for the next launch relies on a wait ahead of each release.
    if (releases || builder.getInsertionPoint() != body->end())
      sm90::GridWaitOp::create(builder);
    // A launch with no loader has short CTAs, so each releases the next kernel at once. That starts
    // only when the last wave has done so.
    if (role.getSolo())
      builder.setInsertionPointToEnd(body);
    if (releases)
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
