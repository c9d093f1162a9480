// Programmatic dependent launch: lets a launch start while the stream's previous kernel still runs,
// and lets the next kernel start during this one.
//
// A role waits for the previous kernel before it first writes global data, or reads any that is not
// settled. So a later launch of a kernel can count its experts' tiles, and fill its ring with
// weights, while the launch before it still runs.
//
// A matmul releases the next kernel once its last load has been issued. Any sooner, and that one's
// waiting CTAs would slow it down. But a launch that can fill its ring is released at once, so that
// it takes over each SM that falls idle, and keeps the memory busy through this one's last wave.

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

/// The first op of a role that must follow the wait.
Block::iterator findFirstDependent(pipe::RoleOp role) {
  if (role.getSolo() && Schedule::of(role).prefetch == 0)
    return role.getBody()->begin();
  return llvm::find_if_not(*role.getBody(), [](Operation &op) { return readsOnlySettled(&op); });
}

bool hasLoaderThatNeverWaits(alg::LaunchOp launch) {
  return llvm::any_of(launch.getOps<pipe::RoleOp>(), [](pipe::RoleOp role) {
    return role.getSolo() && !role.getEarly() && findFirstDependent(role) == role.getBody()->end();
  });
}

void orderLaunch(alg::LaunchOp launch, alg::LaunchOp next) {
  auto roles = llvm::to_vector(launch.getOps<pipe::RoleOp>());
  // A launch with no loader has short CTAs, so each releases the next kernel at once too. That
  // starts only when the last wave has done so.
  bool atOnce = llvm::none_of(roles, std::mem_fn(&pipe::RoleOp::getSolo)) ||
                (next && hasLoaderThatNeverWaits(next));
  for (pipe::RoleOp role : roles) {
    if (role.getEarly())
      continue;
    bool releases = atOnce ? role == roles.front() : role.getSolo();
    Builder builder(role.getLoc(), role.getBody(), findFirstDependent(role));
    // What counts as settled for the next launch relies on a wait ahead of each release.
    if (releases || builder.getInsertionPoint() != role.getBody()->end())
      sm90::GridWaitOp::create(builder);
    if (!atOnce)
      builder.setInsertionPointToEnd(role.getBody());
    if (releases)
      sm90::GridReleaseOp::create(builder);
  }
}

struct OrderLaunches : impl::OrderLaunchesBase<OrderLaunches> {
  void runOnOperation() override {
    auto launches = llvm::to_vector(getOperation().getOps<alg::LaunchOp>());
    for (auto [number, launch] : llvm::enumerate(launches))
      if (Schedule::of(launch).dependent)
        orderLaunch(launch, number + 1 < launches.size() ? launches[number + 1] : nullptr);
  }
};

} // namespace
} // namespace octile::lowering
