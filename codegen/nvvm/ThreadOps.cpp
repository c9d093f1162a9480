// Converts the ops that work on a thread's registers.

#include "codegen/nvvm/Patterns.h"

using namespace mlir;
using namespace octile::sm90;
using namespace octile::thread;

namespace octile::codegen {
namespace {

Value special(NvvmBuilder &b, SpecialOp op, SpecialOp::Adaptor) {
  Type type = op.getType();
  switch (op.getKind()) {
  case Special::Thread:
    return NVVM::ThreadIdXOp::create(b, type);
  case Special::Cta:
    return NVVM::BlockIdXOp::create(b, type);
  case Special::Ctas:
    return NVVM::GridDimXOp::create(b, type);
  }
  llvm_unreachable("unknown special register");
}

Value clusterRank(NvvmBuilder &b, ClusterRankOp op, ClusterRankOp::Adaptor) {
  return NVVM::ClusterId::create(b, op.getType());
}

/// Only the simulator has a use for a role's name.
void role(NvvmBuilder &, RoleOp, RoleOp::Adaptor) {}

void check(NvvmBuilder &b, AssertOp, AssertOp::Adaptor in) {
  b.instruction("@!$0 trap;", "b", in.getCondition());
}

void setRegisters(NvvmBuilder &b, SetRegistersOp op, SetRegistersOp::Adaptor) {
  using Action = NVVM::SetMaxRegisterAction;
  NVVM::SetMaxRegisterOp::create(b, op.getCount(),
                                 op.getIncrease() ? Action::increase : Action::decrease);
}

Value variable(NvvmBuilder &b, VariableOp, VariableOp::Adaptor in) {
  Value storage = b.variable(b.getI32Type());
  LLVM::StoreOp::create(b, in.getInitial(), storage);
  return storage;
}

Value get(NvvmBuilder &b, GetOp op, GetOp::Adaptor in) {
  return LLVM::LoadOp::create(b, op.getType(), in.getVariable());
}

void set(NvvmBuilder &b, SetOp, SetOp::Adaptor in) {
  LLVM::StoreOp::create(b, in.getValue(), in.getVariable());
}

Values pin(NvvmBuilder &b, PinOp, PinOp::Adaptor in) {
  return in.getValues().empty() ? Values() : b.split(b.pin(in.getValues()));
}

Value elect(NvvmBuilder &b, ElectOp op, ElectOp::Adaptor) {
  return NVVM::ElectSyncOp::create(b, op.getType(), /*membermask=*/Value());
}

Value shuffle(NvvmBuilder &b, ShuffleOp op, ShuffleOp::Adaptor in) {
  auto kind = op.getKind() == ShuffleKind::Index ? NVVM::ShflKind::idx : NVVM::ShflKind::bfly;
  Value mask = b.allLanes();
  // PTX takes the bits that number a run of lanes, above the last lane.
  Value runs = b.i32((32 - static_cast<int64_t>(op.getWidth())) << 8 | 31);
  return NVVM::ShflOp::create(b, op.getType(), mask, in.getValue(), in.getLane(), runs, kind,
                              /*return_value_and_is_valid=*/nullptr)
      .getResult();
}

Value redux(NvvmBuilder &b, ReduxOp op, ReduxOp::Adaptor in) {
  auto kind = op.getCombiner() == alg::Combiner::Sum ? NVVM::ReduxKind::ADD : NVVM::ReduxKind::MAX;
  return NVVM::ReduxOp::create(b, op.getType(), in.getValue(), kind, b.allLanes());
}

Value voteAll(NvvmBuilder &b, VoteAllOp op, VoteAllOp::Adaptor in) {
  return NVVM::VoteSyncOp::create(b, op.getType(), b.allLanes(), in.getValue(),
                                  NVVM::VoteSyncKind::all);
}

Type elementType(Builder &b, alg::Format format) {
  switch (format) {
  case alg::Format::E4M3:
    return b.getType<Float8E4M3FNType>();
  case alg::Format::E5M2:
    return b.getType<Float8E5M2Type>();
  case alg::Format::BF16:
    return b.getBF16Type();
  default:
    return b.getF16Type();
  }
}

Value pack(NvvmBuilder &b, PackOp op, PackOp::Adaptor in) {
  constexpr auto kNearest = NVVM::FPRoundingMode::RN;
  Type element = elementType(b, op.getFormat());
  if (alg::isFp8(op.getFormat())) {
    Value bytes = NVVM::ConvertF32x2ToF8x2Op::create(b, b.getI16Type(), in.getHigh(), in.getLow(),
                                                     kNearest, NVVM::SaturationMode::SATFINITE,
                                                     /*relu=*/false, element);
    return LLVM::ZExtOp::create(b, op.getType(), bytes);
  }
  Type type = VectorType::get(2, element);
  Value pair;
  if (element.isBF16())
    pair = NVVM::ConvertF32x2ToBF16x2Op::create(b, type, in.getHigh(), in.getLow(),
                                                /*random_bits=*/Value(), kNearest);
  else
    pair = NVVM::ConvertF32x2ToF16x2Op::create(b, type, in.getHigh(), in.getLow(),
                                               /*random_bits=*/Value(), kNearest);
  return LLVM::BitcastOp::create(b, op.getType(), pair);
}

Values unpack(NvvmBuilder &b, UnpackOp op, UnpackOp::Adaptor in) {
  Type element = elementType(b, op.getFormat());
  Value pair;
  if (alg::isFp8(op.getFormat())) {
    Value low = LLVM::TruncOp::create(b, b.getI16Type(), in.getWord());
    Value bytes = LLVM::BitcastOp::create(b, VectorType::get(2, b.getI8Type()), low);
    pair = NVVM::ConvertF8x2ToF16x2Op::create(b, VectorType::get(2, b.getF16Type()), bytes,
                                              /*relu=*/false, element);
  } else {
    pair = LLVM::BitcastOp::create(b, VectorType::get(2, element), in.getWord());
  }
  return llvm::map_to_vector(b.split(pair), [&](Value half) -> Value {
    return LLVM::FPExtOp::create(b, b.getF32Type(), half);
  });
}

Value approximate(NvvmBuilder &b, ApproximateOp op, ApproximateOp::Adaptor in) {
  auto call = [&](StringRef flushing, StringRef plain) {
    StringAttr name = b.getStringAttr(op.getFlush() ? flushing : plain);
    return LLVM::CallIntrinsicOp::create(b, op.getType(), name, in.getValue()).getResult(0);
  };
  switch (op.getFunction()) {
  case Function::Exp2:
    return call("llvm.nvvm.ex2.approx.ftz.f32", "llvm.nvvm.ex2.approx.f32");
  case Function::Log2:
    return call("llvm.nvvm.lg2.approx.ftz.f", "llvm.nvvm.lg2.approx.f");
  case Function::Rsqrt:
    return call("llvm.nvvm.rsqrt.approx.ftz.f", "llvm.nvvm.rsqrt.approx.f");
  case Function::Reciprocal:
    if (op.getFlush())
      return NVVM::RcpApproxFtzF32Op::create(b, op.getType(), in.getValue());
    // This one has no intrinsic, but it is what NVPTX selects for an approximate 1 / x.
    return LLVM::FDivOp::create(b, LLVM::ConstantOp::create(b, b.getF32FloatAttr(1)), in.getValue(),
                                LLVM::FastmathFlags::afn);
  }
  llvm_unreachable("unknown function");
}

} // namespace

void addThreadRules(Rules &rules) {
  rules.addAll(check, special, role, variable, get, set, shuffle, redux, voteAll);
  rules.addAll(pin, pack, unpack, approximate);
  rules.addAll(clusterRank, setRegisters, elect);
}

} // namespace octile::codegen
