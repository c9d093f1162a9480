// Makes one program of a launch's roles: it initialises the barriers, shares out the registers, and
// branches to each warp's role.

#include "lowering/passes/thread/Passes.h"
#include "lowering/passes/thread/emit/Thread.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_LOWERROLES
#include "lowering/passes/thread/Passes.h.inc"

namespace {

class RoleLowering {
public:
  explicit RoleLowering(alg::LaunchOp launch)
      : launch(launch), schedule(Schedule::of(launch)), roles(launch.getOps<pipe::RoleOp>()),
        builder(launch.getLoc(), launch.getBody(), launch.getBody()->end()),
        warp(buildWarp(builder)) {
    for (pipe::RoleOp role : roles)
      warps += static_cast<int64_t>(role.getWarps());
    // `setmaxnreg` applies to whole warpgroups, so the CTA is padded to them.
    if (schedule.consumerRegisters != 0)
      warps = static_cast<int64_t>(llvm::alignTo(warps, gpu::kGroupWarps));
  }

  void run() {
    schedule.threads = warps * gpu::kLanes;
    schedule.attachTo(launch);
    if (roles.size() == 1)
      return enter(roles.front());

    initialise();
    auto first = static_cast<int64_t>(roles.front().getWarps());
    auto produce = [&] {
      setRegisters(schedule.producerRegisters, false);
      dispatch(ArrayRef(roles).drop_front(), first);
    };
    auto consume = [&] {
      setRegisters(schedule.consumerRegisters, true);
      enter(roles.front());
    };
    // The producers' branch comes first. In the other order, ptxas keeps the loader's state out of
    // the uniform registers.
    builder.when(warp >= first, produce, consume);
  }

private:
  void initialise() {
    SmallVector<std::pair<Value, uint64_t>> barriers;
    for (pipe::BarriersOp op : collect<pipe::BarriersOp>(launch)) {
      Builder declaration(op);
      Value memory =
          thread::AllocOp::create(declaration, op.getName(), op.getCount() * gpu::kBarrierBytes,
                                  gpu::kBarrierBytes, IntegerAttr());
      for (int64_t number = 0; std::cmp_less(number, op.getCount()); ++number)
        barriers.emplace_back(builder(memory) + number * gpu::kBarrierBytes, op.getArrivals());
      op.replaceAllUsesWith(memory);
      op.erase();
    }
    inWarp(0, [&] {
      for (auto [barrier, arrivals] : barriers)
        thread::BarrierInitOp::create(builder, barrier, arrivals);
      sm90::FenceOp::create(builder, sm90::FenceKind::BarrierInit);
    });
    inWarp(1, [&] { prefetchMaps(); });

    if (schedule.clusterSize() == 1) {
      thread::SyncThreadsOp::create(builder, 0, schedule.threads);
      return;
    }
    sm90::ClusterArriveOp::create(builder);
    sm90::ClusterWaitOp::create(builder);
  }

  void inWarp(int64_t number, function_ref<void()> body) {
    builder.when(warp.equals(number), [&] { inOneLane(builder, body); });
  }

  void prefetchMaps() {
    DenseSet<std::pair<Value, Attribute>> seen;
    SmallVector<sm90::TensorMapOp> maps = collect<sm90::TensorMapOp>(launch);
    for (sm90::TensorMapOp map : llvm::reverse(maps))
      if (seen.insert({map.getTensor(), map.getBoxAttr()}).second)
        sm90::TmaPrefetchOp::create(builder, builder.clone(*map)->getResult(0), ValueRange());
  }

  void setRegisters(int64_t count, bool increase) {
    if (count != 0)
      sm90::SetRegistersOp::create(builder, count, increase);
  }

  void dispatch(ArrayRef<pipe::RoleOp> rest, int64_t first) {
    if (rest.empty())
      return;
    pipe::RoleOp role = rest.front();
    int64_t end = first + static_cast<int64_t>(role.getWarps());
    builder.when(
        end == warps ? builder.i1(true) : warp < end, [&] { enter(role); },
        [&] { dispatch(rest.drop_front(), end); });
  }

  void enter(pipe::RoleOp role) {
    thread::RoleOp::create(builder, role.getName());
    auto body = [&] { inlineBlock(builder, role.getBody()); };
    if (role.getSolo())
      inOneLane(builder, body);
    else
      body();
    role.erase();
  }

  alg::LaunchOp launch;
  Schedule schedule;
  SmallVector<pipe::RoleOp> roles;
  Builder builder;
  Int warp;
  int64_t warps = 0;
};

struct LowerRoles : impl::LowerRolesBase<LowerRoles> {
  void runOnOperation() override {
    for (alg::LaunchOp launch : getOperation().getOps<alg::LaunchOp>())
      RoleLowering(launch).run();
  }
};

} // namespace
} // namespace octile::lowering
