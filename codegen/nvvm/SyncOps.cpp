// Converts the ops that synchronise: barriers, fences and grid dependencies.

#include "codegen/nvvm/Patterns.h"

using namespace mlir;
using namespace octile::sm90;
using namespace octile::thread;

namespace octile::codegen {
namespace {

// At cluster scope, an arrive would come with a fence over the whole GPU.
constexpr auto kScope = NVVM::MemScopeKind::CTA;

void syncWarp(NvvmBuilder &b, SyncWarpOp, SyncWarpOp::Adaptor) {
  NVVM::SyncWarpOp::create(b, b.allLanes());
}

void syncThreads(NvvmBuilder &b, SyncThreadsOp op, SyncThreadsOp::Adaptor) {
  Value id = b.i32(op.getIdAttr().getInt());
  NVVM::BarrierOp::create(b, /*res=*/Type(), id, b.i32(op.getThreadsAttr().getInt()),
                          /*reductionOp=*/nullptr, /*reductionPredicate=*/Value());
}

void fence(NvvmBuilder &b, FenceOp op, FenceOp::Adaptor) {
  if (op.getKind() == FenceKind::BarrierInit)
    NVVM::FenceMbarrierInitOp::create(b);
  else
    NVVM::FenceProxyOp::create(b, NVVM::ProxyKind::async_shared,
                               b.getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
}

void barrierInit(NvvmBuilder &b, BarrierInitOp op, BarrierInitOp::Adaptor in) {
  Value barrier = b.shared(in.getBarrier());
  NVVM::MBarrierInitOp::create(b, barrier, b.i32(op.getCountAttr().getInt()),
                               /*predicate=*/Value());
}

void barrierArrive(NvvmBuilder &b, BarrierArriveOp, BarrierArriveOp::Adaptor in) {
  NVVM::MBarrierArriveOp::create(b, b.getI64Type(), b.shared(in.getBarrier()), /*count=*/Value(),
                                 kScope);
}

void arriveExpecting(NvvmBuilder &b, ArriveExpectingOp, ArriveExpectingOp::Adaptor in) {
  NVVM::MBarrierArriveExpectTxOp::create(b, b.getI64Type(), b.shared(in.getBarrier()),
                                         in.getBytes(), kScope, /*relaxed=*/false,
                                         /*predicate=*/Value());
}

void arriveRemote(NvvmBuilder &b, ArriveRemoteOp, ArriveRemoteOp::Adaptor in) {
  // Only an arrival on the CTA's own barrier gives back a state.
  NVVM::MBarrierArriveOp::create(b, /*res=*/Type(), b.remote(in.getBarrier(), in.getRank()),
                                 /*count=*/Value(), kScope);
}

void barrierWait(NvvmBuilder &b, BarrierWaitOp, BarrierWaitOp::Adaptor in) {
  Value barrier = b.shared(in.getBarrier());
  b.repeatUntil([&]() -> Value {
    return NVVM::MBarrierTryWaitOp::create(b, b.getI1Type(), barrier, in.getParity(),
                                           /*ticks=*/Value(), kScope);
  });
}

void barrierPoll(NvvmBuilder &b, BarrierWaitOp, BarrierWaitOp::Adaptor in) {
  b.repeatUntil([&] {
    return b.instruction(b.getI1Type(), "mbarrier.test_wait.parity.shared.b64 $0, [$1], $2;",
                         "=b,r,r,~{memory}", {in.getBarrier(), in.getParity()});
  });
}

// LLVM's name for the scope that PTX calls .gpu.
constexpr StringLiteral kDevice = "device";
constexpr unsigned kFlagBytes = sizeof(kRaisedFlag);

void storeFlag(NvvmBuilder &b, Value flag, int64_t value, LLVM::AtomicOrdering ordering) {
  auto store = LLVM::StoreOp::create(b, LLVM::ConstantOp::create(b, b.getI64Type(), value), flag,
                                     kFlagBytes);
  store.setOrdering(ordering);
  store.setSyncscope(kDevice);
}

void flagRaise(NvvmBuilder &b, FlagRaiseOp, FlagRaiseOp::Adaptor in) {
  storeFlag(b, b.pointer(in.getAddress(), NVVM::NVVMMemorySpace::Global), kRaisedFlag,
            LLVM::AtomicOrdering::release);
}

void flagTake(NvvmBuilder &b, FlagTakeOp, FlagTakeOp::Adaptor in) {
  Value flag = b.pointer(in.getAddress(), NVVM::NVVMMemorySpace::Global);
  Value raised = LLVM::ConstantOp::create(b, b.getI64Type(), kRaisedFlag);
  b.repeatUntil([&]() -> Value {
    auto load = LLVM::LoadOp::create(b, b.getI64Type(), flag, kFlagBytes);
    load.setOrdering(LLVM::AtomicOrdering::acquire);
    load.setSyncscope(kDevice);
    return LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::eq, load, raised);
  });
  // No lane may lower the flag before every lane has seen it.
  NVVM::SyncWarpOp::create(b, b.allLanes());
  storeFlag(b, flag, 0, LLVM::AtomicOrdering::monotonic);
}

} // namespace

void addSyncRules(Rules &rules, const lowering::Target &target) {
  rules.addAll(syncWarp, syncThreads, fence, barrierInit, barrierArrive, arriveExpecting,
               arriveRemote);
  rules.addAll(target.hasTryWait ? barrierWait : barrierPoll);
  rules.addAll(flagRaise, flagTake);
  auto aligned = UnitAttr::get(rules.getContext());
  rules.rename<ClusterArriveOp, NVVM::ClusterArriveRelaxedOp>(aligned);
  rules.rename<ClusterWaitOp, NVVM::ClusterWaitOp>(aligned);
  rules.rename<GridWaitOp, NVVM::GriddepcontrolOp>(NVVM::GridDepActionKind::wait);
  rules.rename<GridReleaseOp, NVVM::GriddepcontrolOp>(NVVM::GridDepActionKind::launch_dependents);
}

} // namespace octile::codegen
