// The check must admit every right result, and little else.

#include "tests/unit/dsl/Support.h"

#include "llvm/ADT/STLExtras.h"

#include <gmock/gmock.h>

#include <cmath>

using testing::HasSubstr;

namespace octile::dsl::test {
namespace {

/// One step of a tensor core: each addend is cut to 14 bits of the largest, and so is their sum.
double addTruncated(std::vector<double> addends) {
  auto cut = [](double value, double largest) {
    double quantum = largest == 0 ? 1 : std::ldexp(1, std::ilogb(largest) - 13);
    return std::trunc(value / quantum) * quantum;
  };
  double largest = std::fabs(std::ranges::max(addends, {}, [](double x) { return std::fabs(x); }));
  double total = 0;
  for (double addend : addends)
    total += cut(addend, largest);
  return cut(total, total);
}

class MatmulBounds : public testing::Test {
protected:
  static constexpr int64_t kM = 16, kN = 24, kK = 1024;
  Kernel kernel = example("outputs.oct", "to_f32");
  Tensors before{kernel, {{"M", kM}, {"N", kN}, {"K", kK}}};

  void SetUp() override { before.fillRandom(3); }

  /// What a Hopper GPU computes when it promotes every `interval` products.
  Tensors onTensorCores(int64_t interval) const {
    Tensors after = before;
    std::vector<double> a = before.getAll("a"), b = before.getAll("b");
    for (int64_t m = 0; m < kM; ++m) {
      for (int64_t n = 0; n < kN; ++n) {
        float total = 0;
        for (int64_t first = 0; first < kK; first += interval) {
          std::vector<double> addends = {0};
          for (int64_t k = first; k < first + interval; ++k) {
            addends.push_back(a[m * kK + k] * b[n * kK + k]);
            if (k % 32 == 31)
              addends = {addTruncated(addends)};
          }
          total += float(addends[0]) *
                   float(before.get("sa", {m, first / 128}) * before.get("sb", {0, first / 128}));
        }
        after.set("d", {m, n}, total);
      }
    }
    return after;
  }

  void makePositive() {
    for (const char *name : {"a", "b"}) {
      std::vector<double> values = before.getAll(name);
      for (double &value : values)
        value = std::fabs(value);
      before.setAll(name, values);
    }
  }
};

TEST_F(MatmulBounds, AdmitTheTensorCores) {
  Report report = before.check(onTensorCores(128));
  EXPECT_TRUE(report.passed()) << report.str();
  EXPECT_GT(report.outputs[0].relativeError, 1e-5);
  makePositive();
  report = before.check(onTensorCores(128));
  EXPECT_TRUE(report.passed()) << report.str();
}

TEST_F(MatmulBounds, AreTighterForADeviceThatDoesNotTruncate) {
  EXPECT_FALSE(before.check(onTensorCores(128), {.truncates = false}).passed());
  EXPECT_TRUE(before.check(before.evaluated(), {.truncates = false}).passed());
}

TEST_F(MatmulBounds, NoticeAMissingPromotion) {
  makePositive();
  before.setAll("sa", std::vector<double>(kM * kK / 128, 1));
  before.setAll("sb", std::vector<double>(kK / 128, 1));
  Tensors never = onTensorCores(kK);
  EXPECT_FALSE(before.check(never).passed());
  EXPECT_TRUE(before.check(never, {.promoteEvery = 0}).passed());
}

TEST_F(MatmulBounds, NoticeOneWrongScale) {
  Tensors misread = before;
  misread.set("sa", {5, 3}, before.get("sa", {5, 4}));
  OutputReport report = before.check(misread.evaluated()).outputs[0];
  EXPECT_GT(report.wrong, kN / 2);
  EXPECT_LE(report.wrong, kN);
  EXPECT_EQ(report.worst.subscripts[0], 5);
}

TEST_F(MatmulBounds, NoticeOneUnwrittenElement) {
  Tensors after = before.evaluated();
  after.set("d", {15, 23}, NAN);
  EXPECT_THAT(before.check(after).str(),
              AllOf(HasSubstr("d: 1 of 384 elements are wrong"), HasSubstr("d[15, 23] is nan")));
}

TEST(Bounds, NoticeAWriteOutsideTheWhere) {
  Kernel kernel = example("experts.oct", "masked");
  Tensors before(kernel, {{"E", 2}, {"M", 8}, {"N", 4}, {"K", 32}});
  before.fillRandom(4);
  before.setAll("rows", {3, 8});
  Tensors after = before.evaluated();
  after.set("d", {0, 3, 1}, 0);
  OutputReport report = before.check(after).outputs[0];
  EXPECT_EQ(report.written, 11 * 4);
  EXPECT_EQ(report.wrong, 0);
  EXPECT_EQ(report.stray, 1);
  EXPECT_EQ(report.firstStray.subscripts, (Subscripts{0, 3, 1}));
}

TEST(Bounds, AdmitEitherOfTwoOverlappingRanges) {
  std::vector<Kernel> kernels =
      checkText("kernel f(w: f32[E], begin: i32[E], end: i32[E]) -> (y: f32[M]) {"
                "  where begin[e] <= m < end[e]; y[m] = w[e] }");
  Tensors before(kernels[0], {{"E", 2}, {"M", 1}});
  before.setAll("w", {3, 5});
  before.setAll("begin", {0, 0});
  before.setAll("end", {1, 1});
  for (double value : {3, 4, 5}) {
    Tensors after = before;
    after.set("y", {0}, value);
    EXPECT_EQ(before.check(after).passed(), value != 4);
  }
}

TEST(Bounds, AdmitAFusedProductThatWouldOverflow) {
  std::vector<Kernel> kernels = checkText(
      "kernel f(x: f32[]) -> (y: f32[], z: f32[]) { y[] = 2 * x[] - x[]; z[] = 3 * x[] }");
  Tensors before(kernels[0], {});
  before.setAll("x", {0x1p127});
  for (double value : {0x1p126, 0x1p127, HUGE_VAL}) {
    Tensors after = before.evaluated();
    after.setAll("y", {value});
    EXPECT_EQ(before.check(after).passed(), value != 0x1p126);
    after.setAll("z", {value});
    EXPECT_EQ(before.check(after).passed(), value == HUGE_VAL);
  }
}

TEST(Bounds, SampleTilesPastTheWorkLimit) {
  Kernel kernel = example("dense.oct", "dense");
  Tensors before(kernel, {{"M", 1000}, {"N", 200}, {"K", 32}});
  before.fillRandom(5);
  Report report = before.check(before.evaluated(), {.workLimit = 1e6});
  EXPECT_TRUE(report.passed());
  EXPECT_EQ(report.outputs[0].written, 200'000);
  EXPECT_LT(report.outputs[0].compared, 100'000);
  EXPECT_THAT(report.str(), HasSubstr("a seeded sample of 200000"));
}

TEST(Bounds, SampleTilesWhoseMatmulIsBehindAWorkspace) {
  std::vector<Kernel> kernels =
      checkText("kernel f(a: e4m3[M, K], b: e4m3[N, K]) -> (y: f32[M]) {"
                "  z[m, n] = sum(a[m, k] * b[n, k]); top[m, n/256] = max(z[m, n])"
                "; y[m] = sum(top[m, j]) }");
  ASSERT_EQ(kernels[0].workspaces.size(), 1);
  Tensors before(kernels[0], {{"M", 1000}, {"N", 600}, {"K", 32}});
  before.fillRandom(5);
  Tensors after = before.evaluated();
  Report report = before.check(after, {.workLimit = 1e6});
  EXPECT_TRUE(report.passed()) << report.str();
  EXPECT_THAT(report.str(), HasSubstr("a seeded sample of 1000"));

  after.set("y", {999}, after.getAll("y").back() * 1.5);
  EXPECT_EQ(before.check(after, {.workLimit = 1e6}).outputs[0].wrong, 1);
}

/// Guards against a bound that has grown so wide, or inputs so poor, that a check says nothing.
TEST(Bounds, AreNarrowOnEveryExample) {
  for (const std::string &path : examplePaths()) {
    for (const Kernel &kernel : checkText(readFile(path))) {
      SCOPED_TRACE(kernel.name);
      Tensors before(kernel, {{"M", 37}, {"N", 20}, {"K", 140}, {"T", 45}, {"E", 3}, {"P", 512}});
      before.fillRandom(6);
      Tensors after = before.evaluated();
      Report right = before.check(after);
      ASSERT_TRUE(right.passed()) << right.str();

      for (auto [position, output] : llvm::enumerate(right.outputs)) {
        Tensors doubled = after;
        std::vector<double> values = after.getAll(output.name);
        for (double &value : values)
          value *= -2;
        doubled.setAll(output.name, values);
        // Doubling leaves a zero right, and a ReLU or a causal softmax gives many.
        int64_t changed =
            std::min<int64_t>(output.written, std::ssize(values) - std::ranges::count(values, 0.0));
        EXPECT_GT(before.check(doubled).outputs[position].wrong, changed / 2) << output.name;
      }
    }
  }
}

} // namespace
} // namespace octile::dsl::test
