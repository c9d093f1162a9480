// What the families of sm90-to-nvvm patterns share.

#include "codegen/nvvm/Patterns.h"

using namespace mlir;

namespace octile::codegen {

void NvvmBuilder::repeatUntil(function_ref<Value()> attempt) {
  Block *before = getBlock();
  Block *after = rewriter.splitBlock(before, getInsertionPoint());
  Block *loop = createBlock(after);
  LLVM::CondBrOp::create(*this, attempt(), after, loop);
  setInsertionPointToEnd(before);
  LLVM::BrOp::create(*this, loop);
  setInsertionPointToStart(after);
}

Value NvvmBuilder::i32(int64_t value) {
  return LLVM::ConstantOp::create(*this, getI32IntegerAttr(static_cast<int32_t>(value)));
}

Value NvvmBuilder::pointer(Value address, NVVM::NVVMMemorySpace space) {
  auto type = LLVM::LLVMPointerType::get(getContext(), static_cast<unsigned>(space));
  return LLVM::IntToPtrOp::create(*this, type, address);
}

Value NvvmBuilder::remote(Value address, Value rank) {
  auto space = static_cast<unsigned>(NVVM::NVVMMemorySpace::SharedCluster);
  auto type = LLVM::LLVMPointerType::get(getContext(), space);
  return NVVM::MapaOp::create(*this, type, shared(address), rank);
}

Value NvvmBuilder::variable(Type type) {
  Region *body = getBlock()->getParent();
  while (!isa<thread::LaunchOp, LLVM::LLVMFuncOp>(body->getParentOp()))
    body = body->getParentRegion();
  InsertionGuard guard(*this);
  setInsertionPointToStart(&body->front());
  return LLVM::AllocaOp::create(*this, LLVM::LLVMPointerType::get(getContext()), type, i32(1));
}

Value NvvmBuilder::join(ValueRange values) {
  if (values.size() == 1)
    return values.front();
  auto type = VectorType::get(static_cast<int64_t>(values.size()), values.front().getType());
  Value vector = LLVM::PoisonOp::create(*this, type);
  for (auto [i, value] : llvm::enumerate(values))
    vector = LLVM::InsertElementOp::create(*this, vector, value, i32(static_cast<int64_t>(i)));
  return vector;
}

Values NvvmBuilder::split(Value value) {
  Values elements;
  if (auto vector = dyn_cast<VectorType>(value.getType())) {
    for (int64_t i = 0; i < vector.getNumElements(); ++i)
      elements.push_back(LLVM::ExtractElementOp::create(*this, value, i32(i)));
  } else if (auto record = dyn_cast<LLVM::LLVMStructType>(value.getType())) {
    for (int64_t i = 0; i < std::ssize(record.getBody()); ++i)
      elements.push_back(LLVM::ExtractValueOp::create(*this, value, i));
  } else {
    elements.push_back(value);
  }
  return elements;
}

Value NvvmBuilder::instruction(Type result, StringRef text, StringRef constraints,
                               ValueRange operands) {
  return LLVM::InlineAsmOp::create(*this, result, operands, text, constraints,
                                   /*has_side_effects=*/true,
                                   /*is_align_stack=*/false, LLVM::TailCallKind::None,
                                   /*asm_dialect=*/nullptr, /*operand_attrs=*/nullptr)
      .getRes();
}

Value NvvmBuilder::pin(ValueRange values) {
  // Each output is tied to the input of the same number.
  SmallVector<std::string> constraints(values.size(), "=f");
  for (size_t i = 0; i < values.size(); ++i)
    constraints.push_back(std::to_string(i));
  Type type = values.front().getType();
  if (values.size() > 1)
    type = LLVM::LLVMStructType::getLiteral(getContext(), SmallVector<Type>(values.size(), type));
  return instruction(type, "", llvm::join(constraints, ","), values);
}

void NvvmBuilder::instruction(StringRef text, StringRef constraints, ValueRange operands) {
  instruction(/*result=*/Type(), text, constraints, operands);
}

namespace {

class RulePattern : public ConversionPattern {
public:
  RulePattern(const TypeConverter &types, StringRef name, Rules::Rule rule, MLIRContext *context)
      : ConversionPattern(types, name, /*benefit=*/1, context), rule(std::move(rule)) {}

  using ConversionPattern::matchAndRewrite;
  LogicalResult matchAndRewrite(Operation *op, ArrayRef<Value> operands,
                                ConversionPatternRewriter &rewriter) const override {
    NvvmBuilder builder(op->getLoc(), rewriter);
    rewriter.replaceOp(op, rule(builder, op, operands));
    return success();
  }

private:
  Rules::Rule rule;
};

} // namespace

void Rules::add(StringRef name, Rule rule) {
  patterns.add<RulePattern>(types, name, std::move(rule), getContext());
}

} // namespace octile::codegen
