// A run as a whole: its interleaving, its progress and the limits on its size.

#include "tests/unit/sim/Snippet.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <set>

namespace octile::test {
namespace {

using testing::HasSubstr;

TEST(Runs, ASeedRepeatsItsInterleaving) {
  Snippet snippet{.warps = 8};
  Matrix &out = snippet.add({.name = "out", .access = "output"});
  auto lastWarp = [&](uint64_t seed) {
    EXPECT_EQ(snippet.run("thread.store_global %out bytes 4, %warp : i32", seed), "");
    return out.at(0, 0);
  };
  std::set<float> seen;
  for (uint64_t seed = 0; seed < 32; ++seed) {
    seen.insert(lastWarp(seed));
    EXPECT_EQ(lastWarp(seed), lastWarp(seed));
  }
  EXPECT_GE(seen.size(), 6U);
}

TEST(Runs, ProgressRisesToOne) {
  std::vector<double> shares;
  Snippet snippet{.clusters = 4, .progress = [&](double done) {
                    shares.push_back(done);
                    return true;
                  }};
  ASSERT_EQ(snippet.run(""), "");
  EXPECT_TRUE(std::ranges::is_sorted(shares));
  EXPECT_THAT(shares, testing::IsSupersetOf({0.25, 0.5, 0.75, 1.0}));
}

TEST(Runs, ProgressCanAbandonAClusterHalfWay) {
  Snippet snippet{.progress = [](double) { return false; }};
  EXPECT_EQ(snippet.run("scf.for %i = %c0 to %c2000000000 step %c1 : i32 { thread.sync_warp }"),
            "error: the simulation was abandoned\n");
}

/// What the simulator says to a matmul of this size, whose operands have no memory.
std::string askAbout(int m, int n, int k) {
  Snippet snippet;
  for (auto [name, rows] : {std::pair("a", m), std::pair("b", n)})
    snippet.matrices.push_back({.name = name,
                                .format = Format::E4M3,
                                .rows = rows,
                                .columns = k,
                                .boxRows = 64,
                                .boxColumns = 128});
  return snippet.checkLimits();
}

TEST(Runs, AProblemPastALimitIsRefusedBeforeItHasData) {
  EXPECT_EQ(askAbout(16384, 16384, 16384), "");
  EXPECT_THAT(askAbout(32768, 16384, 16384),
              HasSubstr("limit is 2^42 multiply-adds, and this needs 200% of that"));
  EXPECT_THAT(askAbout(1, 1 << 20, 8192), HasSubstr("limit is 4 GiB of tensors"));
}

} // namespace
} // namespace octile::test
