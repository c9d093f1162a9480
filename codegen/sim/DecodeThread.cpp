// The bytecode of the thread ops, but for those in Decode.cpp's table of opcodes.

#include "codegen/sim/Decode.h"
#include "lowering/target/Target.h"

using namespace mlir;

namespace octile::sim {

using namespace thread;

static bool decodeRegisterOp(Operation *op, Assembler &code) {
  if (auto special = dyn_cast<SpecialOp>(op)) {
    constexpr std::array opcodes = {Opcode::Thread, Opcode::Cta, Opcode::Ctas};
    static_assert(opcodes.size() == getMaxEnumValForSpecial() + 1);
    code.emit(op, opcodes[static_cast<size_t>(special.getKind())], special);
  } else if (auto role = dyn_cast<RoleOp>(op)) {
    std::vector<std::string> &roles = code.output.program.roles;
    code.emit(op, Opcode::Role).index = roles.size();
    roles.push_back(role.getName().str());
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
    code.emit(op, Opcode::Pack, pack, op->getOperands()).formats = {formatOf(pack.getFormat())};
  } else if (auto unpack = dyn_cast<UnpackOp>(op)) {
    for (OpResult half : op->getResults()) {
      Instruction &instruction = code.emit(op, Opcode::Unpack, half, unpack.getWord());
      instruction.formats = {formatOf(unpack.getFormat())};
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

static bool decodeMemoryOp(Operation *op, Assembler &code) {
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
  } else if (auto copy = dyn_cast<CopyOp>(op)) {
    Instruction &instruction = code.emit(op, Opcode::CopyAsync, Value(), op->getOperands());
    instruction.immediate = copy.getBytesAttr().getInt();
    // Whether the whole copy must lie in its tensor. Hopper's gathers may overhang, as loads may.
    instruction.flag = !lowering::Target::of(op).hasTma;
  } else {
    // There is no cache to fill.
    return isa<PrefetchOp>(op);
  }
  return true;
}

static bool decodeSynchronisation(Operation *op, Assembler &code) {
  if (auto sync = dyn_cast<SyncThreadsOp>(op)) {
    Instruction &instruction = code.emit(op, Opcode::SyncThreads);
    instruction.index = sync.getId();
    instruction.immediate = sync.getThreadsAttr().getInt();
  } else if (auto init = dyn_cast<BarrierInitOp>(op)) {
    code.emit(op, Opcode::BarrierInit, Value(), init.getBarrier()).immediate =
        init.getCountAttr().getInt();
  } else {
    return false;
  }
  return true;
}

bool decodeThread(Operation *op, Assembler &code) {
  return decodeRegisterOp(op, code) || decodeMemoryOp(op, code) || decodeSynchronisation(op, code);
}

} // namespace octile::sim
