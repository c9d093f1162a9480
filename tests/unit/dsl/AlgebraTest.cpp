// The proof that a subscript fits its axis: sound on random subscripts, and complete on usual ones.

#include "tests/unit/dsl/Support.h"

#include <gmock/gmock.h>

#include <functional>
#include <random>

namespace octile::dsl::test {
namespace {

bool fits(const std::string &subscript, const std::string &extent, const std::string &where = "") {
  std::string error = errorIn("kernel f(x: f32[" + extent + "]) -> (y: f32[M, N]) {" + where +
                              "\n y[m, n] = x[" + subscript + "] }");
  EXPECT_THAT(error, testing::Not(testing::HasSubstr("expected")));
  return error.empty();
}

TEST(Algebra, ProvesUsualSubscripts) {
  EXPECT_TRUE(fits("n/128", "N/128"));
  EXPECT_TRUE(fits("n/128", "N/64"));
  EXPECT_TRUE(fits("n/64/2", "N/128"));
  EXPECT_TRUE(fits("n/128 * 128", "N"));
  EXPECT_TRUE(fits("n - n/32 * 32", "32"));
  EXPECT_TRUE(fits("N - 1 - n", "N"));
  EXPECT_TRUE(fits("2 * n + 1", "2 * N"));
  EXPECT_TRUE(fits("2 * (n/128) + 1", "2 * (N/128)"));
  EXPECT_TRUE(fits("m * N + n", "M * N"));
  EXPECT_TRUE(fits("(N + n)/128", "2 * N/128"));
  EXPECT_TRUE(fits("select(n > 0, n - 1, 0)", "N"));
  EXPECT_TRUE(fits("n - m", "N", "where m <= n"));
}

TEST(Algebra, RefusesSubscriptsThatMayNotFit) {
  EXPECT_FALSE(fits("n/64", "N/128"));
  EXPECT_FALSE(fits("n + 1", "N"));
  EXPECT_FALSE(fits("n - 1", "N"));
  EXPECT_FALSE(fits("N - n", "N"));
  EXPECT_FALSE(fits("m * M + n", "M * N"));
  EXPECT_FALSE(fits("n - m", "N"));
}

/// The value of an integer expression at a point, given by the names of its indices.
int64_t valueAt(const Node *node, std::span<const int64_t> sizes, int64_t m, int64_t n) {
  if (node->op == Op::Index)
    return node->name == "m" ? m : n;
  if (node->indices.empty())
    return valueOf(node, sizes);
  return applyInteger(node->op, valueAt(node->operands[0], sizes, m, n),
                      valueAt(node->operands[1], sizes, m, n));
}

TEST(Algebra, AcceptsNoRandomSubscriptThatLeavesItsAxis) {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): a failure must repeat
  std::function<std::string(std::string, int)> draw = [&](const std::string &leaves, int depth) {
    if (depth == 0 || random() % 4 == 0)
      return std::string(1, leaves[random() % leaves.size()]);
    std::string lhs = draw(leaves, depth - 1);
    char op = "++-*//"[random() % 6];
    return "(" + lhs + op + (op == '/' ? draw("234N", 0) : draw(leaves, depth - 1)) + ")";
  };

  int accepted = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string text = "kernel f(z: f32[M, N], x: f32[" + draw("MNN23", 2) + "])";
    text += " -> (y: f32[M, N]) { y[m, n] = x[" + draw("mnnN12", 3) + "] }";
    if (!errorIn(text).empty())
      continue;
    ++accepted;
    std::vector<Kernel> kernels = checkText(text);
    const Store &store = kernels[0].stores[0];
    for (int64_t both = 0; both < 49; ++both) {
      std::vector<int64_t> sizes = {1 + (both / 7), 1 + (both % 7)};
      int64_t extent = shapeOf(kernels[0].tensors[1], sizes)[0];
      // An index that does not cover the output's axis would leave elements unwritten.
      for (size_t axis : {0, 1})
        ASSERT_EQ(valueOf(store.subscripts[axis]->extent(), sizes), sizes[axis]) << text;
      for (int64_t point = 0; point < sizes[0] * sizes[1]; ++point) {
        int64_t at = valueAt(store.value->operands[0], sizes, point / sizes[1], point % sizes[1]);
        ASSERT_TRUE(at >= 0 && at < extent) << text << ": M=" << sizes[0] << ", N=" << sizes[1];
      }
    }
  }
  EXPECT_GT(accepted, 200);
}

} // namespace
} // namespace octile::dsl::test
