// Adds up a warp's sums over the CTAs of a cluster.
//
// Each warp has one mbarrier in each CTA. At the start of a tile, the owner of a warp's rows tells
// the others' barriers that its buffer is free. They send their sums there with st.async, which
// counts on the owner's barrier. The owner adds them in a fixed order, so the bits repeat.

#include "lowering/passes/thread/emit/Fragments.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {

namespace {

constexpr int64_t kVectorWords = gpu::kVectorBytes / 4;
/// The bytes of one vector from each lane.
constexpr int64_t kLineBytes = gpu::kLanes * gpu::kVectorBytes;

class Combination {
public:
  Combination(Thread &thread, tile::CombineOp op, const Registers &parts)
      : thread(thread), builder(thread.builder), parts(parts), ways(Schedule::of(op).split),
        owners(static_cast<int64_t>(op.getOwners())),
        senderBytes(std::ssize(parts) / kVectorWords * kLineBytes), tile(op->getBlock()) {}

  ValueRange build() {
    OpBuilder::InsertPoint end = builder.saveInsertionPoint();
    auto warps = static_cast<int64_t>(thread.role.getWarps());
    builder.setInsertionPoint(thread.role);
    Int barriers = builder(pipe::BarriersOp::create(builder, "sums", warps, 1));
    Int memory = builder(thread::AllocOp::create(
        builder, "sums", llvm::divideCeil(warps, owners) * (ways - 1) * senderBytes,
        gpu::kVectorBytes, IntegerAttr()));
    builder.setInsertionPointToStart(thread.role.getBody());
    Value phase = thread::VariableOp::create(builder, builder.i32(0));

    builder.setInsertionPointToStart(tile);
    Int barrier = barriers + thread.warp * gpu::kBarrierBytes;
    Int rank = builder(tile::RankOp::create(builder));
    Int owner = thread.warp % owners;
    Int owned = rank.equals(owner);
    builder.when(owned, [&] { invite(barrier, rank); });

    builder.restoreInsertionPoint(end);
    Int parity = builder(thread::GetOp::create(builder, phase));
    thread::BarrierWaitOp::create(builder, barrier, parity);
    thread::SetOp::create(builder, phase, parity ^ 1);
    Int buffer = memory + thread.warp / owners * ((ways - 1) * senderBytes) +
                 thread.lane * gpu::kVectorBytes;
    SmallVector<Type> types(1 + parts.size(), builder.getF32Type());
    types.front() = builder.getI1Type();
    auto branch = scf::IfOp::create(builder, types, owned, true);
    OpBuilder::InsertionGuard guard(builder);
    auto yield = [&](Registers values) {
      values.insert(values.begin(), owned);
      scf::YieldOp::create(builder, values);
    };
    builder.setInsertionPointToStart(branch.thenBlock());
    yield(receive(buffer));
    builder.setInsertionPointToStart(branch.elseBlock());
    send(owner, buffer + (rank + (ways - 1) - owner) % ways * senderBytes, barrier);
    yield(parts);
    return branch.getResults();
  }

private:
  void invite(Int barrier, Int rank) {
    thread::SyncWarpOp::create(builder);
    builder.when(
        thread.lane.equals(rank),
        [&] {
          sm90::ArriveExpectingOp::create(builder, barrier, builder.i32((ways - 1) * senderBytes));
        },
        [&] {
          builder.when(thread.lane < ways,
                       [&] { sm90::ArriveRemoteOp::create(builder, barrier, thread.lane); });
        });
  }

  void send(Int owner, Int address, Int barrier) {
    for (int64_t first = 0; first < std::ssize(parts); first += kVectorWords)
      sm90::StoreRemoteOp::create(builder, owner, address + first / kVectorWords * kLineBytes,
                                  barrier, ArrayRef(parts).slice(first, kVectorWords));
  }

  Registers receive(Int buffer) {
    Registers sums = parts;
    SmallVector<Type> words(kVectorWords, builder.getF32Type());
    for (int64_t first = 0; first < std::ssize(parts); first += kVectorWords) {
      for (int64_t sender = 0; sender < ways - 1; ++sender) {
        Int address = buffer + (sender * senderBytes + first / kVectorWords * kLineBytes);
        auto load = thread::LoadSharedOp::create(builder, words, address, gpu::kVectorBytes);
        for (auto [word, sum] : llvm::zip_first(load.getWords(), llvm::drop_begin(sums, first)))
          sum = arith::AddFOp::create(builder, sum, word);
      }
    }
    return sums;
  }

  Thread &thread;
  Builder &builder;
  const Registers &parts;
  int64_t ways;
  int64_t owners;
  int64_t senderBytes;
  Block *tile;
};

} // namespace

ValueRange buildCombine(Thread &thread, tile::CombineOp op, const Registers &parts) {
  return Combination(thread, op, parts).build();
}

} // namespace octile::lowering
