// Passes a warp's sums to the same warp of another CTA, through a slot in global memory.
//
// Each warp has its own part of the slot, so no warp waits for its neighbours. The part holds the
// registers in order, a vector from each lane at a time, and then a flag.

#include "lowering/passes/thread/emit/Fragments.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {

static constexpr int64_t kVectorWords = gpu::kVectorBytes / 4;

/// Where in a warp's part the register `number` of its first lane lies.
static int64_t offsetOf(int64_t number) { return number * gpu::kLanes * 4; }

template <typename Op>
static Int addressOfPart(Thread &thread, Op op) {
  Builder &builder = thread.builder;
  int64_t bytes = tile::depositWords(op.getParts().getTypes()) * 4 /
                  static_cast<int64_t>(thread.role.getWarps());
  Int start = builder(thread::AddressOp::create(builder, op.getWorkspace(), gpu::kVectorBytes));
  Value stride = thread::StrideOp::create(builder, op.getWorkspace(), 0);
  return start + builder(op.getSlot()).widen() * stride + (thread.warp * bytes).widen();
}

void buildDeposit(Thread &thread, tile::DepositOp op, const Registers &parts) {
  Builder &builder = thread.builder;
  Int part = addressOfPart(thread, op);
  Int own = part + (thread.lane * gpu::kVectorBytes).widen();
  for (int64_t first = 0; first < std::ssize(parts); first += kVectorWords)
    thread::StoreGlobalOp::create(builder, own + offsetOf(first), gpu::kVectorBytes,
                                  ArrayRef(parts).slice(first, kVectorWords));
  thread::SyncWarpOp::create(builder);
  inOneLane(builder,
            [&] { thread::FlagRaiseOp::create(builder, part + offsetOf(std::ssize(parts))); });
}

Registers buildCollect(Thread &thread, tile::CollectOp op, const Registers &parts) {
  Builder &builder = thread.builder;
  Int part = addressOfPart(thread, op);
  thread::FlagTakeOp::create(builder, part + offsetOf(std::ssize(parts)));
  Int own = part + (thread.lane * gpu::kVectorBytes).widen();
  Registers sums;
  SmallVector<Type> words(kVectorWords, builder.getF32Type());
  for (int64_t first = 0; first < std::ssize(parts); first += kVectorWords) {
    auto load =
        thread::LoadGlobalOp::create(builder, words, own + offsetOf(first), gpu::kVectorBytes);
    for (Value word : load.getWords())
      sums.push_back(arith::AddFOp::create(builder, parts[sums.size()], word));
  }
  return sums;
}

} // namespace octile::lowering
