// The bytecode of the arith and math ops.

#include "codegen/sim/Decode.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace octile::sim {
namespace {

/// The ops that are one instruction on the same operands.
std::optional<Opcode> opcodeOf(Operation *op) {
  return llvm::StringSwitch<std::optional<Opcode>>(op->getName().getStringRef())
      .Case("arith.addi", Opcode::Add)
      .Case("arith.subi", Opcode::Sub)
      .Case("arith.muli", Opcode::Mul)
      .Case("arith.divsi", Opcode::DivSigned)
      .Case("arith.divui", Opcode::DivUnsigned)
      .Case("arith.remsi", Opcode::RemSigned)
      .Case("arith.remui", Opcode::RemUnsigned)
      .Case("arith.floordivsi", Opcode::FloorDivSigned)
      .Case("arith.ceildivsi", Opcode::CeilDivSigned)
      .Case("arith.ceildivui", Opcode::CeilDivUnsigned)
      .Case("arith.minsi", Opcode::MinSigned)
      .Case("arith.minui", Opcode::MinUnsigned)
      .Case("arith.maxsi", Opcode::MaxSigned)
      .Case("arith.maxui", Opcode::MaxUnsigned)
      .Case("arith.andi", Opcode::And)
      .Case("arith.ori", Opcode::Or)
      .Case("arith.xori", Opcode::Xor)
      .Case("arith.shli", Opcode::ShiftLeft)
      .Case("arith.shrsi", Opcode::ShiftRightSigned)
      .Case("arith.shrui", Opcode::ShiftRightUnsigned)
      .Case("arith.select", Opcode::Select)
      .Case("arith.bitcast", Opcode::Copy)
      .Case("arith.sitofp", Opcode::SignedToFloat)
      .Case("arith.uitofp", Opcode::UnsignedToFloat)
      .Case("arith.fptosi", Opcode::FloatToSigned)
      .Case("arith.fptoui", Opcode::FloatToUnsigned)
      .Case("arith.addf", Opcode::AddFloat)
      .Case("arith.subf", Opcode::SubFloat)
      .Case("arith.mulf", Opcode::MulFloat)
      .Case("arith.divf", Opcode::DivFloat)
      .Case("arith.negf", Opcode::Negate)
      .Case("arith.minnumf", Opcode::MinNumber)
      .Case("arith.maxnumf", Opcode::MaxNumber)
      .Case("arith.minimumf", Opcode::Minimum)
      .Case("arith.maximumf", Opcode::Maximum)
      .Case("math.fma", Opcode::Fma)
      .Case("math.absf", Opcode::Abs)
      .Case("math.sqrt", Opcode::Sqrt)
      .Case("math.ceil", Opcode::Ceil)
      .Case("math.floor", Opcode::Floor)
      .Case("math.roundeven", Opcode::RoundEven)
      .Case("math.copysign", Opcode::CopySign)
      .Default(std::nullopt);
}

int64_t outcomesOf(arith::CmpIPredicate predicate) {
  // eq, ne, slt, sle, sgt, sge, and the unsigned forms of the last four.
  constexpr std::array<int, 10> outcomes = {Equal,   Less | Greater,  Less, Less | Equal,
                                            Greater, Greater | Equal, Less, Less | Equal,
                                            Greater, Greater | Equal};
  return outcomes[static_cast<size_t>(predicate)];
}

int64_t outcomesOf(arith::CmpFPredicate predicate) {
  // false, oeq, ogt, oge, olt, ole, one, ord, and then ueq to une, uno and true.
  constexpr std::array<int, 8> ordered = {
      0,    Equal,        Greater,        Greater | Equal,
      Less, Less | Equal, Less | Greater, Less | Equal | Greater};
  auto number = static_cast<size_t>(predicate);
  if (predicate <= arith::CmpFPredicate::ORD)
    return ordered[number];
  if (predicate == arith::CmpFPredicate::UNO)
    return Unordered;
  return Unordered | ordered[std::min<size_t>(number - 7, 7)];
}

bool isBool(Value value) { return value.getType().isInteger(1); }

/// Turns the all ones of a true i1 into 1, or the reverse, in a temporary register.
Register convertBool(Operation *op, Register source, bool toBool, Assembler &code) {
  Register place = code.temporary(op, /*wide=*/false);
  code.emit(op, Opcode::Constant, /*wide=*/false, place, {}).immediate = 31;
  Register top = source;
  if (toBool) {
    top = code.temporary(op, /*wide=*/false);
    code.emit(op, Opcode::ShiftLeft, /*wide=*/false, top, {source, place});
  }
  code.emit(op, toBool ? Opcode::ShiftRightSigned : Opcode::ShiftRightUnsigned, /*wide=*/false,
            place, {top, place});
  return place;
}

/// Resizes an integer. An i1 is kept sign-extended.
void decodeResize(Operation *op, Assembler &code) {
  Value input = op->getOperand(0);
  Value result = op->getResult(0);
  Register source = code[input];
  if (isa<arith::ExtUIOp>(op) && isBool(input))
    source = convertBool(op, source, /*toBool=*/false, code);
  Opcode opcode = isa<arith::ExtUIOp>(op) ? Opcode::ExtendUnsigned : Opcode::ExtendSigned;
  if (!Assembler::isWide(result))
    opcode = Assembler::isWide(input) ? Opcode::Truncate : Opcode::Copy;
  code.emit(op, opcode, /*wide=*/false, code[result], source);
  if (isBool(result)) {
    source = convertBool(op, code[result], /*toBool=*/true, code);
    code.emit(op, Opcode::Copy, /*wide=*/false, code[result], source);
  }
}

void decodeSimple(Operation *op, Opcode opcode, Assembler &code) {
  Value result = op->getResult(0);
  if (opcode == Opcode::UnsignedToFloat && isBool(op->getOperand(0))) {
    Register number = convertBool(op, code[op->getOperand(0)], /*toBool=*/false, code);
    code.emit(op, opcode, /*wide=*/false, code[result], number);
    return;
  }
  // On one bit, sums are XORs and products are ANDs.
  if (isBool(result) && (opcode == Opcode::Add || opcode == Opcode::Sub))
    opcode = Opcode::Xor;
  if (isBool(result) && opcode == Opcode::Mul)
    opcode = Opcode::And;
  code.emit(op, opcode, result, op->getOperands());
}

int64_t bitsOf(TypedAttr value) {
  if (auto number = dyn_cast<FloatAttr>(value))
    return number.getValue().bitcastToAPInt().getSExtValue();
  return cast<IntegerAttr>(value).getValue().getSExtValue();
}

} // namespace

bool decodeArithmetic(Operation *op, Assembler &code) {
  if (std::optional<Opcode> opcode = opcodeOf(op)) {
    decodeSimple(op, *opcode, code);
  } else if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    code.emit(op, Opcode::Constant, constant).immediate = bitsOf(constant.getValue());
  } else if (auto compare = dyn_cast<arith::CmpIOp>(op)) {
    bool isUnsigned = compare.getPredicate() >= arith::CmpIPredicate::ult;
    code.emit(op, isUnsigned ? Opcode::CompareUnsigned : Opcode::CompareSigned, compare,
              op->getOperands())
        .immediate = outcomesOf(compare.getPredicate());
  } else if (auto compare = dyn_cast<arith::CmpFOp>(op)) {
    code.emit(op, Opcode::CompareFloat, compare, op->getOperands()).immediate =
        outcomesOf(compare.getPredicate());
  } else if (isa<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>(op)) {
    decodeResize(op, code);
  } else if (isa<arith::MulSIExtendedOp, arith::MulUIExtendedOp>(op)) {
    code.emit(op, Opcode::Mul, op->getResult(0), op->getOperands());
    code.emit(op, isa<arith::MulSIExtendedOp>(op) ? Opcode::MulHighSigned : Opcode::MulHighUnsigned,
              op->getResult(1), op->getOperands());
  } else {
    return false;
  }
  return true;
}

} // namespace octile::sim
