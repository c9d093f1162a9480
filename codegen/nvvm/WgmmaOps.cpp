// Converts the sm90 ops that drive the tensor cores.
//
// An accumulator is an LLVM struct. Nothing in LLVM ties its registers to a fence or a wait, so
// they pass through an empty asm, which LLVM cannot move, before and after the wgmmas.

#include "codegen/nvvm/Patterns.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace octile::sm90;

namespace octile::codegen {
namespace {

/// The wgmma that began an accumulator, if it began in a slot.
WgmmaOp slotWriter(Value accumulator) {
  auto op = accumulator.getDefiningOp<WgmmaOp>();
  while (op && op.getAccumulator())
    op = op.getAccumulator().getDefiningOp<WgmmaOp>();
  return op;
}

/// The block at whose start a slot is cleared: the body of the outermost loop around its users, or
/// else the innermost block that holds them all. A slot's old contents count as live, so without
/// this they would take up registers all through the previous tile's epilogue.
Block *scopeOf(ArrayRef<Operation *> users) {
  Block *scope = users.front()->getBlock();
  for (Operation *user : users)
    while (!scope->findAncestorOpInBlock(*user))
      scope = scope->getParentOp()->getBlock();
  for (Operation *op = scope->getParentOp(); !isa<thread::LaunchOp>(op); op = op->getParentOp())
    if (auto loop = dyn_cast<scf::ForOp>(op))
      scope = loop.getBody();
  return scope;
}

NVVM::WGMMATypes operandType(alg::Format format) {
  switch (format) {
  case alg::Format::E4M3:
    return NVVM::WGMMATypes::e4m3;
  case alg::Format::E5M2:
    return NVVM::WGMMATypes::e5m2;
  case alg::Format::BF16:
    return NVVM::WGMMATypes::bf16;
  default:
    return NVVM::WGMMATypes::f16;
  }
}

Value wgmma(NvvmBuilder &b, WgmmaOp op, WgmmaOp::Adaptor in, Value slot) {
  // With the high word a constant, ptxas keeps the whole descriptor in uniform registers.
  Value high = b.i32(op.getLayoutAttr().getInt());
  auto descriptor = [&](Value low) -> Value {
    return LLVM::BitcastOp::create(b, b.getI64Type(), b.join({low, high}));
  };
  Value lhs = descriptor(in.getLhs());
  Value rhs = descriptor(in.getRhs());

  Type type = convertPending(op.getType());
  Value registers = slot ? LLVM::LoadOp::create(b, type, slot) : in.getAccumulator();
  auto shape = b.getAttr<NVVM::MMAShapeAttr>(64, static_cast<int>(op.getType().getColumns()),
                                             alg::isFp8(op.getLhsFormat()) ? 32 : 16);
  return NVVM::WgmmaMmaAsyncOp::create(
      b, type, registers, lhs, rhs, shape, operandType(op.getLhsFormat()),
      operandType(op.getRhsFormat()), NVVM::WGMMATypes::f32,
      slot ? NVVM::WGMMAScaleOut::zero : NVVM::WGMMAScaleOut::one, NVVM::WGMMAScaleIn::one,
      NVVM::WGMMAScaleIn::one, NVVM::MMALayout::row, NVVM::MMALayout::col, /*satfinite=*/nullptr);
}

Values read(NvvmBuilder &b, WgmmaReadOp::Adaptor in, Value slot) {
  Value registers = b.pin(b.split(in.getAccumulator()));
  if (slot)
    LLVM::StoreOp::create(b, registers, slot);
  return b.split(registers);
}

Value seed(NvvmBuilder &b, WgmmaSeedOp, WgmmaSeedOp::Adaptor in) { return b.pin(in.getValues()); }

void wait(NvvmBuilder &b, WgmmaWaitOp op, WgmmaWaitOp::Adaptor) {
  NVVM::WgmmaWaitGroupSyncOp::create(b, op.getPending());
}

} // namespace

Type convertPending(PendingType type) {
  SmallVector<Type> fields(type.getRegisters(), Float32Type::get(type.getContext()));
  return LLVM::LLVMStructType::getLiteral(type.getContext(), fields);
}

void allocateSlots(thread::LaunchOp launch, Slots &slots) {
  // Accumulators of different widths cannot share registers, so the type is part of the key.
  llvm::MapVector<std::pair<Attribute, PendingType>, SmallVector<Operation *>> users;
  launch.walk([&](Operation *op) {
    WgmmaOp writer = dyn_cast<WgmmaOp>(op);
    if (auto reader = dyn_cast<WgmmaReadOp>(op))
      writer = slotWriter(reader.getAccumulator());
    if (writer && writer.getSlot())
      users[{writer.getSlotAttr(), writer.getType()}].push_back(op);
  });

  for (auto &[key, ops] : users) {
    IRRewriter rewriter(OpBuilder::atBlockBegin(scopeOf(ops)));
    NvvmBuilder b(ops.front()->getLoc(), rewriter);
    Value zero = LLVM::ConstantOp::create(b, b.getF32FloatAttr(0));
    Value cleared = b.pin(Values(key.second.getRegisters(), zero));
    Value storage = b.variable(cleared.getType());
    LLVM::StoreOp::create(b, cleared, storage);
    for (Operation *op : ops)
      slots[op] = storage;
  }
}

void addWgmmaRules(Rules &rules, const Slots &slots) {
  rules.add<WgmmaOp>([&slots](NvvmBuilder &b, WgmmaOp op, WgmmaOp::Adaptor in) {
    return wgmma(b, op, in, slots.lookup(op));
  });
  rules.add<WgmmaReadOp>([&slots](NvvmBuilder &b, WgmmaReadOp op, WgmmaReadOp::Adaptor in) {
    return read(b, in, slots.lookup(op));
  });
  rules.addAll(seed, wait);
  rules.rename<WgmmaFenceOp, NVVM::WgmmaFenceAlignedOp>();
  rules.rename<WgmmaCommitOp, NVVM::WgmmaGroupSyncAlignedOp>();
}

} // namespace octile::codegen
