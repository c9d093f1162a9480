// Random inputs must be valid, repeatable, and able to show a fault.

#include "tests/unit/dsl/Support.h"

#include <gmock/gmock.h>

#include <cmath>

using testing::Each;

namespace octile::dsl::test {
namespace {

const Sizes kSizes = {{"M", 300}, {"N", 8}, {"K", 4}, {"T", 1000}, {"E", 6}, {"P", 2048}};

TEST(Random, DependsOnTheSeedAndNotOnTheLayout) {
  auto draw = [](const std::string &major, uint64_t seed) {
    std::vector<Kernel> kernels = checkText("kernel f(x: bf16[M, N] major " + major +
                                            ") -> (y: f32[]) { y[] = sum(x[m, n]) }");
    Tensors tensors(kernels[0], kSizes);
    tensors.fillRandom(seed);
    return tensors.getAll("x");
  };
  EXPECT_EQ(draw("M", 1), draw("N", 1));
  EXPECT_NE(draw("N", 1), draw("N", 2));
}

TEST(Random, SpreadsScalesAndKeepsResultsNearOne) {
  Kernel kernel = example("dense.oct", "dense");
  Tensors tensors(kernel, {{"M", 16}, {"N", 16}, {"K", 4096}});
  tensors.fillRandom(0);
  auto [least, most] = std::ranges::minmax(tensors.getAll("sa"));
  EXPECT_GT(least, 0);
  EXPECT_GT(most / least, 32);
  EXPECT_GT(std::ranges::max(tensors.getAll("a")), 256);
  double peak = std::ranges::max(tensors.evaluated().getAll("d"));
  EXPECT_GT(peak, 0.1);
  EXPECT_LT(peak, 100);
}

TEST(Random, DrawsCountsUpToTheSlab) {
  Kernel kernel = example("experts.oct", "masked");
  Tensors tensors(kernel, {{"E", 40}, {"M", 32}, {"N", 1}, {"K", 1}});
  tensors.fillRandom(0);
  auto [least, most] = std::ranges::minmax(tensors.getAll("rows"));
  EXPECT_EQ(least, 0);
  EXPECT_EQ(most, 32);
}

TEST(Random, DrawsOrderedRangesOfWhichSomeAreEmpty) {
  Kernel kernel = example("expert_quantizers.oct", "quantize_grouped");
  int empty = 0;
  for (uint64_t seed = 0; seed < 10; ++seed) {
    Tensors tensors(kernel, kSizes);
    tensors.fillRandom(seed);
    double token = 0;
    double column = 0;
    for (int64_t e = 0; e < 6; ++e) {
      double begin = tensors.get("begin", {e});
      double end = tensors.get("end", {e});
      double to = tensors.get("to", {e});
      ASSERT_TRUE(token <= begin && begin <= end && end <= 1000);
      ASSERT_TRUE(column <= to && std::fmod(to, 128) == 0);
      token = end;
      column = to + end - begin;
      empty += begin == end ? 1 : 0;
    }
    EXPECT_LE(column, 2048);
  }
  EXPECT_GT(empty, 0);
  EXPECT_LT(empty, 30);
}

TEST(Random, KeepsAPromisedMultiple) {
  Kernel kernel = example("experts.oct", "grouped_wgrad");
  Tensors tensors(kernel, kSizes);
  tensors.fillRandom(0);
  EXPECT_THAT(tensors.getAll("begin"),
              Each(testing::Truly([](double begin) { return std::fmod(begin, 128) == 0; })));
}

TEST(Random, NamesOneExpertForEachBlockOfRows) {
  Kernel kernel = example("experts.oct", "padded");
  Tensors tensors(kernel, {{"E", 5}, {"M", 4096}, {"N", 1}, {"K", 1}});
  tensors.fillRandom(0);
  std::vector<double> experts = tensors.getAll("expert");
  for (size_t row = 0; row < experts.size(); ++row)
    ASSERT_TRUE(experts[row] == -1 || experts[row] == experts[row / 128 * 128]) << row;
  auto [least, most] = std::ranges::minmax(experts);
  EXPECT_EQ(least, -1);
  EXPECT_EQ(most, 4);
}

} // namespace
} // namespace octile::dsl::test
