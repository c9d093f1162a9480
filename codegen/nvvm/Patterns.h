// What the families of sm90-to-nvvm patterns share.

#pragma once

#include "lowering/dialects/sm90/Sm90.h"
#include "lowering/target/Target.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Transforms/DialectConversion.h"

namespace octile::codegen {

/// The global that stands for dynamic shared memory. No kernel's name can hold a `$`.
constexpr llvm::StringLiteral kSharedMemory = "octile$shared";

using Values = llvm::SmallVector<mlir::Value>;

/// A builder that knows the idioms of the llvm dialect which many patterns need.
class NvvmBuilder : public mlir::ImplicitLocOpBuilder {
public:
  NvvmBuilder(mlir::Location location, mlir::RewriterBase &rewriter)
      : ImplicitLocOpBuilder(location, rewriter), rewriter(rewriter) {}

  /// Builds a loop of one block, which runs `attempt` until that gives true.
  void repeatUntil(llvm::function_ref<mlir::Value()> attempt);

  mlir::Value i32(int64_t value);
  /// The mask of a whole warp.
  mlir::Value allLanes() { return i32(-1); }

  mlir::Value pointer(mlir::Value address, mlir::NVVM::NVVMMemorySpace space);
  mlir::Value shared(mlir::Value address) {
    return pointer(address, mlir::NVVM::NVVMMemorySpace::Shared);
  }
  /// The place in CTA `rank` that has the shared `address` there.
  mlir::Value remote(mlir::Value address, mlir::Value rank);

  /// A stack slot in the function's entry block, where LLVM will promote it to registers.
  mlir::Value variable(mlir::Type type);

  /// The one value, or a vector of several.
  mlir::Value join(mlir::ValueRange values);
  /// The elements of a vector or a struct, or else the value itself.
  Values split(mlir::Value value);

  /// The values, as one struct if they are several, through an empty asm that LLVM cannot move.
  mlir::Value pin(mlir::ValueRange values);
  /// One instruction without a result, for which LLVM has no intrinsic that will do.
  void instruction(llvm::StringRef text, llvm::StringRef constraints, mlir::ValueRange operands);
  /// The same with a result, which is a struct if it has several registers.
  mlir::Value instruction(mlir::Type result, llvm::StringRef text, llvm::StringRef constraints,
                          mlir::ValueRange operands);

private:
  mlir::RewriterBase &rewriter;
};

/// Turns functions, each of which builds the replacement of one op, into conversion patterns.
class Rules {
public:
  Rules(const mlir::TypeConverter &types, mlir::RewritePatternSet &patterns)
      : types(types), patterns(patterns) {}

  /// `build(builder, op, convertedOperands)` returns the op's results, or nothing if it has none.
  template <typename Op, typename Build>
  void add(Build build) {
    add(Op::getOperationName(),
        [build](NvvmBuilder &builder, mlir::Operation *source, mlir::ValueRange operands) {
          auto op = llvm::cast<Op>(source);
          typename Op::Adaptor in(operands, op);
          if constexpr (Op::template hasTrait<mlir::OpTrait::ZeroResults>()) {
            build(builder, op, in);
            return Values();
          } else {
            return Values{build(builder, op, in)};
          }
        });
  }

  /// An op without operands or results that is just the op `To`, built from `arguments`.
  template <typename Op, typename To, typename... Arguments>
  void rename(Arguments... arguments) {
    add<Op>([=](NvvmBuilder &builder, Op, auto &) { To::create(builder, arguments...); });
  }

  /// Adds plain functions, whose second parameter tells the op.
  template <typename... Results, typename... Ops>
  void addAll(Results (*...builds)(NvvmBuilder &, Ops, typename Ops::Adaptor)) {
    (add<Ops>(builds), ...);
  }

  mlir::MLIRContext *getContext() const { return patterns.getContext(); }

  using Rule = std::function<Values(NvvmBuilder &, mlir::Operation *, mlir::ValueRange)>;

private:
  void add(llvm::StringRef name, Rule rule);

  const mlir::TypeConverter &types;
  mlir::RewritePatternSet &patterns;
};

/// The storage of each wgmma that overwrites a slot, and of each wgmma_read that refills one.
using Slots = llvm::DenseMap<mlir::Operation *, mlir::Value>;

/// Declares and clears the slots of one launch. Runs ahead of the conversion.
void allocateSlots(thread::LaunchOp launch, Slots &slots);

/// The struct that holds an accumulator's registers.
mlir::Type convertPending(sm90::PendingType type);

void addThreadRules(Rules &rules);
void addMemoryRules(Rules &rules, const lowering::Target &target);
void addSyncRules(Rules &rules, const lowering::Target &target);
void addMmaRules(Rules &rules);
void addWgmmaRules(Rules &rules, const Slots &slots);

} // namespace octile::codegen
