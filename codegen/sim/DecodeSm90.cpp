// The bytecode of the sm90 ops. An op that the dialect gains needs a case here.

#include "codegen/sim/Decode.h"
#include "lowering/target/Target.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace octile::sim {

using namespace sm90;

static dsl::Format convert(alg::Format format) { return static_cast<dsl::Format>(format); }

/// The ops that are one instruction on the same operands, with no attribute.
static std::optional<Opcode> opcodeOf(Operation *op) {
  return llvm::StringSwitch<std::optional<Opcode>>(op->getName().getStringRef())
      .Case(VariableOp::getOperationName(), Opcode::Copy)
      .Case(GetOp::getOperationName(), Opcode::Copy)
      .Case(ElectOp::getOperationName(), Opcode::Elect)
      .Case(VoteAllOp::getOperationName(), Opcode::VoteAll)
      .Case(SyncWarpOp::getOperationName(), Opcode::SyncWarp)
      .Case(ClusterArriveOp::getOperationName(), Opcode::ClusterArrive)
      .Case(ClusterWaitOp::getOperationName(), Opcode::ClusterWait)
      .Case(BarrierWaitOp::getOperationName(), Opcode::BarrierWait)
      .Case(FlagRaiseOp::getOperationName(), Opcode::FlagRaise)
      .Case(FlagTakeOp::getOperationName(), Opcode::FlagTake)
      .Case(GridWaitOp::getOperationName(), Opcode::GridWait)
      .Case(GridReleaseOp::getOperationName(), Opcode::GridRelease)
      .Case(CopyArriveOp::getOperationName(), Opcode::CopyArrive)
      .Case(CopyWaitOp::getOperationName(), Opcode::CopyWait)
      .Case(TmaCommitOp::getOperationName(), Opcode::TmaCommit)
      .Case(WgmmaFenceOp::getOperationName(), Opcode::WgmmaFence)
      .Case(WgmmaCommitOp::getOperationName(), Opcode::WgmmaCommit)
      .Default(std::nullopt);
}

bool Sm90Decoder::decode(Operation *op) {
  if (std::optional<Opcode> opcode = opcodeOf(op)) {
    code.emit(op, *opcode, op->getNumResults() ? op->getResult(0) : Value(), op->getOperands());
    return true;
  }
  return decodeRegisterOp(op) || decodeMemoryOp(op) || decodeSynchronisation(op) ||
         decodeWgmmaOp(op);
}

bool Sm90Decoder::decodeRegisterOp(Operation *op) {
  if (auto special = dyn_cast<SpecialOp>(op)) {
    constexpr std::array opcodes = {Opcode::Thread, Opcode::Cta, Opcode::Ctas, Opcode::Rank};
    static_assert(opcodes.size() == getMaxEnumValForSpecial() + 1);
    code.emit(op, opcodes[static_cast<size_t>(special.getKind())], special);
  } else if (auto role = dyn_cast<RoleOp>(op)) {
    std::vector<std::string> &roles = code.output.program.roles;
    code.emit(op, Opcode::Role).index = roles.size();
    roles.push_back(role.getName().str());
  } else if (auto resize = dyn_cast<SetRegistersOp>(op)) {
    Instruction &instruction = code.emit(op, Opcode::SetRegisters);
    instruction.immediate = resize.getCountAttr().getInt();
    instruction.flag = resize.getIncrease();
  } else if (auto set = dyn_cast<SetOp>(op)) {
    code.emit(op, Opcode::Move, set.getVariable(), set.getValue());
  } else if (auto pin = dyn_cast<PinOp>(op)) {
    for (auto [pinned, value] : llvm::zip_equal(pin.getPinned(), pin.getValues()))
      code.emit(op, Opcode::Copy, pinned, value);
  } else if (auto shuffle = dyn_cast<ShuffleOp>(op)) {
    constexpr std::array opcodes = {Opcode::ShuffleIndex, Opcode::ShuffleButterfly};
    static_assert(opcodes.size() == getMaxEnumValForShuffleKind() + 1);
    code.emit(op, opcodes[static_cast<size_t>(shuffle.getKind())], shuffle, op->getOperands())
        .immediate = static_cast<int64_t>(shuffle.getWidth());
  } else if (auto redux = dyn_cast<ReduxOp>(op)) {
    code.emit(op, redux.getCombiner() == alg::Combiner::Sum ? Opcode::ReduxSum : Opcode::ReduxMax,
              redux, op->getOperands());
  } else if (auto pack = dyn_cast<PackOp>(op)) {
    code.emit(op, Opcode::Pack, pack, op->getOperands()).formats = {convert(pack.getFormat())};
  } else if (auto unpack = dyn_cast<UnpackOp>(op)) {
    for (OpResult half : op->getResults()) {
      Instruction &instruction = code.emit(op, Opcode::Unpack, half, unpack.getWord());
      instruction.formats = {convert(unpack.getFormat())};
      instruction.immediate = int64_t{half.getResultNumber()} * alg::bitWidth(unpack.getFormat());
    }
  } else if (auto call = dyn_cast<ApproximateOp>(op)) {
    constexpr std::array opcodes = {Opcode::Exp2, Opcode::Log2, Opcode::Reciprocal, Opcode::Rsqrt};
    static_assert(opcodes.size() == getMaxEnumValForFunction() + 1);
    code.emit(op, opcodes[static_cast<size_t>(call.getFunction())], call, call.getValue()).flag =
        call.getFlush();
  } else {
    return false;
  }
  return true;
}

bool Sm90Decoder::decodeMemoryOp(Operation *op) {
  auto access = [&](Opcode opcode, auto access) {
    Instruction &instruction =
        code.emit(op, opcode, Value(), access.getAddress(), access.getWords());
    instruction.immediate = access.getBytesAttr().getInt();
    return &instruction;
  };
  if (auto alloc = dyn_cast<AllocOp>(op)) {
    std::optional<uint64_t> offset = alloc.getOffset();
    if (!offset)
      return false;
    std::vector<Buffer> &buffers = code.output.program.buffers;
    code.emit(op, Opcode::Alloc, alloc).index = buffers.size();
    buffers.push_back({alloc.getName().str(), static_cast<uint32_t>(*offset),
                       static_cast<uint32_t>(alloc.getBytes())});
  } else if (auto load = dyn_cast<LoadGlobalOp>(op)) {
    access(Opcode::LoadGlobal, load);
  } else if (auto load = dyn_cast<LoadSharedOp>(op)) {
    access(Opcode::LoadShared, load);
  } else if (auto store = dyn_cast<StoreGlobalOp>(op)) {
    access(Opcode::StoreGlobal, store);
  } else if (auto add = dyn_cast<AddGlobalOp>(op)) {
    access(Opcode::AddGlobal, add)->flag = add.getWords().front().getType().isInteger();
  } else if (auto check = dyn_cast<AssertOp>(op)) {
    std::vector<std::string> &messages = code.output.program.messages;
    code.emit(op, Opcode::Assert, Value(), check.getCondition()).index = messages.size();
    messages.push_back(check.getMessage().str());
  } else if (auto store = dyn_cast<StoreSharedOp>(op)) {
    access(Opcode::StoreShared, store);
  } else if (auto store = dyn_cast<StoreMatrixOp>(op)) {
    code.emit(op, Opcode::StoreMatrix, Value(), store.getAddress(), store.getWords()).flag =
        store.getTranspose();
  } else if (auto store = dyn_cast<StoreRemoteOp>(op)) {
    code.emit(op, Opcode::StoreRemote, Value(),
              {store.getRank(), store.getAddress(), store.getBarrier()}, store.getWords())
        .immediate = 4 * llvm::size(store.getWords());
  } else if (auto copy = dyn_cast<CopyOp>(op)) {
    Instruction &instruction = code.emit(op, Opcode::CopyAsync, Value(), op->getOperands());
    instruction.immediate = copy.getBytesAttr().getInt();
    // Whether the whole copy must lie in its tensor. Hopper's gathers may overhang, as loads may.
    instruction.flag = !lowering::Target::of(op).hasTma;
  } else if (auto load = dyn_cast<TmaLoadOp>(op)) {
    SmallVector<Value> operands = {load.getMap(), load.getAddress(), load.getBarrier()};
    llvm::append_range(operands, load.getMulticastMutable().getAsOperandRange());
    code.emit(op, Opcode::TmaLoad, Value(), operands, load.getCoordinates()).flag =
        static_cast<bool>(load.getMulticast());
  } else if (auto store = dyn_cast<TmaStoreOp>(op)) {
    code.emit(op, Opcode::TmaStore, Value(), {store.getMap(), store.getAddress()},
              store.getCoordinates())
        .flag = store.getAdd();
  } else if (auto prefetch = dyn_cast<TmaPrefetchOp>(op)) {
    if (!prefetch.getCoordinates().empty())
      code.emit(op, Opcode::TmaPrefetch, Value(), prefetch.getMap(), prefetch.getCoordinates());
  } else {
    return false;
  }
  return true;
}

bool Sm90Decoder::decodeSynchronisation(Operation *op) {
  if (auto sync = dyn_cast<SyncThreadsOp>(op)) {
    Instruction &instruction = code.emit(op, Opcode::SyncThreads);
    instruction.index = sync.getId();
    instruction.immediate = sync.getThreadsAttr().getInt();
  } else if (auto fence = dyn_cast<FenceOp>(op)) {
    constexpr std::array opcodes = {Opcode::FenceAsyncProxy, Opcode::FenceBarrierInit};
    static_assert(opcodes.size() == getMaxEnumValForFenceKind() + 1);
    code.emit(op, opcodes[static_cast<size_t>(fence.getKind())]);
  } else if (auto init = dyn_cast<BarrierInitOp>(op)) {
    code.emit(op, Opcode::BarrierInit, Value(), init.getBarrier()).immediate =
        init.getCountAttr().getInt();
  } else if (auto arrive = dyn_cast<BarrierArriveOp>(op)) {
    code.emit(op, arrive.getRank() ? Opcode::BarrierArriveRemote : Opcode::BarrierArrive, Value(),
              op->getOperands())
        .flag = static_cast<bool>(arrive.getExpect());
  } else if (auto wait = dyn_cast<TmaWaitOp>(op)) {
    code.emit(op, Opcode::TmaWait).immediate = wait.getPendingAttr().getInt();
  } else {
    // There is no cache to fill.
    return isa<PrefetchOp>(op);
  }
  return true;
}

uint32_t Sm90Decoder::addAccumulator(PendingType type) {
  std::vector<unsigned> &accumulators = code.output.program.accumulators;
  accumulators.push_back(type.getColumns());
  return accumulators.size() - 1;
}

bool Sm90Decoder::decodeWgmmaOp(Operation *op) {
  if (auto seed = dyn_cast<WgmmaSeedOp>(op)) {
    code.emit(op, Opcode::WgmmaSeed, seed, {}, seed.getValues()).index =
        addAccumulator(seed.getType());
  } else if (auto wgmma = dyn_cast<WgmmaOp>(op)) {
    Instruction &instruction = code.emit(op, Opcode::Wgmma, wgmma, op->getOperands());
    instruction.formats = {convert(wgmma.getLhsFormat()), convert(wgmma.getRhsFormat())};
    instruction.immediate = wgmma.getLayoutAttr().getInt();
    instruction.flag = static_cast<bool>(wgmma.getAccumulator());
    if (std::optional<uint64_t> slot = wgmma.getSlot()) {
      auto [partial, isNew] = partials.try_emplace({*slot, wgmma.getType().getColumns()});
      if (isNew)
        partial->second = addAccumulator(wgmma.getType());
      instruction.index = partial->second;
    }
  } else if (auto wait = dyn_cast<WgmmaWaitOp>(op)) {
    code.emit(op, Opcode::WgmmaWait).immediate = wait.getPendingAttr().getInt();
  } else if (auto read = dyn_cast<WgmmaReadOp>(op)) {
    code.emit(op, Opcode::WgmmaRead, Value(), read.getAccumulator(), read.getValues());
  } else {
    return false;
  }
  return true;
}

} // namespace octile::sim
