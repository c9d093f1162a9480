// Results that must be the same to the bit: between the simulator and the GPU, and between runs.

#include "tests/unit/kernels/Trial.h"

#include <gtest/gtest.h>

namespace octile::test {
namespace {

/// FP32 output, so that no rounding hides a difference.
constexpr const char *kDense = R"(
kernel dense(a: e4m3[M, K], sa: f32[M, K/128] major M,
             b: e4m3[N, K], sb: f32[N/128, K/128]) -> (d: f32[M, N]) {
  d[m, n] = sum(a[m, k] * sa[m, k/128] * b[n, k] * sb[n/128, k/128])
}
)";

Recipe dense(std::vector<std::string> directives, Sizes fixed = {}) {
  return {kDense, "dense", std::move(directives), std::move(fixed)};
}

Recipe example(const std::string &file, const std::string &kernel,
               std::vector<std::string> directives = {}) {
  Recipe recipe = Recipe::ofExample(file, kernel);
  recipe.directives = std::move(directives);
  return recipe;
}

std::vector<Recipe> splitKernels() {
  return {dense({"tile m 64, n 32", "swap off", "split 2"}),
          dense({"tile m 128, n 64", "swap off", "split 3"}),
          dense({"tile m 16, n 64", "swap on", "split 8"}),
          example("wgrad.oct", "wgrad", {"tile n 128, k 64", "split 4"})};
}

/// The number of workers decides where their sums are cut.
std::vector<Recipe> streamKernels() {
  return {dense({"tile m 128, n 256", "swap off", "stream on"}),
          dense({"tile m 128, n 128", "swap off", "cluster m 2", "occupancy 1", "stream on"}),
          example("wgrad.oct", "wgrad", {"tile n 192, k 128", "consumers 3", "stream on"}),
          example("experts.oct", "grouped_wgrad", {"occupancy 1", "stream on"})};
}

std::vector<Recipe> groupedKernels() {
  return {example("experts.oct", "masked"), example("experts.oct", "ragged"),
          example("experts.oct", "padded"), example("experts.oct", "grouped_wgrad")};
}

std::vector<Recipe> allKernels() {
  std::vector<Recipe> recipes = {
      example("dense.oct", "dense", {"tile m 128, n 128", "stages 5", "cluster m 2"}),
      example("wgrad.oct", "wgrad", {"tile n 192, k 128", "consumers 3", "cluster n 2"}),
      dense({"tile m 128, n 256", "swap off", "cluster m 2"}),
      dense({"tile m 256, n 128", "swap off", "cluster n 2"}),
      dense({"tile m 128, n 96", "swap off", "stages 3", "staged off"}),
      dense({"tile m 128, n 224", "swap off", "chunk 112"}),
      dense({"tile m 64, n 64", "swap off", "partials 2", "unroll 4", "loaders 2", "split 1"}),
      dense({"tile m 64, n 128", "swap off", "promote every 32", "cluster m 4"}),
      dense({"tile m 8, n 64", "swap on", "prefetch 4", "split 1"}),
      dense({"tile m 128, n 256", "swap off", "overlap on"}, {{"K", 1168}}),
      dense({"tile m 128, n 128", "swap off", "spread 32"}, {{"N", 296}})};
  for (const std::vector<Recipe> &more : {splitKernels(), groupedKernels()})
    recipes.insert(recipes.end(), more.begin(), more.end());
  // The cost model may choose stream-K, whose bits depend on the number of SMs.
  for (Recipe &recipe : recipes)
    recipe.directives.emplace_back("stream off");
  return recipes;
}

/// The weight gradients sum over T.
Sizes sizesFor(Build &build) {
  bool hasTokens = false;
  for (const runtime::Size &size : build.manifest().sizes)
    hasTokens |= size.name == "T";
  return {{"E", 5}, {"M", 330}, {"N", 296}, {"K", hasTokens ? 264 : 1168}, {"T", 1168}};
}

/// With integers from -3 to 3 for operands, the tensor cores' 14 bits hold each partial sum. The
/// scales stay arbitrary, so every FP32 operation must also round alike.
void makeExact(Trial &trial) {
  Dice dice(0);
  trial.inputs.overwrite(dsl::isFp8, [&] { return static_cast<float>(dice.between(-3, 3)); });
}

/// Runs each kernel in the simulator, and requires the same bits from `other`.
void compareWithSimulator(const std::vector<Recipe> &recipes,
                          const std::function<Tensors(Build &, Trial &)> &other) {
  forEachInParallel(std::ssize(recipes), [&](int64_t number) {
    Build build(recipes[number]);
    Trial trial(build, sizesFor(build), number);
    makeExact(trial);
    Tensors simulated = trial.run(Device::Simulator);
    trial.requireSameBits(other(build, trial), std::move(simulated));
  });
}

TEST(Simulator, BitsDependOnNeitherTheInterleavingNorTheSms) {
  compareWithSimulator(allKernels(), [](Build &build, Trial &trial) {
    Tensors tensors = trial.inputs;
    std::vector<octile_tensor> views = tensors.views();
    build.require(octile_compilation_simulate(build.get(), views.data(), views.size(), 1, 11));
    return tensors;
  });
}

TEST(Simulator, StreamKIsRightAndRepeatsItsBitsOnAnyNumberOfSms) {
  std::vector<Recipe> recipes = streamKernels();
  forEachInParallel(std::ssize(recipes), [&](int64_t number) {
    Build build(recipes[number]);
    Trial trial(build, sizesFor(build), number);
    std::vector<octile_tensor> before = trial.inputs.views();
    for (int sms : {4, 7, 132}) {
      std::array<Tensors, 2> results = {trial.inputs, trial.inputs};
      for (uint64_t seed : {0, 1})
        build.require(octile_compilation_simulate(build.get(), results[seed].views().data(),
                                                  before.size(), seed, sms));
      build.require(octile_compilation_check_simulated(build.get(), before.data(),
                                                       results[0].views().data(), before.size()));
      trial.requireSameBits(std::move(results[0]), std::move(results[1]));
    }
  });
}

TEST(Gpu, GivesTheSimulatorsBitsOnExactData) {
  if (std::string reason = whyNoGpu(); !reason.empty())
    GTEST_SKIP() << reason;
  for (const std::vector<Recipe> &recipes : {allKernels(), streamKernels()})
    compareWithSimulator(recipes, [](Build &, Trial &trial) { return trial.run(Device::Gpu); });
}

TEST(Gpu, GroupedAndSplitKernelsRepeatTheirBits) {
  if (std::string reason = whyNoGpu(); !reason.empty())
    GTEST_SKIP() << reason;
  std::vector<Recipe> recipes = splitKernels();
  for (const std::vector<Recipe> &more : {streamKernels(), groupedKernels()})
    recipes.insert(recipes.end(), more.begin(), more.end());
  forEachInParallel(std::ssize(recipes), [&](int64_t number) {
    Build build(recipes[number]);
    Trial trial(build, sizesFor(build), number);
    trial.check(Device::Gpu);
    trial.requireRepeats(1000);
  });
}

} // namespace
} // namespace octile::test
