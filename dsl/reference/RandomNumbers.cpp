// Random floating-point inputs. Their uses tell data from scales, and how large each should be for
// the results to be near 1, where an activation function bends and no output overflows.

#include "dsl/reference/Expressions.h"
#include "dsl/reference/Parallel.h"
#include "dsl/reference/RandomIntegers.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <numbers>

namespace octile::dsl {
namespace {

struct Distribution {
  /// A scale is positive, and spread evenly over some octaves. Data is Gaussian.
  bool isScale = false;
  double magnitude = 1;
};

/// A standard deviation at which FP8 data fills its range and seldom saturates.
double fullRange(Format format) { return roundTo(format, HUGE_VALF) / 4; }

class UseFinder {
public:
  UseFinder(const Kernel &kernel, std::span<const int64_t> sizes)
      : kernel(kernel), sizes(sizes), distributions(kernel.tensors.size()) {}

  std::vector<Distribution> run() {
    // Larger products are visited later, so their choice of magnitudes wins.
    forEachNode(rootsOf(kernel), [&](const Node *node) {
      if (node->op == Op::Load && looksLikeScale(node))
        distributions[node->symbol].isScale = true;
      if (node->op == Op::Sqrt || node->op == Op::Rsqrt || node->op == Op::Log2 ||
          node->op == Op::Div)
        keepPositive(node->operands.back());
      if (node->type == Type::Number &&
          (node->op == Op::Mul || node->op == Op::Div || node->op == Op::Sum))
        balance(node);
    });
    return distributions;
  }

private:
  Format formatOf(const Node *load) const { return kernel.tensors[load->symbol].format; }

  bool looksLikeScale(const Node *load) const {
    return load->operands.empty() || formatOf(load) == Format::E8M0 ||
           std::ranges::count(load->operands, Op::Div, &Node::op) != 0;
  }

  void keepPositive(const Node *node) {
    if (!positive.insert(node).second)
      return;
    if (node->op == Op::Load)
      distributions[node->symbol].isScale = true;
    else if (node->op == Op::Add || node->op == Op::Mul || node->op == Op::Div)
      for (const Node *operand : node->operands)
        keepPositive(operand);
  }

  /// Where FP8 data meets scales, the data fills its range and the scales bring the result back.
  void balance(const Node *product) {
    std::vector<Factor> factors = Product(product).factors;
    double size = 1;
    for (auto [node, divides] : std::vector(factors)) {
      if (node->op != Op::Sum || divides)
        continue;
      llvm::append_range(factors, Product(node->operands[0]).factors);
      for (const Node *index : node->over)
        size *= std::sqrt(std::max<int64_t>(valueOf(index->extent(), sizes), 1));
    }

    Nodes data;
    std::vector<Factor> scales;
    for (Factor factor : factors) {
      const Node *node = factor.node;
      if (node->op != Op::Load)
        continue;
      if (isFp8(formatOf(node)) && !looksLikeScale(node))
        data.push_back(node);
      else if (looksLikeScale(node))
        scales.push_back(factor);
    }
    // If that finds too few scales, a vector is taken to be a scale for each row or column.
    for (Factor factor : factors)
      if (factor.node->op == Op::Load && factor.node->operands.size() == 1 &&
          scales.size() < data.size() && !looksLikeScale(factor.node))
        scales.push_back(factor);
    // An FP8 scale has too little range to make up for the data's.
    std::erase_if(scales, [&](Factor scale) { return isFp8(formatOf(scale.node)); });
    if (data.empty() || scales.empty())
      return;

    for (const Node *load : data)
      size *= distributions[load->symbol].magnitude = fullRange(formatOf(load));
    for (auto [load, divides] : scales)
      distributions[load->symbol] = {
          true, std::pow(size, (divides ? 1.0 : -1.0) / static_cast<double>(scales.size()))};
  }

  const Kernel &kernel;
  std::span<const int64_t> sizes;
  std::vector<Distribution> distributions;
  llvm::DenseSet<const Node *> positive;
};

double gaussian(Dice dice) {
  return std::sqrt(-2 * std::log(dice[0].uniform())) *
         std::cos(2 * std::numbers::pi * dice[1].uniform());
}

/// A factor that is spread evenly over `octaves`, of which three quarters lie below 1.
double spread(Dice dice, double octaves) { return std::exp2(octaves * (dice.uniform() - 0.75)); }

void fill(const TensorView &tensor, Distribution distribution, Dice dice) {
  constexpr int64_t kPatch = 32;
  size_t rank = tensor.shape.size();
  if (tensor.elementCount() == 0)
    return;
  // Rows run along the packed axis, so that no two threads share a byte.
  size_t inner = tensor.format == Format::E5M6 ? tensor.major : rank - 1;
  int64_t length = rank == 0 ? 1 : tensor.shape[inner];
  int64_t stride = rank == 0 ? 0 : tensor.bitStride(inner);
  forEachInParallel(tensor.elementCount() / length, [&](int64_t row) {
    int64_t offset = 0;
    for (auto [axis, rest] = std::pair(rank, row); axis-- > 0;) {
      if (axis == inner)
        continue;
      offset += rest % tensor.shape[axis] * tensor.bitStride(axis);
      rest /= tensor.shape[axis];
    }
    for (int64_t column = 0; column < length; ++column) {
      Dice own = dice[0][row][column];
      double value = distribution.isScale ? spread(own, rank == 0 ? 2 : 6) : gaussian(own);
      // Data that is not yet quantised varies in patches, so that its blocks get different scales.
      if (!distribution.isScale && !isFp8(tensor.format) && rank > 1)
        value *= spread(dice[1][row], 2) * spread(dice[2][row / kPatch][column / (4 * kPatch)], 6);
      tensor.write(offset + (column * stride),
                   encode(tensor.format, static_cast<float>(value * distribution.magnitude)));
    }
  });
}

} // namespace

void fillRandom(const Kernel &kernel, std::span<const int64_t> sizes,
                std::span<const TensorView> tensors, uint64_t seed) {
  Dice dice = Dice(seed)[0];
  std::vector<Distribution> distributions = UseFinder(kernel, sizes).run();
  for (auto [position, tensor] : llvm::enumerate(kernel.tensors))
    if (tensor.access != Access::Output)
      fill(tensors[position], distributions[position], dice[position]);
  fillIntegers(kernel, sizes, tensors, dice[kernel.tensors.size()]);
}

} // namespace octile::dsl
