// Turns each ring into shared buffers, mbarriers, and each role's current stage and parity.
//
// A stage has two barriers. `full` takes an arrival from each producer, and TMA's bytes. `empty`
// takes one from each consuming warp of each CTA that fills the stage. A role counts its stages,
// and flips its parity on each lap. A producer that uses cp.async arrives once for each thread. If
// the ring has a relay, it does so on a third barrier, `landed`, and the relay arrives in its
// place. Converters are such a relay, and the loader of their sources uses `landed` too.
//
// An mbarrier arrival does not wait for the warp's earlier shared loads, so the next copy could
// overwrite scales that a delayed load has not read yet. Scales therefore have two buffers, and
// laps alternate between them. By the time one is refilled, its readers have released a later
// stage, whose product had to wait for those loads. This is cheaper than a proxy fence before each
// release, or than making the arrival depend on the loads.

#include "lowering/passes/thread/Passes.h"
#include "lowering/passes/thread/emit/Thread.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_LOWERRINGS
#include "lowering/passes/thread/Passes.h.inc"

namespace {

/// A descriptor has no room for the CTA's rank, which a shared address carries above these bits.
constexpr int64_t kDescriptorAddress = 0x3FFFF;

int64_t paddedBytes(Type buffer) {
  return static_cast<int64_t>(llvm::alignTo(tile::sharedBytes(buffer), gpu::kTmaSharedAlignment));
}

/// A stage, and which of its two sets of scales the present lap uses.
struct Place {
  Int stage;
  Int lap;
};

/// A role's next stage, and the parity to wait for there.
class Cursor {
public:
  Cursor(pipe::RoleOp role, int64_t stages, int64_t firstParity)
      : stages(stages), firstParity(firstParity) {
    Builder builder(role.getLoc(), role.getBody(), role.getBody()->begin());
    // Hides the first stage's number from the back end. If it knew the stages of an unrolled loop,
    // it would keep every descriptor in a register.
    Int first = role.getSolo() ? builder.i32(0) : makeUniform(builder, builder.i32(0));
    stage = thread::VariableOp::create(builder, first);
    parity = thread::VariableOp::create(builder, builder.i32(firstParity));
  }

  /// Waits on the next stage's barrier in `barriers`, advances the cursor, and returns that stage.
  Place acquire(Builder &builder, Value barriers) const {
    return advance(builder, [&](Int stage, Int phase) { wait(builder, barriers, stage, phase); });
  }

  /// Passes the next stage, after `visit` has had it and its parity.
  Place advance(Builder &builder, function_ref<void(Int, Int)> visit) const {
    Int current = builder(thread::GetOp::create(builder, stage));
    Int phase = builder(thread::GetOp::create(builder, parity));
    visit(current, phase);
    Int laps = current.equals(stages - 1);
    thread::SetOp::create(builder, stage, laps.select(0, current + 1));
    thread::SetOp::create(builder, parity, laps.select(phase ^ 1, phase));
    return {current, phase ^ firstParity};
  }

  static void wait(Builder &builder, Value barriers, Int stage, Int phase) {
    thread::BarrierWaitOp::create(builder, stage * gpu::kBarrierBytes + barriers, phase);
  }

private:
  int64_t stages;
  int64_t firstParity;
  Value stage;
  Value parity;
};

class RingLowering {
public:
  explicit RingLowering(pipe::RingOp ring)
      : ring(ring), stages(static_cast<int64_t>(ring.getStages())),
        sharers(static_cast<int64_t>(ring.getSharers())), builder(ring) {
    for (pipe::RoleOp role : ring->getBlock()->getOps<pipe::RoleOp>()) {
      if (SmallVector<pipe::ProduceOp> produces = usesIn<pipe::ProduceOp>(role); !produces.empty())
        addProducer(role, produces.front());
      if (!usesIn<pipe::ConsumeOp>(role).empty())
        consumers.push_back(role);
      if (!usesIn<pipe::RelayOp>(role).empty())
        relay = role;
      for (pipe::ComputeOp compute : usesIn<pipe::ComputeOp>(role)) {
        relay = role;
        relayArrivals = role.getWarps() / compute.getTeams();
      }
    }
  }

  void run() {
    allocate();
    for (pipe::RoleOp role : producers) {
      // A fresh barrier counts as having completed the phase before its first.
      Cursor cursor(role, stages, 1);
      for (pipe::ProduceOp produce : usesIn<pipe::ProduceOp>(role))
        lower(produce, cursor, role.getSolo());
      if (sharers > 1 && role == producers.front())
        drain(role, cursor);
    }
    if (relay) {
      Cursor cursor(relay, stages, 0);
      for (pipe::RelayOp op : usesIn<pipe::RelayOp>(relay))
        lower(op, cursor);
      for (pipe::ComputeOp op : usesIn<pipe::ComputeOp>(relay))
        lower(op, cursor);
    }
    for (pipe::RoleOp role : consumers) {
      Cursor cursor(role, stages, 0);
      for (pipe::ConsumeOp consume : usesIn<pipe::ConsumeOp>(role))
        lower(consume, cursor);
    }
    ring.erase();
  }

private:
  /// A role's ops of one kind on this ring.
  template <typename Op>
  SmallVector<Op> usesIn(pipe::RoleOp role) {
    return llvm::filter_to_vector(collect<Op>(role), [&](Op op) { return op.getRing() == ring; });
  }

  void addProducer(pipe::RoleOp role, pipe::ProduceOp produce) {
    producers.push_back(role);
    if (!produce.getAsync()) {
      ++(produce.getRelayed() ? sourceLoaders : singleArrivals);
      return;
    }
    copyingThreads += role.getWarps() * gpu::kLanes;
    // Shared memory must outlive the copies that write it.
    Builder end(role.getLoc(), role.getBody(), role.getBody()->end());
    thread::CopyWaitOp::create(end);
  }

  void allocate() {
    for (auto [type, name] : llvm::zip_equal(ring.getBufferTypes(), ring.getNames())) {
      int64_t alignment =
          isa<tile::OperandType>(type) ? gpu::kSwizzleAlignment : gpu::kTmaSharedAlignment;
      memory.push_back(thread::AllocOp::create(builder, cast<StringAttr>(name).getValue(),
                                               stages * pipe::copiesOf(type) * paddedBytes(type),
                                               alignment, IntegerAttr()));
    }
    uint64_t warps = 0;
    for (pipe::RoleOp role : consumers)
      warps += role.getWarps();
    full = pipe::BarriersOp::create(builder, "full", stages,
                                    singleArrivals + (relay ? relayArrivals : copyingThreads));
    landed =
        relay ? pipe::BarriersOp::create(builder, "landed", stages, copyingThreads + sourceLoaders)
              : full;
    empty = pipe::BarriersOp::create(builder, "empty", stages, warps * sharers);
  }

  void resolveAddresses(ValueRange buffers, Place place) {
    for (auto [buffer, start] : llvm::zip_equal(buffers, memory)) {
      int64_t bytes = paddedBytes(buffer.getType());
      int64_t copies = pipe::copiesOf(buffer.getType());
      Int slot = copies == 1 ? place.stage : place.stage * copies + place.lap;
      for (Operation *user : llvm::make_early_inc_range(buffer.getUsers())) {
        auto op = cast<pipe::AddressOp>(user);
        // The descriptor is mostly computed ahead, so that only one addition lies between the wait
        // for a stage and its first product.
        Value address = op.getDescriptor()
                            ? slot * (bytes / gpu::kVectorBytes) +
                                  (builder(start) & kDescriptorAddress) / gpu::kVectorBytes
                            : slot * bytes + start;
        op.replaceAllUsesWith(address);
        op.erase();
      }
    }
  }

  void lower(pipe::ProduceOp produce, const Cursor &cursor, bool solo) {
    builder.moveTo(produce);
    Place place = cursor.acquire(builder, empty);
    Int barrier = place.stage * gpu::kBarrierBytes +
                  (produce.getAsync() || produce.getRelayed() ? landed : full);
    resolveAddresses(produce.getBuffers(), place);
    produce.getBarrier().replaceAllUsesWith(barrier);
    Value bytes = produce.getBytes() == 0 ? Value() : builder.i32(produce.getBytesAttr().getInt());
    if (produce.getTrimmed())
      bytes = builder(bytes) - produce.getTrimmed();
    auto arrive = [&] {
      if (bytes)
        sm90::ArriveExpectingOp::create(builder, barrier, bytes);
      else
        thread::BarrierArriveOp::create(builder, barrier);
    };
    if (solo)
      arrive();
    builder.getInsertionBlock()->getOperations().splice(builder.getInsertionPoint(),
                                                        produce.getBody()->getOperations());
    if (produce.getAsync()) {
      thread::CopyArriveOp::create(builder, barrier);
    } else if (!solo) {
      // This also keeps a lagging lane from missing a phase of `empty`.
      thread::SyncWarpOp::create(builder);
      inOneLane(builder, arrive);
    }
    produce.erase();
  }

  void lower(pipe::RelayOp op, const Cursor &cursor) {
    builder.moveTo(op);
    publish(cursor.acquire(builder, landed).stage);
    op.erase();
  }

  /// A team owns stages rather than k-blocks, so it sees every phase of their barriers.
  void lower(pipe::ComputeOp op, const Cursor &cursor) {
    auto teams = static_cast<int64_t>(op.getTeams());
    builder.setInsertionPointToStart(relay.getBody());
    // The role's warps are neighbours, so their numbers leave every remainder once.
    Int warp = buildWarp(builder) % static_cast<int64_t>(relay.getWarps());
    op.getMember().replaceAllUsesWith(warp / teams);
    Int team = warp % teams;
    builder.moveTo(op);
    cursor.advance(builder, [&](Int stage, Int phase) {
      builder.when(teams == 1 ? builder.i1(true) : (stage % teams).equals(team), [&] {
        Cursor::wait(builder, landed, stage, phase);
        resolveAddresses(op.getBuffers(), {stage, phase});
        builder.getInsertionBlock()->getOperations().splice(builder.getInsertionPoint(),
                                                            op.getBody()->getOperations());
        publish(stage);
      });
    });
    op.erase();
  }

  /// Makes what a warp has written or seen land visible to WGMMA, and tells the consumers.
  void publish(Int stage) {
    Int barrier = stage * gpu::kBarrierBytes + full;
    sm90::FenceOp::create(builder, sm90::FenceKind::AsyncProxy);
    thread::SyncWarpOp::create(builder);
    inOneLane(builder, [&] { thread::BarrierArriveOp::create(builder, barrier); });
  }

  void lower(pipe::ConsumeOp consume, const Cursor &cursor) {
    builder.moveTo(consume);
    Place place = cursor.acquire(builder, full);
    resolveAddresses(consume.getBuffers(), place);

    Operation *release = *consume.getStage().user_begin();
    builder.moveTo(release);
    thread::SyncWarpOp::create(builder);
    Int barrier = place.stage * gpu::kBarrierBytes + empty;
    Int lane = buildLane(builder);
    builder.when(lane < sharers, [&] {
      if (sharers > 1)
        sm90::ArriveRemoteOp::create(builder, barrier, lane);
      else
        thread::BarrierArriveOp::create(builder, barrier);
    });
    release->erase();
    consume.erase();
  }

  /// A CTA must not exit while the consumers of another can still signal it.
  void drain(pipe::RoleOp role, const Cursor &cursor) {
    builder.setInsertionPointToEnd(role.getBody());
    builder.loop(builder.i32(0), builder.i32(stages), 1,
                 [&](Int) { cursor.acquire(builder, empty); });
  }

  pipe::RingOp ring;
  int64_t stages;
  int64_t sharers;
  Builder builder;
  SmallVector<pipe::RoleOp> producers;
  SmallVector<pipe::RoleOp> consumers;
  pipe::RoleOp relay;
  /// The producers that arrive once, and the threads of those that use cp.async.
  uint64_t singleArrivals = 0;
  uint64_t copyingThreads = 0;
  uint64_t sourceLoaders = 0;
  /// The warps of the relay that pass each stage on.
  uint64_t relayArrivals = 1;
  SmallVector<Value> memory;
  Value full;
  /// Where copies arrive, which without a relay is `full`.
  Value landed;
  Value empty;
};

struct LowerRings : impl::LowerRingsBase<LowerRings> {
  void runOnOperation() override {
    for (pipe::RingOp ring : collect<pipe::RingOp>(getOperation()))
      RingLowering(ring).run();
  }
};

} // namespace
} // namespace octile::lowering
