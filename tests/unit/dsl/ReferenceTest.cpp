// What the reference computes, against plain loops and results worked out on paper.

#include "tests/unit/dsl/Support.h"

#include <gmock/gmock.h>

#include <cfloat>

using testing::ElementsAre;
using testing::IsNan;

namespace octile::dsl::test {
namespace {

using Values = std::vector<double>;
using Inputs = std::map<std::string, Values>;

/// What the output `y` holds after a run. An element that was not written is NaN.
Values run(const std::string &text, const Sizes &sizes, const Inputs &inputs) {
  std::vector<Kernel> kernels = checkText(text);
  Tensors tensors(kernels.front(), sizes);
  for (const auto &[name, values] : inputs)
    tensors.setAll(name, values);
  Tensors after = tensors.evaluated();
  Report report = tensors.check(after);
  EXPECT_TRUE(report.passed()) << report.str();
  return after.getAll("y");
}

TEST(Reference, MultipliesWithBlockScales) {
  // Three tiles each way, so that packed operands are reused.
  constexpr int64_t kM = 260, kN = 300, kK = 200;
  Kernel kernel = example("outputs.oct", "to_f32");
  Tensors t(kernel, {{"M", kM}, {"N", kN}, {"K", kK}});
  t.fillRandom(1);
  Values a = t.getAll("a"), sa = t.getAll("sa"), b = t.getAll("b"), sb = t.getAll("sb");
  Values d = t.evaluated().getAll("d");
  for (int64_t m = 0; m < kM; ++m) {
    for (int64_t n = 0; n < kN; ++n) {
      double total = 0;
      for (int64_t k = 0; k < kK; ++k)
        total += a[m * kK + k] * sa[m * 2 + k / 128] * b[n * kK + k] * sb[n / 128 * 2 + k / 128];
      ASSERT_FLOAT_EQ(d[m * kN + n], total) << m << ", " << n;
    }
  }
}

TEST(Reference, SumsEachExpertsOwnTokens) {
  Kernel kernel = example("experts.oct", "grouped_wgrad");
  Tensors t(kernel, {{"E", 3}, {"N", 300}, {"K", 3}, {"T", 300}});
  t.fillRandom(2);
  Values begin = {0, 128, 128}, end = {77, 128, 300};
  t.setAll("begin", begin);
  t.setAll("end", end);
  for (int64_t token = 77; token < 128; ++token)
    t.set("x", {1, token}, NAN);
  Tensors after = t.evaluated();
  for (int64_t e = 0; e < 3; ++e) {
    for (int64_t n : {0, 130, 299}) {
      double total = t.get("dw", {e, n, 1});
      for (auto token = int64_t(begin[e]); token < end[e]; ++token)
        total += t.get("g", {n, token}) * t.get("sg", {n, token / 128}) * t.get("x", {1, token}) *
                 t.get("sx", {1, token / 128});
      EXPECT_FLOAT_EQ(after.get("dw", {e, n, 1}), total) << e << ", " << n;
    }
  }
}

TEST(Reference, AddsTheTermsOfASum) {
  EXPECT_THAT(run("kernel f(a: e4m3[M, K], b: e4m3[N, K], c: e4m3[N, K]) -> (y: f32[M, N]) {"
                  "  y[m, n] = sum(a[m, k] * b[n, k] - -a[m, k] * c[n, k] - k) }",
                  {{"M", 1}, {"N", 2}, {"K", 2}},
                  {{"a", {1, 2}}, {"b", {3, 4, 5, 6}}, {"c", {0, 16, 32, 0}}}),
              ElementsAre(11 + 32 - 1, 17 + 32 - 1));
}

TEST(Reference, RestartsBlocksAtEachExpert) {
  Kernel kernel = example("expert_quantizers.oct", "quantize_grouped");
  Tensors t(kernel, {{"E", 3}, {"T", 140}, {"K", 1}, {"P", 512}});
  Values x(140, 448);
  x[9] = 2 * 448;
  x[137] = 4 * 448;
  x[138] = 8 * 448;
  t.setAll("x", x);
  t.setAll("begin", {0, 10, 10});
  t.setAll("end", {10, 10, 140});
  t.setAll("to", {0, 128, 128});
  Tensors after = t.evaluated();
  EXPECT_THAT(after.getAll("st"), ElementsAre(2, 4, 8, IsNan()));
  EXPECT_EQ(after.get("qt", {0, 0}), 224);
  EXPECT_EQ(after.get("qt", {0, 255}), 448);
  EXPECT_EQ(after.get("qt", {0, 257}), 56);
  EXPECT_THAT(after.get("qt", {0, 10}), IsNan());
}

TEST(Reference, CombinesThePointsOfEachElement) {
  Inputs x = {{"x", {1, 2, 3, 4, 5, 6}}};
  auto of = [&](const std::string &shape, const std::string &body) {
    return run("kernel f(x: f32[M, K]) -> (y: f32[" + shape + "]) {" + body + "}",
               {{"M", 2}, {"K", 3}}, x);
  };
  EXPECT_THAT(of("", "y[] = sum(x[m, k])"), ElementsAre(21));
  EXPECT_THAT(of("K", "y[k] = max(-x[m, k])"), ElementsAre(-1, -2, -3));
  EXPECT_THAT(of("M, K/2", "y[m, k/2] = sum(x[m, k])"), ElementsAre(3, 3, 9, 6));
  EXPECT_THAT(of("K/2", "y[k/2] = sum(1)"), ElementsAre(2, 1));
  EXPECT_THAT(of("M", "y[m] = sum(x[m, k]) / K"), ElementsAre(2, 5));
  EXPECT_THAT(of("", "r[m] = sum(x[m, k]); y[] = max(r[m])"), ElementsAre(15));
  EXPECT_THAT(of("M * K", "y[k * M + m] = x[m, k]"), ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_THAT(of("M", "where k <= m; y[m] = sum(x[m, k])"), ElementsAre(1, 9));
  EXPECT_THAT(of("M, K", "b[m, k/2] = sum(x[m, k]); y[m, k] = b[m, 0] + b[m, k/2]"),
              ElementsAre(6, 6, 6, 18, 18, 15));
}

TEST(Reference, CombinesBlocksAtAStride) {
  EXPECT_THAT(run("kernel f(x: f32[K]) -> (y: f32[2 * (K/2)]) {"
                  "  y[2 * (k/2)] = sum(x[k]); y[2 * (k/2) + 1] = max(x[k]) }",
                  {{"K", 3}}, {{"x", {1, 2, 4}}}),
              ElementsAre(3, 2, 4, 4));
}

TEST(Reference, GivesEmptyReductionsTheirIdentities) {
  std::string head = "kernel f(x: f32[M, K]) -> (y: f32[M]) ";
  EXPECT_THAT(run(head + "{ y[m] = sum(x[m, k]) }", {{"M", 1}, {"K", 0}}, {}), ElementsAre(0));
  EXPECT_THAT(run(head + "{ y[m] = max(x[m, k]) }", {{"M", 1}, {"K", 0}}, {}),
              ElementsAre(-FLT_MAX));
  EXPECT_THAT(run(head + "{ y[m] = max(x[m, k]) }", {{"M", 0}, {"K", 4}}, {}), ElementsAre());
}

TEST(Reference, KeepsANaNToItself) {
  EXPECT_THAT(run("kernel f(x: f32[K]) -> (y: e4m3[K]) { s[] = max(x[k]); y[k] = x[k] / s[] }",
                  {{"K", 3}}, {{"x", {2, NAN, 4}}}),
              ElementsAre(0.5, IsNan(), 1));
}

TEST(Reference, DividesByPlace) {
  EXPECT_THAT(run("kernel f(x: f32[K/2]) -> (y: f32[K]) { y[k] = x[k/2] + k/2 }", {{"K", 3}},
                  {{"x", {10, 20}}}),
              ElementsAre(10, 10.5, 21));
}

TEST(Reference, ClampsLoadsAndDropsStores) {
  Inputs inputs = {{"x", {1, 2, 3}}, {"i", {-5, 1, 99}}};
  std::string head = "kernel f(x: f32[K], i: i32[K]) -> (y: f32[K]) ";
  EXPECT_THAT(run(head + "{ y[k] = x[i[k]] }", {{"K", 3}}, inputs), ElementsAre(1, 2, 3));
  EXPECT_THAT(run(head + "{ y[i[k]] = x[k] }", {{"K", 3}}, inputs),
              ElementsAre(IsNan(), 2, IsNan()));
}

TEST(Reference, SumsByLoadedKeys) {
  EXPECT_THAT(run("kernel f(x: f32[K], i: i32[K]) -> (y: f32[E]) {"
                  "  where i[k] == e; y[e] = sum(x[k]) }",
                  {{"K", 4}, {"E", 3}}, {{"x", {1, 2, 4, 8}}, {"i", {2, 0, 2, -1}}}),
              ElementsAre(2, 0, 5));
}

TEST(Reference, ReadsBackWhatWasStored) {
  EXPECT_THAT(run("kernel f(x: f32[K]) -> (q: e4m3[K], y: f32[K]) { q[k] = x[k]; y[k] = q[k] }",
                  {{"K", 2}}, {{"x", {17, 1000}}}),
              ElementsAre(16, 448));
}

TEST(Reference, WritesAnOutputInParts) {
  EXPECT_THAT(run("kernel f(x: f32[K]) -> (y: f32[2 * K]) { y[k] += x[k]; y[K + k] += -x[k] }",
                  {{"K", 2}}, {{"x", {1, 2}}, {"y", {10, 20, 30, 40}}}),
              ElementsAre(11, 22, 29, 38));
}

TEST(Reference, ComputesWholeNumbersExactly) {
  EXPECT_THAT(run("kernel f(i: i32[K]) -> (y: i32[K]) { y[k] = (i[k] + 16777217) "
                  "+ select(k == 0, i[k]/4, 0) }",
                  {{"K", 2}}, {{"i", {-2, 2}}}),
              ElementsAre(16777214, 16777219));
}

TEST(Reference, PacksE5M6) {
  EXPECT_THAT(run("kernel f(x: f32[K]) -> (y: e5m6[K]) { y[k] = x[k] }", {{"K", 3}},
                  {{"x", {1.015625, -3.001, 0}}}),
              ElementsAre(1.015625, -3, 0));
}

} // namespace
} // namespace octile::dsl::test
