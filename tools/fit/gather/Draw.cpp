#include "tools/fit/gather/Draw.h"

#include "runtime/Layout.h"

#include <algorithm>
#include <cmath>

namespace octile::fit {

namespace {

struct Weights {
  int64_t n, k;
};

// clang-format off
constexpr Weights kDenseWeights[] = {
    {2112, 7168}, {576, 7168}, {24576, 1536}, {32768, 512},       // DeepSeek-V3's attention
    {7168, 16384}, {4096, 7168}, {7168, 2048},                    // its output, and shared expert
    {6144, 2560}, {2560, 4096}, {19456, 2560}, {2560, 9728},      // Qwen3-4B
    {6144, 4096}, {4096, 4096}, {24576, 4096}, {4096, 12288},     // Qwen3-8B
    {7168, 5120}, {5120, 5120}, {34816, 5120}, {5120, 17408},     // Qwen3-14B
    {28672, 4096}, {4096, 14336},                                 // Llama-3-8B
    {2560, 8192}, {8192, 2048}, {14336, 8192}, {8192, 7168},      // a quarter of Llama-3-70B
    {2304, 16384}, {16384, 2048}, {13312, 16384}, {16384, 6656},  // an eighth of Llama-3.1-405B
    {8192, 3584}, {3584, 4096}, {28672, 3584}, {3584, 14336},     // Gemma-2-9B
};
constexpr Weights kExpertWeights[] = {
    {4096, 7168}, {7168, 2048},  // DeepSeek-V3
    {1536, 2048}, {2048, 768},   // Qwen3-30B-A3B
    {3072, 4096}, {4096, 1536},  // Qwen3-235B-A22B
    {3072, 5120}, {5120, 1536},  // GLM-4.5
    {4096, 6144}, {6144, 2048},  // an eighth of Mixtral-8x22B
    {16384, 5120}, {5120, 8192}, // Llama-4-Scout
};
// clang-format on

/// The token counts of one layer span about this many powers of two.
constexpr double kOctaves = 3.5;
/// A graph of calls on a smaller layer would find its weights in L2.
constexpr double kFewestWeights = 2e6;
/// These keep a call to about three milliseconds, and its tensors within the arena.
constexpr double kMostMultiplies = 2e12;
constexpr double kMostBytes = 1.5e9;

int64_t nearestMultiple(double value, int64_t step) { return step * std::llround(value / step); }

bool flipCoin(Random &random) { return std::bernoulli_distribution()(random); }

Weights drawWeights(const Family &family, Random &random) {
  std::span<const Weights> real = kDenseWeights;
  if (family.grouping != Grouping::None)
    real = kExpertWeights;
  if (flipCoin(random))
    return real[random() % real.size()];
  int64_t step = flipCoin(random) ? 64 : 256;
  return {nearestMultiple(drawLogUniform(512, 32768, random), step),
          nearestMultiple(drawLogUniform(512, 16384, random), 128)};
}

/// A layer that can be timed at `tokens`.
Shape drawShape(const Family &family, int64_t tokens, Random &random) {
  while (true) {
    auto [n, k] = drawWeights(family, random);
    // SwiGLU has a gate and an up projection of `n` each, and quantises whole blocks of them.
    if (family.matmuls > 1)
      n = runtime::roundUp(n / family.matmuls, 128);
    int64_t experts =
        family.grouping == Grouping::None ? 1 : std::llround(drawLogUniform(4, 128, random));
    Shape shape = {&family, experts, n, k, tokens};
    if (experts * n * k >= kFewestWeights && shape.multiplies() <= kMostMultiplies &&
        shape.bytes() <= kMostBytes)
      return shape;
  }
}

} // namespace

double drawLogUniform(double least, double most, Random &random) {
  return least * std::pow(most / least, std::uniform_real_distribution()(random));
}

std::vector<Shape> drawLayer(const Family &family, size_t round, size_t count, Random &random) {
  double octaves = std::log2(1.0 * family.mostTokens / family.fewestTokens);
  size_t bands = std::max<size_t>(1, std::llround(octaves / kOctaves));
  // Each count is drawn from its own slice of the round's band.
  auto edge = [&](size_t slice) {
    return family.fewestTokens * std::exp2(octaves * (round % bands + 1.0 * slice / count) / bands);
  };

  Shape shape = drawShape(family, std::llround(edge(count)), random);
  std::vector<Shape> shapes;
  for (size_t slice = 0; slice < count; ++slice) {
    shape.tokens =
        nearestMultiple(drawLogUniform(edge(slice), edge(slice + 1), random), family.tokenStep());
    if (shapes.empty() || shapes.back() != shape)
      shapes.push_back(shape);
  }
  return shapes;
}

} // namespace octile::fit
