// The conditions under which a value can reach a result. Wherever one of them fails, the value may
// be anything, so it need not be computed, stored or loaded.

#pragma once

#include "dsl/alg/Alg.h"

namespace octile::lowering {

/// An i1 value, and whether it must be true or false.
struct Guard {
  mlir::Value condition;
  bool holds = true;

  bool operator==(const Guard &) const = default;
};

using Guards = llvm::SmallVector<Guard, 4>;

/// `guards`, and the comparisons that follow if all the conditions hold, or if none does.
Guards with(Guards guards, mlir::ValueRange conditions, bool holds = true);

/// Says that one whole number is below another, or at most it.
struct Order {
  mlir::Value small;
  mlir::Value large;
  bool isStrict = false;
};

std::optional<Order> matchOrder(Guard guard);

class Demand {
public:
  /// Looks at the ops of a kernel that has no launches yet, or of a launch.
  explicit Demand(mlir::Block &block);

  /// What the `where`s and the selects on all the ways from `value` to a store have in common.
  Guards of(mlir::Value value) const { return guards.lookup(value); }

private:
  void visit(mlir::Operation *op);
  void note(mlir::ValueRange values, const Guards &use);

  llvm::DenseMap<mlir::Value, Guards> guards;
};

} // namespace octile::lowering
