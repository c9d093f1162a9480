// A running sum or maximum, with bounds that hold in whatever order a device combines the values.

#pragma once

#include "dsl/reference/Bounded.h"

#include <cfloat>

namespace octile::dsl {

/// A bound on the error of `count` FP32 additions in any order, relative to the sum of the addends'
/// magnitudes. Each rounds by at most kRoundoff of that sum, either way, so by Hoeffding's
/// inequality the second term is passed about once in 10^13 sums.
inline double summationError(double count) {
  return kRoundoff * std::min(count, 8 * std::sqrt(count));
}

class Accumulator {
public:
  Accumulator(Op op, Type type) : op(op), type(type), total(Bounded::exactly(0)) {
    if (op == Op::Max)
      total = Bounded::exactly(type == Type::Integer ? INT32_MIN : -FLT_MAX);
  }

  void add(Bounded x) {
    if (op == Op::Max) {
      // A comparison with NaN fails, which skips it.
      total = {std::max(total.value, x.value), std::max(total.low, x.low),
               std::max(total.high, x.high)};
      return;
    }
    if (type == Type::Integer) {
      total = applyBinary(Op::Add, type, total, x);
      return;
    }
    total = {total.value + x.value, total.low + x.low, total.high + x.high};
    magnitude += std::max(-x.low, x.high);
    isUnknown |= x.isUnknown();
    ++count;
  }

  Bounded result() const {
    if (op == Op::Max || type == Type::Integer)
      return total;
    if (isUnknown)
      return Bounded::unknown(total.value);
    return rounded(total, 0, count > 1 ? summationError(count) * magnitude : 0);
  }

private:
  Op op;
  Type type;
  bool isUnknown = false;
  Bounded total;
  double magnitude = 0, count = 0;
};

} // namespace octile::dsl
