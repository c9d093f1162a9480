// A number computed in FP64, with bounds on what a correct FP32 computation of it can give.

#pragma once

#include "dsl/kernel/Kernel.h"

#include <cmath>

namespace octile::dsl {

/// The relative error of one FP32 rounding.
constexpr double kRoundoff = 0x1p-24;

/// All three are NaN if the result must be NaN. Integers and truth values are held exactly.
struct Bounded {
  double value, low, high;

  static Bounded exactly(double value) { return {value, value, value}; }
  /// Any result is right, NaN included.
  static Bounded unknown(double value) { return {value, -HUGE_VAL, HUGE_VAL}; }
  static Bounded within(double value, double error) {
    return std::isfinite(value) ? Bounded{value, value - error, value + error} : exactly(value);
  }

  bool operator==(const Bounded &) const = default;
  bool isUnknown() const { return low == -HUGE_VAL && high == HUGE_VAL; }
  double error() const { return low == high ? 0 : std::max(value - low, high - value); }
};

/// `x` after an FP32 operation, whose result may also be off by a relative and an absolute error.
Bounded rounded(Bounded x, double relative = 0, double absolute = 0);

/// What an element of `format` may hold after a store of `x`.
Bounded stored(Bounded x, Format format);

/// Either of two values. The lesser is the nominal one, whichever comes first.
Bounded either(Bounded a, Bounded b);

Bounded applyUnary(Op op, Bounded x);
/// `type` is that of the operands.
Bounded applyBinary(Op op, Type type, Bounded lhs, Bounded rhs);
Bounded applySelect(Bounded condition, Bounded chosen, Bounded other);

} // namespace octile::dsl
