// The accuracy of the built-in functions as expand-math writes them, in the simulator. That rounds
// the special function unit's results correctly, so these bounds are those of the expansions alone.

#include "tests/unit/compiler/Fixtures.h"

#include <bit>
#include <cmath>

namespace octile {
namespace {

using Limits = std::numeric_limits<float>;

constexpr int64_t kRow = 256;

/// Special values, each power of two with its neighbours, all of f32 thinly, and -8 to 8 densely.
std::vector<float> arguments() {
  std::vector<float> sizes = {0, Limits::infinity(), Limits::quiet_NaN(), Limits::max()};
  for (int exponent = -149; exponent <= 127; ++exponent) {
    float power = std::ldexp(1.0F, exponent);
    sizes.insert(sizes.end(), {power, std::nextafter(power, 0.0F), std::nextafter(power, 1e38F)});
  }
  for (uint32_t bits = 1; bits < 0x7F800000; bits += 150'001)
    sizes.push_back(std::bit_cast<float>(bits));
  for (int i = 0; i < 16384; ++i)
    sizes.insert(sizes.end(), {static_cast<float>(i / 2047.0), static_cast<float>(i / 101.0)});

  std::vector<float> values = sizes;
  for (float size : sizes)
    values.push_back(-size);
  values.resize((values.size() + kRow - 1) / kRow * kRow);
  return values;
}

/// The distance from `exact`, in units of the last place that an f32 has there.
double ulps(float actual, double exact) {
  auto rounded = static_cast<float>(exact);
  if (actual == rounded || (std::isnan(actual) && std::isnan(exact)))
    return 0;
  if (std::isnan(actual) || !std::isfinite(exact))
    return Limits::infinity();
  // Infinity counts as the number after the largest.
  auto finite = [](double value) { return std::clamp(value, -0x1p128, 0x1p128); };
  int exponent = std::clamp(std::ilogb(exact), -126, 127);
  return std::abs(finite(actual) - finite(exact)) / std::ldexp(1.0, exponent - 23);
}

/// Runs `expression` at each `x` of a matrix of `values`. `d` is the first value of the same row.
std::vector<float> evaluate(const std::string &expression, std::vector<float> values) {
  Compilation compilation("fn f(x, d) = " + expression +
                          "\nkernel k(a: f32[M, N]) -> (b: f32[M, N]) {"
                          "  b[m, n] = f(a[m, n], a[m, 0])\n}");
  std::vector<float> results(values.size());
  int64_t rows = std::ssize(values) / kRow;
  octile_tensor tensors[] = {asMatrix(values, rows), asMatrix(results, rows)};
  EXPECT_TRUE(octile_compilation_simulate(compilation, tensors, 2, 0, 0))
      << compilation.diagnostics();
  return results;
}

/// Expects an error of at most `bound` ulp, except where `excused` says otherwise.
void expectWithin(double bound, const std::string &expression, double (*exact)(double),
                  bool (*excused)(float x, float result) = nullptr) {
  std::vector<float> x = arguments();
  std::vector<float> y = evaluate(expression, x);
  for (size_t i = 0; i < x.size(); ++i)
    if (!excused || !excused(x[i], y[i]))
      ASSERT_LE(ulps(y[i], exact(x[i])), bound)
          << expression << " at " << x[i] << " is " << y[i] << ", not " << exact(x[i]);
}

TEST(Math, ExpIsAsGoodAsItsArgument) {
  expectWithin(2, "exp(x)", std::exp, [](float x, float result) {
    double slack = std::abs(x) * 0x1p-23;
    bool flushed = result == 0 && std::exp(x - slack) < Limits::min();
    return flushed || (result >= static_cast<float>(std::exp(x - slack)) &&
                       result <= static_cast<float>(std::exp(x + slack)));
  });
}

TEST(Math, Exp2) { expectWithin(1, "exp2(x)", std::exp2); }
TEST(Math, Log2) { expectWithin(4, "log2(x)", std::log2); }
TEST(Math, Tanh) { expectWithin(3, "tanh(x)", std::tanh); }
TEST(Math, Erf) { expectWithin(4, "erf(x)", std::erf); }
TEST(Math, Sqrt) { expectWithin(0, "sqrt(x)", std::sqrt); }

TEST(Math, RoundTakesATieToTheEvenNeighbour) { expectWithin(0, "round(x)", std::nearbyint); }
TEST(Math, Trunc) { expectWithin(0, "trunc(x)", std::trunc); }

TEST(Math, SinAndCosKeepTheManualsBound) {
  std::vector<float> x = arguments();
  for (bool isSin : {true, false}) {
    std::vector<float> y = evaluate(isSin ? "sin(x)" : "cos(x)", x);
    for (size_t i = 0; i < x.size(); ++i) {
      double exact = isSin ? std::sin(double{x[i]}) : std::cos(double{x[i]});
      if (std::isnan(exact))
        ASSERT_TRUE(std::isnan(y[i])) << x[i];
      else
        ASSERT_NEAR(y[i], exact, (9 * std::abs(exact) + 8 + std::abs(x[i]) * 0x1p-21) * 0x1p-24)
            << x[i];
    }
  }
}

// These two exist for small arguments, where the plain forms lose every digit.
TEST(Math, Log1p) {
  expectWithin(32, "log1p(x)", std::log1p, [](float x, float) { return std::abs(x) < 0x1p-120; });
}
TEST(Math, Expm1) {
  expectWithin(32, "expm1(x)", std::expm1, [](float x, float) { return x > 8; });
}

TEST(Math, PowOfANegativeBaseOrOfZero) {
  auto powerAt = [](const std::string &exponent, float base) {
    return evaluate("pow(x, " + exponent + ")", std::vector<float>(kRow, base)).front();
  };
  EXPECT_FLOAT_EQ(powerAt("3", -2), -8);
  EXPECT_FLOAT_EQ(powerAt("-2", -2), 0.25);
  EXPECT_TRUE(std::isnan(powerAt("0.5", -2)));
  EXPECT_EQ(powerAt("0", 0), 1);
  EXPECT_EQ(powerAt("2", 0), 0);
}

// Adding 3 keeps the sum from cancelling, so that its ulps measure an absolute error.
TEST(Math, ShortFormsUnderAConstant) {
  expectWithin(1.5, "3 + erf(x)", [](double x) { return 3 + std::erf(x); });
  expectWithin(1.5, "3 + tanh(x)", [](double x) { return 3 + std::tanh(x); });
}

TEST(Math, Rsqrt) {
  expectWithin(1, "rsqrt(x)", [](double x) { return 1 / std::sqrt(x); });
}

TEST(Math, DivisionByAValueOfEachPoint) {
  expectWithin(2, "3 / x", [](double x) { return 3 / x; });
  expectWithin(2, "1e-20 / x", [](double x) { return 1e-20F / x; });
}

/// Rows that each begin with another divisor of 17 bits, and go on with dividends of every size.
std::vector<float> divisions() {
  std::vector<float> all = arguments();
  std::vector<float> values;
  for (size_t row = 0; row < 2048; ++row) {
    float divisor = all[row < 1024 ? row : row * 7919 % all.size()];
    values.push_back(std::bit_cast<float>(std::bit_cast<uint32_t>(divisor) & ~0x7FU));
    for (size_t column = 1; column < kRow; ++column)
      values.push_back(all[column < 5 ? column - 1 : (row + column * 104'729) % all.size()]);
  }
  return values;
}

void expectIeeeQuotients(const std::string &divisor, float (*exact)(float)) {
  std::vector<float> x = divisions();
  std::vector<float> y = evaluate("x / " + divisor, x);
  for (size_t i = 0; i < x.size(); ++i) {
    float d = exact(x[i / kRow * kRow]);
    double quotient = static_cast<double>(x[i]) / d;
    // Near the ends of the range, the reciprocal's low part or its product underflows.
    bool extreme = std::abs(quotient) < 0x1p-100 || std::abs(d) > 0x1p100;
    ASSERT_LE(ulps(y[i], quotient), extreme ? 1 : 0) << x[i] << " / " << d;
    ASSERT_TRUE(std::isnan(quotient) || std::signbit(y[i]) == std::signbit(quotient));
  }
}

TEST(Math, DivisionByASharedValueIsExact) {
  expectIeeeQuotients("d", [](float d) { return d; });
  expectIeeeQuotients("448", [](float) { return 448.0F; });
  expectIeeeQuotients("select(d > 1e-30, d / 512, 1)",
                      [](float d) { return d > 1e-30F ? d / 512 : 1; });
}

TEST(Math, WholeLogarithmsAreExact) {
  expectWithin(0, "ceil(log2(x))", [](double x) { return std::ceil(std::log2(x)); });
  expectWithin(0, "floor(log2(x))", [](double x) { return std::floor(std::log2(x)); });
}

TEST(Math, RoundingUpToAPowerOfTwoIsExact) {
  expectWithin(0, "exp2(ceil(log2(x)))",
               [](double x) { return std::exp2(std::ceil(std::log2(x))); });
}

} // namespace
} // namespace octile
