// sm90-to-nvvm: turns each thread.launch into a GPU function of the llvm and nvvm dialects.

#include "codegen/nvvm/Sm90ToNvvm.h"

#include "codegen/nvvm/Patterns.h"
#include "lowering/dialects/sm89/Sm89.h"
#include "lowering/target/Instructions.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace octile::codegen {
namespace {

bool isRegisterType(Type type) {
  return type.isInteger(1) || type.isInteger(32) || type.isInteger(64) || type.isF32();
}

/// Whether NVPTX compiles the op. This is checked first, because NVPTX ends the process when it
/// cannot select an instruction.
bool isKnownGood(Operation *op, const lowering::Target &target) {
  if (!canRun(target, op))
    return false;
  if (auto alloc = dyn_cast<thread::AllocOp>(op))
    return alloc.getOffset().has_value();
  if (isa_and_present<thread::ThreadDialect, sm89::Sm89Dialect, sm90::Sm90Dialect>(
          op->getDialect()))
    return !isa<thread::LaunchOp, sm90::TensorMapOp, thread::AddressOp, thread::StrideOp,
                thread::ScalarOp>(op);
  if (isa_and_present<arith::ArithDialect>(op->getDialect()))
    return !isa<arith::RemFOp>(op) && llvm::all_of(op->getResultTypes(), isRegisterType);
  return isa<scf::ForOp, scf::IfOp, scf::YieldOp, ub::PoisonOp, math::FmaOp, math::AbsFOp,
             math::SqrtOp, math::CeilOp, math::FloorOp, math::RoundEvenOp, math::CopySignOp>(op);
}

/// A name goes into the PTX as it is, so it has to be an identifier there.
bool isFunctionName(StringRef name) {
  return !name.empty() && name != "_" && !llvm::isDigit(name.front()) &&
         llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

LogicalResult checkLaunch(thread::LaunchOp launch) {
  if (!isFunctionName(launch.getName()))
    return emitError(launch.getLoc()) << "'" << launch.getName() << "' cannot name a GPU function; "
                                      << "use ASCII letters, digits and underscores";
  const lowering::Target &target = lowering::Target::of(launch);
  WalkResult result = launch.getRegion().walk([&](Operation *op) {
    if (isKnownGood(op, target))
      return WalkResult::advance();
    emitError(op->getLoc()) << "the GPU back end cannot compile this '" << op->getName() << "'";
    return WalkResult::interrupt();
  });
  return failure(result.wasInterrupted());
}

bool waits(Operation *op) {
  return op->walk([](thread::BarrierWaitOp) { return WalkResult::interrupt(); }).wasInterrupted();
}

/// Whether a loop is a K loop, which goes round a ring, as opposed to a loop over tiles.
bool runsSteps(scf::ForOp loop) {
  WalkResult inner = loop.getBody()->walk([](scf::ForOp nested) {
    return waits(nested) ? WalkResult::interrupt() : WalkResult::advance();
  });
  return waits(loop) && !inner.wasInterrupted();
}

/// Turns off unrolling in LLVM and ptxas, since the lowering has done all that it wants. Also stops
/// hoisting out of a loop over tiles: hoisted values would hold registers throughout, and cause
/// spills.
void annotateLoop(scf::ForOp loop) {
  Builder b(loop.getContext());
  auto unroll = LLVM::LoopUnrollAttr::get(b.getContext(), /*disable=*/b.getBoolAttr(true), {}, {},
                                          {}, {}, {}, {});
  auto hoist = runsSteps(loop)
                   ? nullptr
                   : LLVM::LoopLICMAttr::get(b.getContext(), /*disable=*/b.getBoolAttr(true), {});
  loop->setAttr("loop_annotation",
                LLVM::LoopAnnotationAttr::get(b.getContext(), {}, {}, {}, unroll, {}, hoist, {}, {},
                                              {}, {}, {}, {}, {}, {}, {}));
}

/// Replaces a kernel with a function for each of its launches. Its other ops matter only to the
/// manifest.
struct KernelPattern : OpConversionPattern<alg::KernelOp> {
  using OpConversionPattern::OpConversionPattern;

  LogicalResult matchAndRewrite(alg::KernelOp kernel, OpAdaptor,
                                ConversionPatternRewriter &rewriter) const override {
    for (thread::LaunchOp launch : kernel.getOps<thread::LaunchOp>()) {
      rewriter.setInsertionPoint(kernel);
      LLVM::LLVMFuncOp function = declare(launch, rewriter);
      Region &body = function.getBody();
      rewriter.inlineRegionBefore(launch.getRegion(), body, body.end());
      if (failed(rewriter.convertRegionTypes(&body, *getTypeConverter())))
        return failure();
      rewriter.setInsertionPointToEnd(&body.front());
      LLVM::ReturnOp::create(rewriter, launch.getLoc(), ValueRange());
    }
    rewriter.eraseOp(kernel);
    return success();
  }

private:
  LLVM::LLVMFuncOp declare(thread::LaunchOp launch, OpBuilder &b) const {
    // Without grid_constant, LLVM would copy a tensor map to the stack, where TMA cannot read it.
    DictionaryAttr byValue = b.getDictionaryAttr(
        {b.getNamedAttr(LLVM::LLVMDialect::getByValAttrName(),
                        TypeAttr::get(LLVM::LLVMArrayType::get(b.getI8Type(), 128))),
         b.getNamedAttr(LLVM::LLVMDialect::getAlignAttrName(), b.getI64IntegerAttr(64)),
         b.getNamedAttr(NVVM::NVVMDialect::getGridConstantAttrName(), b.getUnitAttr())});
    SmallVector<Type> types;
    SmallVector<Attribute> attributes;
    for (Type type : launch.getBody()->getArgumentTypes()) {
      types.push_back(getTypeConverter()->convertType(type));
      attributes.push_back(isa<sm90::MapType>(type) ? byValue : b.getDictionaryAttr({}));
    }
    auto signature = LLVM::LLVMFunctionType::get(b.getType<LLVM::LLVMVoidType>(), types);
    auto function = LLVM::LLVMFuncOp::create(b, launch.getLoc(), launch.getName(), signature);
    function.setArgAttrsAttr(b.getArrayAttr(attributes));

    using NVVM::NVVMDialect;
    auto along = [&](uint64_t x) {
      return b.getDenseI32ArrayAttr({static_cast<int32_t>(x), 1, 1});
    };
    function->setAttr(NVVMDialect::getKernelFuncAttrName(), b.getUnitAttr());
    // Without maxntid, ptxas would ignore setmaxnreg.
    function->setAttr(NVVMDialect::getMaxntidAttrName(), along(launch.getThreads()));
    function->setAttr(NVVMDialect::getMinctasmAttrName(),
                      b.getI32IntegerAttr(static_cast<int32_t>(launch.getOccupancy())));
    if (launch.getCluster() > 1)
      function->setAttr(NVVMDialect::getClusterDimAttrName(), along(launch.getCluster()));
    return function;
  }
};

/// Flooring by a power of two is one shift, which LLVM does not find in the general expansion.
LogicalResult floorByShifting(arith::FloorDivSIOp op, PatternRewriter &rewriter) {
  APInt divisor;
  if (!matchPattern(op.getRhs(), m_ConstantInt(&divisor)) || !divisor.isStrictlyPositive() ||
      !divisor.isPowerOf2())
    return failure();
  Value shift =
      arith::ConstantIntOp::create(rewriter, op.getLoc(), op.getType(), divisor.logBase2());
  rewriter.replaceOpWithNewOp<arith::ShRSIOp>(op, op.getLhs(), shift);
  return success();
}

/// Joins two 16-bit halves as a vector. ptxas then merges two FP8 conversions without a permute.
struct JoinHalves : OpConversionPattern<arith::OrIOp> {
  using OpConversionPattern::OpConversionPattern;

  LogicalResult matchAndRewrite(arith::OrIOp op, OpAdaptor in,
                                ConversionPatternRewriter &rewriter) const override {
    auto halfOf = [](Value word) {
      auto widened = word.getDefiningOp<LLVM::ZExtOp>();
      return widened && widened.getArg().getType().isInteger(16) ? widened.getArg() : Value();
    };
    auto shift = in.getRhs().getDefiningOp<LLVM::ShlOp>();
    if (!shift || getConstantIntValue(shift.getRhs()) != 16 || !op.getType().isInteger(32))
      return failure();
    std::array halves = {halfOf(in.getLhs()), halfOf(shift.getLhs())};
    if (llvm::is_contained(halves, Value()))
      return failure();
    Value pair = NvvmBuilder(op.getLoc(), rewriter).join(halves);
    rewriter.replaceOpWithNewOp<LLVM::BitcastOp>(op, op.getType(), pair);
    return success();
  }
};

void declareSharedMemory(ModuleOp module) {
  auto b = OpBuilder::atBlockBegin(module.getBody());
  LLVM::GlobalOp::create(b, module.getLoc(), LLVM::LLVMArrayType::get(b.getI8Type(), 0),
                         /*isConstant=*/false, LLVM::Linkage::External, kSharedMemory, Attribute(),
                         /*alignment=*/1024, static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared));
}

LogicalResult convert(ModuleOp module, const lowering::Target &target, const Slots &slots) {
  MLIRContext *context = module.getContext();
  LLVMTypeConverter types(context);
  Type pointer = LLVM::LLVMPointerType::get(context);
  types.addConversion([=](sm90::MapType) { return pointer; });
  types.addConversion([=](thread::VariableType) { return pointer; });
  types.addConversion(convertPending);

  RewritePatternSet patterns(context);
  patterns.add<KernelPattern>(types, context);
  Rules rules(types, patterns);
  addThreadRules(rules);
  addMemoryRules(rules, target);
  addSyncRules(rules, target);
  addMmaRules(rules);
  addWgmmaRules(rules, slots);
  patterns.add<JoinHalves>(types, context, /*benefit=*/2);
  patterns.add(floorByShifting, /*benefit=*/2);
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  ub::populateUBToLLVMConversionPatterns(types, patterns);
  populateSCFToControlFlowConversionPatterns(patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);

  ConversionTarget legal(*context);
  legal.addLegalDialect<LLVM::LLVMDialect, NVVM::NVVMDialect>();
  legal.addLegalOp<ModuleOp>();
  // Every op has exactly one pattern, and LLVM folds anyway, so rollback and folding would only
  // cost time.
  ConversionConfig config;
  config.allowPatternRollback = false;
  config.foldingMode = DialectConversionFoldingMode::Never;
  return applyFullConversion(module, legal, std::move(patterns), config);
}

struct Sm90ToNvvm : PassWrapper<Sm90ToNvvm, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Sm90ToNvvm)

  StringRef getArgument() const override { return "sm90-to-nvvm"; }
  StringRef getDescription() const override {
    return "Turns each thread.launch into a GPU function of the llvm and nvvm dialects";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<cf::ControlFlowDialect, LLVM::LLVMDialect, NVVM::NVVMDialect>();
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    const lowering::Target &target = lowering::Target::ofKernelsIn(module);
    Slots slots;
    for (alg::KernelOp kernel : module.getOps<alg::KernelOp>()) {
      for (thread::LaunchOp launch : kernel.getOps<thread::LaunchOp>()) {
        if (failed(checkLaunch(launch)))
          return signalPassFailure();
        launch.walk(annotateLoop);
        allocateSlots(launch, slots);
      }
    }
    declareSharedMemory(module);
    if (failed(convert(module, target, slots)))
      signalPassFailure();
  }
};

} // namespace

std::unique_ptr<Pass> createSm90ToNvvm() { return std::make_unique<Sm90ToNvvm>(); }

} // namespace octile::codegen
