#include "lowering/support/Builder.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {

Value Int::materialize(Operand operand, Type type) const {
  if (operand.value)
    return operand.value;
  return arith::ConstantIntOp::create(*builder, type, operand.constant);
}

template <typename Op, typename... Attributes>
Int Int::apply(Operand other, Attributes... attributes) const {
  Value rhs = materialize(other, value.getType());
  return {*builder, builder->createOrFold<Op>(attributes..., value, rhs)};
}

Int Int::operator+(Operand other) const { return apply<arith::AddIOp>(other); }
Int Int::operator-(Operand other) const { return apply<arith::SubIOp>(other); }
Int Int::operator*(Operand other) const { return apply<arith::MulIOp>(other); }
Int Int::operator/(Operand other) const { return apply<arith::DivUIOp>(other); }
Int Int::operator%(Operand other) const { return apply<arith::RemUIOp>(other); }
Int Int::operator&(Operand other) const { return apply<arith::AndIOp>(other); }
Int Int::operator|(Operand other) const { return apply<arith::OrIOp>(other); }
Int Int::operator^(Operand other) const { return apply<arith::XOrIOp>(other); }
Int Int::operator<<(Operand other) const { return apply<arith::ShLIOp>(other); }
Int Int::operator>>(Operand other) const { return apply<arith::ShRUIOp>(other); }
Int Int::min(Operand other) const { return apply<arith::MinSIOp>(other); }
Int Int::max(Operand other) const { return apply<arith::MaxSIOp>(other); }
Int Int::floorDiv(Operand other) const { return apply<arith::FloorDivSIOp>(other); }
Int Int::ceilDiv(Operand other) const { return apply<arith::CeilDivSIOp>(other); }

Int Int::operator<(Operand other) const {
  return apply<arith::CmpIOp>(other, arith::CmpIPredicate::slt);
}

Int Int::operator>(Operand other) const {
  return apply<arith::CmpIOp>(other, arith::CmpIPredicate::sgt);
}

Int Int::operator>=(Operand other) const {
  return apply<arith::CmpIOp>(other, arith::CmpIPredicate::sge);
}

Int Int::equals(Operand other) const {
  return apply<arith::CmpIOp>(other, arith::CmpIPredicate::eq);
}

Int Int::clampTo(Value extent) const { return min((*builder)(extent)-1).max(0); }

Int Int::select(Operand yes, Operand no) const {
  Value first = materialize(yes, builder->getI32Type());
  Value second = materialize(no, first.getType());
  return {*builder, builder->createOrFold<arith::SelectOp>(value, first, second)};
}

Int Int::widen() const {
  return {*builder, builder->createOrFold<arith::ExtUIOp>(builder->getI64Type(), value)};
}

Int Builder::i32(int64_t constant) {
  return {*this, arith::ConstantIntOp::create(*this, getI32Type(), constant)};
}

Int Builder::i1(bool constant) {
  return {*this, arith::ConstantOp::create(*this, getBoolAttr(constant))};
}

Value Builder::f32(float constant) {
  return arith::ConstantOp::create(*this, getF32FloatAttr(constant));
}

void Builder::moveTo(Operation *op) {
  setInsertionPoint(op);
  setLoc(op->getLoc());
}

void Builder::fill(Region &region, TypeRange arguments, function_ref<void(ValueRange)> body) {
  InsertionGuard guard(*this);
  SmallVector<Location> locations(arguments.size(), getLoc());
  body(createBlock(&region, {}, arguments, locations)->getArguments());
}

void Builder::when(Value condition, function_ref<void()> then, function_ref<void()> otherwise) {
  if (std::optional<int64_t> known = getConstantIntValue(condition)) {
    if (function_ref<void()> arm = *known != 0 ? then : otherwise)
      arm();
    return;
  }
  auto branch = scf::IfOp::create(*this, condition, static_cast<bool>(otherwise));
  InsertionGuard guard(*this);
  setInsertionPoint(branch.thenYield());
  then();
  if (otherwise) {
    setInsertionPoint(branch.elseYield());
    otherwise();
  }
}

ValueRange Builder::loop(Value lower, Value upper, Value step, ValueRange initial, LoopBody body) {
  // The loop is put in place first, so that `body` can look at what lies around it.
  auto op = scf::ForOp::create(*this, lower, upper, step, initial, [](auto &&...) {});
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  scf::YieldOp::create(*this, body({*this, op.getInductionVar()}, op.getRegionIterArgs()));
  return op.getResults();
}

void Builder::loop(Value lower, Value upper, int64_t step, function_ref<void(Int)> body) {
  loop(lower, upper, i32(step), {}, [&](Int position, ValueRange) {
    body(position);
    return SmallVector<Value>();
  });
}

void inlineBlock(OpBuilder &builder, Block *block, ValueRange arguments) {
  for (auto [from, to] : llvm::zip_equal(block->getArguments(), arguments))
    from.replaceAllUsesWith(to);
  auto end = block->mightHaveTerminator() ? std::prev(block->end()) : block->end();
  builder.getInsertionBlock()->getOperations().splice(builder.getInsertionPoint(),
                                                      block->getOperations(), block->begin(), end);
}

} // namespace octile::lowering
