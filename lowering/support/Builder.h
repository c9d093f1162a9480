// A builder in which index arithmetic and control flow read like the code they make.

#pragma once

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"

namespace octile::lowering {

class Builder;

/// An i32, i64 or i1 value whose operators build, and fold, arith ops. Comparisons are signed.
/// `/` and `%` are for values that cannot be negative.
class Int {
public:
  /// The right-hand side of an operator: a value or a constant.
  class Operand {
  public:
    Operand(Int other) : value(other.value) {}
    Operand(mlir::Value value) : value(value) {}
    Operand(int64_t constant) : constant(constant) {}

  private:
    friend class Int;
    mlir::Value value;
    int64_t constant = 0;
  };

  Int(Builder &builder, mlir::Value value) : builder(&builder), value(value) {}
  operator mlir::Value() const { return value; }

  Int operator+(Operand other) const;
  Int operator-(Operand other) const;
  Int operator*(Operand other) const;
  Int operator/(Operand other) const;
  Int operator%(Operand other) const;
  Int operator&(Operand other) const;
  Int operator|(Operand other) const;
  Int operator^(Operand other) const;
  Int operator<<(Operand other) const;
  Int operator>>(Operand other) const;
  Int operator<(Operand other) const;
  Int operator>(Operand other) const;
  Int operator>=(Operand other) const;
  Int equals(Operand other) const;

  Int min(Operand other) const;
  Int max(Operand other) const;
  Int floorDiv(Operand other) const;
  Int ceilDiv(Operand other) const;
  Int roundDown(int64_t multiple) const { return floorDiv(multiple) * multiple; }
  /// This value, moved to the nearest of the `extent` places of an axis.
  Int clampTo(mlir::Value extent) const;
  /// For an i1: `yes` where it holds, and `no` elsewhere. Constants are i32.
  Int select(Operand yes, Operand no) const;
  /// As an i64, for a value that cannot be negative.
  Int widen() const;

private:
  mlir::Value materialize(Operand operand, mlir::Type type) const;
  template <typename Op, typename... Attributes>
  Int apply(Operand other, Attributes... attributes) const;

  Builder *builder;
  mlir::Value value;
};

class Builder : public mlir::ImplicitLocOpBuilder {
public:
  /// Builds in front of `op`, at its location.
  explicit Builder(mlir::Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}
  Builder(mlir::Location location, mlir::Block *block, mlir::Block::iterator point)
      : ImplicitLocOpBuilder(location, block, point) {}

  Int operator()(mlir::Value value) { return {*this, value}; }
  Int i32(int64_t constant);
  Int i1(bool constant);
  mlir::Value f32(float constant);

  /// Moves in front of `op`, and takes its location.
  void moveTo(mlir::Operation *op);

  /// Adds the only block of a region, and builds in it with `body`.
  void fill(mlir::Region &region, mlir::TypeRange arguments,
            llvm::function_ref<void(mlir::ValueRange)> body);

  /// An scf.if without results, or just the arm that a constant condition picks.
  void when(mlir::Value condition, llvm::function_ref<void()> then,
            llvm::function_ref<void()> otherwise = {});

  /// An scf.for that carries the values `initial`, and its results.
  using LoopBody = llvm::function_ref<llvm::SmallVector<mlir::Value>(Int, mlir::ValueRange)>;
  mlir::ValueRange loop(mlir::Value lower, mlir::Value upper, mlir::Value step,
                        mlir::ValueRange initial, LoopBody body);
  /// An scf.for that carries nothing.
  void loop(mlir::Value lower, mlir::Value upper, int64_t step, llvm::function_ref<void(Int)> body);
};

/// Moves all but the terminator of `block` to the builder's place, with `arguments` for its own.
void inlineBlock(mlir::OpBuilder &builder, mlir::Block *block, mlir::ValueRange arguments = {});

} // namespace octile::lowering
