// The bytecode of the sm90 ops, but for those in Decode.cpp's table of opcodes.

#include "codegen/sim/Decode.h"

using namespace mlir;

namespace octile::sim {

using namespace sm90;

bool Sm90Decoder::decode(Operation *op) {
  return decodeMemoryOp(op) || decodeSynchronisation(op) || decodeWgmmaOp(op);
}

bool Sm90Decoder::decodeMemoryOp(Operation *op) {
  if (auto store = dyn_cast<StoreMatrixOp>(op)) {
    code.emit(op, Opcode::StoreMatrix, Value(), store.getAddress(), store.getWords()).flag =
        store.getTranspose();
  } else if (auto store = dyn_cast<StoreRemoteOp>(op)) {
    code.emit(op, Opcode::StoreRemote, Value(),
              {store.getRank(), store.getAddress(), store.getBarrier()}, store.getWords())
        .immediate = 4 * llvm::size(store.getWords());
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
  if (auto resize = dyn_cast<SetRegistersOp>(op)) {
    Instruction &instruction = code.emit(op, Opcode::SetRegisters);
    instruction.immediate = resize.getCountAttr().getInt();
    instruction.flag = resize.getIncrease();
  } else if (auto fence = dyn_cast<FenceOp>(op)) {
    constexpr std::array opcodes = {Opcode::FenceAsyncProxy, Opcode::FenceBarrierInit};
    static_assert(opcodes.size() == getMaxEnumValForFenceKind() + 1);
    code.emit(op, opcodes[static_cast<size_t>(fence.getKind())]);
  } else if (isa<ArriveExpectingOp>(op)) {
    code.emit(op, Opcode::BarrierArrive, Value(), op->getOperands()).flag = true;
  } else if (auto wait = dyn_cast<TmaWaitOp>(op)) {
    code.emit(op, Opcode::TmaWait).immediate = wait.getPendingAttr().getInt();
  } else {
    return false;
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
    instruction.formats = {formatOf(wgmma.getLhsFormat()), formatOf(wgmma.getRhsFormat())};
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
