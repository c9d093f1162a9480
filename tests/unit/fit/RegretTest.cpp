// Pins the cost model's regret on the timings in the tree that no fit has seen.

#include "tools/fit/fitter/Score.h"
#include "tools/fit/fitter/Table.h"

#include <gtest/gtest.h>

namespace octile::fit {
namespace {

namespace fs = std::filesystem;

/// For each file in tools/fit/timings: the most that the geometric mean of its held-out regret
/// may be.
const std::map<std::string, double> kMostRegret = {{"nvidia-h100-80gb-hbm3.csv", 1.018},
                                                   {"nvidia-h200.csv", 1.015}};

TEST(Regret, StaysWithinItsBoundOnHeldOutShapes) {
  fs::path folder = OCTILE_SOURCE_DIR "/tools/fit/timings";
  std::map<std::string, double> bounds = kMostRegret;
  // A file with no bound fails, and so shows the figure to pin.
  for (const fs::path &path : fs::directory_iterator(folder))
    if (path.extension() == ".csv")
      bounds.try_emplace(path.filename(), 0);

  for (const auto &[name, bound] : bounds) {
    Timings timings = readTimings(folder / name);
    Dataset data;
    size_t timed = 0;
    for (const Race &race : timings.races) {
      if (isHeldOut(race.shape)) {
        data.add(timings.card, race);
        timed += race.timings.size();
      }
    }
    EXPECT_FALSE(data.heldOut.empty()) << name;
    EXPECT_LE(data.illegal, timed / 10) << name << " is too old to judge by; gather it again";
    EXPECT_LE(score(data.heldOut, constantsOf(kindOf(timings.card))).regret, bound)
        << "see kMostRegret's entry for " << name;
  }
}

} // namespace
} // namespace octile::fit
