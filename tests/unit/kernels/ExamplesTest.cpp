// Each kernel under examples/ agrees with the reference, on ragged sizes and with empty experts.

#include "tests/unit/kernels/Trial.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <ctime>

namespace octile::test {
namespace {

bool isInteger(dsl::Format format) { return format == dsl::Format::I32; }

/// Gives `E` the number of experts, and the kernel's other sizes `extents` in turn. `P` is the
/// room for `T` tokens once each expert's are padded.
Sizes assign(const runtime::Manifest &manifest, int64_t experts, std::array<int64_t, 3> extents) {
  Sizes sizes;
  size_t next = 0;
  for (const runtime::Size &size : manifest.sizes)
    sizes[size.name] = size.name == "E" ? experts : extents[next++ % extents.size()];
  if (sizes.contains("P"))
    sizes["P"] = sizes["T"] + 127 * experts;
  return sizes;
}

void checkExample(const Recipe &recipe, Device device) {
  Build build(recipe);
  const runtime::Manifest &manifest = build.manifest();
  Sizes ragged = assign(manifest, 6, {300, 400, 200});
  // The random counts leave about a quarter of the experts empty.
  uint64_t seed = 0;
  for (const Sizes &sizes : {ragged, assign(manifest, 3, {7, 96, 131}),
                             assign(manifest, 2, {256, 128, 384}), assign(manifest, 1, {1, 1, 1}),
                             assign(manifest, 2, {0, 64, 64}), assign(manifest, 2, {64, 0, 64})})
    Trial(build, sizes, ++seed).check(device);

  Sizes fixed = ragged;
  fixed.erase(manifest.sizes.front().name);
  Recipe specialised = recipe;
  specialised.fixed = fixed;
  Build special(specialised);
  Trial(special, ragged, ++seed).check(device);

  if (std::ranges::count(manifest.tensors, runtime::Format::I32, &runtime::Tensor::format) == 0)
    return;
  for (float count : {0.0F, -128.0F}) {
    Trial allEmpty(build, ragged, ++seed);
    allEmpty.inputs.overwrite(isInteger, [&] { return count; });
    allEmpty.check(device);
  }
  // Ranges that overlap have no one right result, but no count may lead outside the tensors.
  Dice dice(seed);
  for (int round = 0; round < 3; ++round) {
    Trial wild(build, ragged, ++seed);
    wild.inputs.overwrite(isInteger, [&] {
      return dice.pick({-0x1p31F, -128.0F, 0.0F, 128.0F, 256.0F, 512.0F, 0x1p31F - 128});
    });
    wild.run(device);
  }
}

void checkExamples(Device device) {
  std::vector<Recipe> recipes = Recipe::ofExamples();
  ASSERT_FALSE(recipes.empty());
  forEachInParallel(std::ssize(recipes),
                    [&](int64_t number) { checkExample(recipes[number], device); });
}

TEST(Simulator, ExamplesAgreeWithTheReference) { checkExamples(Device::Simulator); }

TEST(Gpu, ExamplesAgreeWithTheReference) {
  if (std::string reason = whyNoGpu(); !reason.empty())
    GTEST_SKIP() << reason;
  checkExamples(Device::Gpu);
}

/// The examples' own schedules may use what only Hopper has, so each is replaced by one that says
/// nothing.
std::vector<Recipe> adaExamples() {
  std::vector<Recipe> recipes = Recipe::ofExamples();
  for (Recipe &recipe : recipes) {
    recipe.target = "sm_89";
    recipe.directives = {""};
  }
  return recipes;
}

TEST(Simulator, AdaExamplesAgreeWithTheReference) {
  std::vector<Recipe> recipes = adaExamples();
  forEachInParallel(std::ssize(recipes), [&](int64_t number) {
    Build build(recipes[number]);
    Trial(build, assign(build.manifest(), 3, {70, 144, 131}), 1).check(Device::Simulator);
  });
}

/// In parts, which processes can share out.
class GpuExamples : public testing::TestWithParam<int> {};

constexpr int kParts = 4;
INSTANTIATE_TEST_SUITE_P(Part, GpuExamples, testing::Range(0, kParts));

TEST_P(GpuExamples, AdaKernelsAgreeWithTheReference) {
  if (std::string reason = whyNoGpu("sm_89"); !reason.empty())
    GTEST_SKIP() << reason;
  std::vector<Recipe> recipes = adaExamples();
  forEachInParallel(std::ssize(recipes), [&](int64_t number) {
    if (number % kParts == GetParam())
      checkExample(recipes[number], Device::Gpu);
  });
}

/// From 513 experts on, several share a slot of the table.
void checkManyExperts(Device device) {
  auto matmul = [](const char *kernel, const char *directives) {
    Recipe recipe = Recipe::ofExample("experts.oct", kernel);
    recipe.directives = {directives};
    return recipe;
  };
  std::vector<Recipe> recipes = {Recipe::ofExample("expert_quantizers.oct", "quantize_masked"),
                                 matmul("masked", "swap on; tile m 8, n 64; split 1"),
                                 matmul("ragged", "swap off; tile m 192, n 16; stream on"),
                                 matmul("gathered", "swap on; tile m 8, n 64; split 1")};
  forEachInParallel(std::ssize(recipes), [&](int64_t number) {
    for (int64_t experts : {33, 512, 1100}) {
      Recipe recipe = recipes[number];
      if (experts == 33)
        recipe.fixed = {{"E", experts}};
      Build build(recipe);
      int64_t rows = recipe.kernel.ends_with("masked") ? 1 : 60;
      Sizes sizes = {{"E", experts}, {"M", rows}, {"T", 9}, {"N", 16}, {"K", 48}};
      Trial(build, sizes, experts).check(device);
    }
  });
}

TEST(Simulator, TilesFindTheirExpertAmongMany) { checkManyExperts(Device::Simulator); }

TEST(Gpu, TilesFindTheirExpertAmongMany) {
  if (std::string reason = whyNoGpu(); !reason.empty())
    GTEST_SKIP() << reason;
  checkManyExperts(Device::Gpu);
}

TEST(Simulator, TakesUnderTwoSecondsFor256x256x1024) {
  Build build(Recipe::ofExample("dense.oct"));
  Trial trial(build, {{"M", 256}, {"N", 256}, {"K", 1024}}, 0);
  // Processor time, which a busy machine does not inflate.
  std::clock_t start = std::clock();
  trial.run(Device::Simulator);
  EXPECT_LT(static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC, 2);
}

} // namespace
} // namespace octile::test
