// Drawn programs, schedules, sizes and layouts agree with the reference, element by element.
//
// OCTILE_SEEDS=FIRST,COUNT draws other kernels than the usual ones. A failure's number is its seed.

#include "tests/unit/kernels/Cases.h"
#include "tests/unit/kernels/Trial.h"

#include <gmock/gmock.h>

#include <mutex>

namespace octile::test {
namespace {

/// Returns the features that the cases exercised, or nothing if the user chose the seeds.
std::optional<std::set<std::string>> checkDrawn(Device device, long first, long kernels,
                                                int sizesEach, int64_t work) {
  const char *seeds = std::getenv("OCTILE_SEEDS");
  if (seeds) {
    char *rest = nullptr;
    first = std::strtol(seeds, &rest, 10);
    kernels = *rest == ',' ? std::strtol(rest + 1, nullptr, 10) : 1;
  }
  std::set<std::string> features;
  std::mutex mutex;
  auto checkKernel = [&](int64_t seed) {
    Dice dice(seed);
    Cases cases = drawCases(dice, sizesEach, work);
    for (const Sizes &sizes : cases.sizes)
      Trial(cases.build, sizes, dice.seed()).check(device);
    std::scoped_lock lock(mutex);
    features.merge(cases.features);
  };
  forEachInParallel(kernels, checkKernel, first);
  return seeds ? std::nullopt : std::optional(features);
}

TEST(Simulator, DrawnKernelsAgreeWithTheReference) {
  auto features = checkDrawn(Device::Simulator, 0, 100, 3, int64_t{1} << 26);
  if (!features)
    return;
  for (const char *feature : {"1 step",
                              "stages - 1 steps",
                              "stages + 1 steps",
                              "2 * stages + 1 steps",
                              "odd tiles under a cluster",
                              "tile",
                              "swap on",
                              "consumers",
                              "chunk",
                              "stages",
                              "promote",
                              "partials 2",
                              "unroll",
                              "cluster m 2",
                              "cluster n 2",
                              "split 2",
                              "stream on",
                              "order",
                              "loaders 2",
                              "prefetch",
                              "staged on",
                              "staged off",
                              "overlap on",
                              "stream on",
                              "spread",
                              "skip on",
                              "preload on",
                              "warps",
                              "waves",
                              "occupancy"})
    EXPECT_TRUE(features->contains(feature)) << "no case has '" << feature << "'";
}

/// In parts, so that a process that a hang ends takes only one of them with it.
class GpuSoak : public testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(Part, GpuSoak, testing::Range(0, 4));

TEST_P(GpuSoak, DrawnKernelsAgreeWithTheReference) {
  if (std::string reason = whyNoGpu(); !reason.empty())
    GTEST_SKIP() << reason;
  constexpr long kKernels = 63;
  checkDrawn(Device::Gpu, GetParam() * kKernels, kKernels, 8, int64_t{1} << 28);
}

} // namespace
} // namespace octile::test
