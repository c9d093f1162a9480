// Interval arithmetic, widened by the error that each operation may have on the device.

#include "dsl/reference/Bounded.h"

#include <cfloat>

namespace octile::dsl {
namespace {

/// The relative error of division, roots and the transcendental functions, which the device
/// approximates.
constexpr double kApproximation = 8 * kRoundoff;
/// The absolute error of tanh, erf and log2, which does not shrink near their zero.
constexpr double kAbsoluteError = 4 * kRoundoff;

bool fitsFloat(double x) { return static_cast<double>(static_cast<float>(x)) == x; }

double overflow(double x) { return std::fabs(x) > FLT_MAX ? static_cast<float>(x) : x; }

/// Moves an end of an interval outwards, which is in the direction of `sign`.
double widen(double end, double sign, double relative, double absolute) {
  if (!std::isfinite(end) || (relative == 0 && absolute == 0 && fitsFloat(end)))
    return end;
  return overflow(end + (sign * ((std::fabs(end) * (relative + kRoundoff)) + absolute + 0x1p-150)));
}

Bounded hull(double value, std::initializer_list<double> candidates) {
  Bounded result = Bounded::exactly(value);
  for (double candidate : candidates) {
    if (std::isnan(candidate) != std::isnan(value))
      return Bounded::unknown(value);
    result.low = std::min(result.low, candidate);
    result.high = std::max(result.high, candidate);
  }
  return result;
}

template <typename Function>
Bounded monotone(Bounded x, Function function) {
  if (x.isUnknown())
    return Bounded::unknown(function(x.value));
  if (x.low == x.high)
    return Bounded::exactly(function(x.value));
  return hull(function(x.value), {function(x.low), function(x.high)});
}

/// For a function that is monotone in each argument.
template <typename Function>
Bounded corners(Bounded a, Bounded b, Function function) {
  double value = function(a.value, b.value);
  if (a.low == a.high && b.low == b.high)
    return Bounded::exactly(value);
  return hull(value, {function(a.low, b.low), function(a.low, b.high), function(a.high, b.low),
                      function(a.high, b.high)});
}

Bounded magnitudeOf(Bounded x) {
  Bounded result = monotone(x, [](double v) { return std::fabs(v); });
  if (x.low < 0 && x.high > 0 && !x.isUnknown())
    result.low = 0;
  return result;
}

/// An addition that is fused with a product sees it unrounded, even where it would overflow.
Bounded multiply(Bounded lhs, Bounded rhs) {
  Bounded exact = corners(lhs, rhs, std::multiplies<>());
  Bounded product = rounded(exact);
  if (product.low == HUGE_VAL)
    product.low = exact.low;
  if (product.high == -HUGE_VAL)
    product.high = exact.high;
  return product;
}

Bounded divide(Bounded lhs, Bounded rhs) {
  if (rhs.low <= 0 && rhs.high >= 0 && rhs.low != rhs.high)
    return Bounded::unknown(lhs.value / rhs.value);
  Bounded quotient = corners(lhs, rhs, std::divides<>());
  // The reciprocal of so large a divisor is subnormal, and may be flushed.
  if (std::max(-rhs.low, rhs.high) > 0x1p126)
    quotient = hull(quotient.value, {quotient.low, quotient.high, 0 * quotient.value});
  return rounded(quotient, kApproximation, FLT_MIN);
}

/// The sine or the cosine of `angle`, which changes no faster than the angle does.
Bounded wave(double value, Bounded angle) {
  if (!std::isfinite(angle.error()))
    return Bounded::unknown(value);
  return rounded(Bounded::within(value, std::min(angle.error(), 2.0)), kApproximation,
                 (8 + (std::fabs(angle.value) * 0x1p-21)) * kRoundoff);
}

Bounded compareBounded(Op op, Bounded lhs, Bounded rhs) {
  Bounded result =
      corners(lhs, rhs, [op](double a, double b) { return compare(op, a, b) ? 1.0 : 0.0; });
  if (lhs.low <= rhs.high && rhs.low <= lhs.high)
    result = hull(result.value, {result.low, result.high, compare(op, 0, 0) ? 1.0 : 0.0});
  return result;
}

Bounded applyToIntegers(Op op, Bounded lhs, Bounded rhs) {
  auto wrapped = [op](double a, double b) {
    return static_cast<double>(applyInteger(op, static_cast<int64_t>(a), static_cast<int64_t>(b)));
  };
  // An operation that wraps inside so wide an interval is not monotone there.
  constexpr double kWide = 1 << 30;
  if (lhs.high - lhs.low > kWide || rhs.high - rhs.low > kWide)
    return {wrapped(lhs.value, rhs.value), INT32_MIN, INT32_MAX};
  return corners(lhs, rhs, wrapped);
}

} // namespace

Bounded rounded(Bounded x, double relative, double absolute) {
  return {overflow(x.value), widen(x.low, -1, relative, absolute),
          widen(x.high, 1, relative, absolute)};
}

Bounded stored(Bounded x, Format format) {
  if (isInteger(format))
    return x;
  return monotone(format == Format::E8M0 ? magnitudeOf(x) : x,
                  [format](double v) -> double { return roundTo(format, static_cast<float>(v)); });
}

Bounded either(Bounded a, Bounded b) {
  return a == b ? a : hull(std::fmin(a.value, b.value), {a.low, a.high, b.low, b.high});
}

Bounded applyUnary(Op op, Bounded x) {
  auto approximate = [&](double (*function)(double), double absolute, double relative = 0) {
    return rounded(monotone(x, function), kApproximation + relative, absolute);
  };
  // These never change sign, and a flushed result is zero.
  auto notNegative = [](Bounded result) {
    if (result.low < 0 && !result.isUnknown())
      result.low = 0;
    return result;
  };
  switch (op) {
  case Op::Negate:
    return {-x.value, -x.high, -x.low};
  case Op::Abs:
    return magnitudeOf(x);
  case Op::Ceil:
    return monotone(x, [](double v) { return std::ceil(v); });
  case Op::Floor:
    return monotone(x, [](double v) { return std::floor(v); });
  case Op::RoundEven:
    return monotone(x, [](double v) { return std::nearbyint(v); });
  case Op::Sin:
  case Op::Cos:
    return wave(op == Op::Sin ? std::sin(x.value) : std::cos(x.value), x);
  case Op::Exp:
    // The argument is multiplied by log2(e), and that product's error is in the exponent.
    return notNegative(
        approximate(std::exp, FLT_MIN, 2 * kRoundoff * std::fmin(std::fabs(x.value), 128)));
  case Op::Exp2:
    return notNegative(approximate(std::exp2, FLT_MIN));
  case Op::Sqrt:
    return notNegative(approximate(std::sqrt, 0));
  case Op::Rsqrt:
    return approximate([](double v) { return 1 / std::sqrt(v); }, 0);
  case Op::Log2:
    return approximate(std::log2, kAbsoluteError);
  case Op::Tanh:
    return approximate(std::tanh, kAbsoluteError);
  case Op::Erf:
    return approximate(std::erf, kAbsoluteError);
  default:
    return rounded(x);
  }
}

Bounded applyBinary(Op op, Type type, Bounded lhs, Bounded rhs) {
  if (isComparison(op))
    return compareBounded(op, lhs, rhs);
  if (type != Type::Number)
    return applyToIntegers(op, lhs, rhs);
  switch (op) {
  case Op::Add:
    return rounded(corners(lhs, rhs, std::plus<>()));
  case Op::Sub:
    return rounded(corners(lhs, rhs, std::minus<>()));
  case Op::Mul:
    return multiply(lhs, rhs);
  default:
    return divide(lhs, rhs);
  }
}

Bounded applySelect(Bounded condition, Bounded chosen, Bounded other) {
  Bounded nominal = condition.value != 0 ? chosen : other;
  if (condition.low == condition.high)
    return nominal;
  return hull(nominal.value, {chosen.low, chosen.high, other.low, other.high});
}

} // namespace octile::dsl
