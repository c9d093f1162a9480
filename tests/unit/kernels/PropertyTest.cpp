// Drawn programs, schedules, sizes and layouts agree with the reference, element by element.
//
// OCTILE_SEEDS=FIRST,COUNT draws other kernels than the usual ones. A failure's number is its seed.

#include "tests/unit/kernels/Cases.h"
#include "tests/unit/kernels/Trial.h"

#include <gtest/gtest.h>

#include <mutex>
#include <sstream>

namespace octile::test {
namespace {

/// Calls `body` with the dice of each seed. Returns false if the user chose other seeds than these.
bool forEachSeed(long first, long count, const std::function<void(Dice &)> &body) {
  const char *seeds = std::getenv("OCTILE_SEEDS");
  if (seeds) {
    char *rest = nullptr;
    first = std::strtol(seeds, &rest, 10);
    count = *rest == ',' ? std::strtol(rest + 1, nullptr, 10) : 1;
  }
  auto withDice = [&](int64_t seed) {
    Dice dice(seed);
    body(dice);
  };
  forEachInParallel(count, withDice, first);
  return seeds == nullptr;
}

/// Returns the features that the cases exercise.
std::set<std::string> checkDrawn(Dice &dice, Device device, int sizes, int64_t work,
                                 Operands operands, const char *target = "sm_90a") {
  Cases cases = drawCases(dice, sizes, work, operands, target);
  for (const Sizes &each : cases.sizes)
    Trial(cases.build, each, dice.seed()).check(device);
  return cases.features;
}

/// The usual seeds must between them have all the `wanted` features, which commas separate.
void simulateDrawn(long count, int64_t work, Operands operands, const char *wanted,
                   const char *target = "sm_90a") {
  std::set<std::string> features;
  std::mutex mutex;
  bool isUsual = forEachSeed(0, count, [&](Dice &dice) {
    std::set<std::string> more = checkDrawn(dice, Device::Simulator, 3, work, operands, target);
    std::scoped_lock lock(mutex);
    features.merge(more);
  });
  if (!isUsual)
    return;
  std::istringstream list(wanted);
  for (std::string feature; std::getline(list, feature, ',');)
    EXPECT_TRUE(features.contains(feature)) << "no case has '" << feature << "'";
}

TEST(Simulator, DrawnKernelsAgreeWithTheReference) {
  simulateDrawn(
      100, int64_t{1} << 26, Operands::Fp8,
      "1 step,stages - 1 steps,stages + 1 steps,2 * stages + 1 steps,odd tiles under a cluster,"
      "tile,swap on,consumers,chunk,stages,promote,partials 2,unroll,cluster m 2,cluster n 2,"
      "split 2,stream on,order,loaders 2,prefetch,staged on,staged off,overlap on,spread,skip on,"
      "preload on,async on,async off,warps,waves,occupancy,pick_m,pick_n,used");
}

TEST(Simulator, DrawnOperandsAgreeWithTheReference) {
  simulateDrawn(40, int64_t{1} << 22, Operands::Any,
                "fuse on,fuse off,qa[,bf16(,gain_,low[,pick_m,swap on,split,stream on,partials 2");
}

TEST(Simulator, DrawnAdaKernelsAgreeWithTheReference) {
  simulateDrawn(
      50, int64_t{1} << 23, Operands::Fp8,
      "1 step,stages - 1 steps,stages + 1 steps,2 * stages + 1 steps,tile,swap "
      "on,consumers,chunk,promote,unroll,stream on,skip on,async off,warps,pick_m,pick_n,used",
      "sm_89");
}

TEST(Simulator, DrawnAdaOperandsAgreeWithTheReference) {
  simulateDrawn(20, int64_t{1} << 22, Operands::Any, "fuse on,qa[,bf16(,low[", "sm_89");
}

void assembleDrawn(long count, Operands operands, const char *target = "sm_90a") {
  forEachSeed(100, count, [&](Dice &dice) {
    Cases cases = drawCases(dice, 0, int64_t{1} << 26, operands, target);
    try {
      cases.build.kernel();
    } catch (const std::exception &error) {
      throw std::runtime_error(cases.build.recipe().str() + error.what());
    }
  });
}

TEST(BackEnd, TakesDrawnKernels) { assembleDrawn(12, Operands::Fp8); }

TEST(BackEnd, TakesDrawnOperands) { assembleDrawn(6, Operands::Any); }

TEST(BackEnd, TakesDrawnAdaKernels) { assembleDrawn(4, Operands::Any, "sm_89"); }

/// In parts, which processes can share out, and of which a hang takes only one with it. Nearly all
/// the time goes into ptxas, which needs many seconds for some drawn schedules.
class GpuSoak : public testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(Part, GpuSoak, testing::Range(0, 4));

TEST_P(GpuSoak, DrawnKernelsAgreeWithTheReference) {
  if (std::string reason = whyNoGpu(); !reason.empty())
    GTEST_SKIP() << reason;
  constexpr long kKernels = 63;
  forEachSeed(GetParam() * kKernels, kKernels, [](Dice &dice) {
    checkDrawn(dice, Device::Gpu, 8, int64_t{1} << 28, Operands::Fp8);
  });
}

TEST_P(GpuSoak, DrawnAdaKernelsAgreeWithTheReference) {
  if (std::string reason = whyNoGpu("sm_89"); !reason.empty())
    GTEST_SKIP() << reason;
  constexpr long kKernels = 30;
  Operands operands = GetParam() == 0 ? Operands::Any : Operands::Fp8;
  forEachSeed(GetParam() * kKernels, kKernels, [&](Dice &dice) {
    checkDrawn(dice, Device::Gpu, 6, int64_t{1} << 26, operands, "sm_89");
  });
}

TEST_P(GpuSoak, DrawnOperandsAgreeWithTheReference) {
  if (std::string reason = whyNoGpu(); !reason.empty())
    GTEST_SKIP() << reason;
  constexpr long kKernels = 15;
  forEachSeed(GetParam() * kKernels, kKernels, [](Dice &dice) {
    checkDrawn(dice, Device::Gpu, 6, int64_t{1} << 25, Operands::Any);
  });
}

} // namespace
} // namespace octile::test
