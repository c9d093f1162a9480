// Matmuls, with a bound on what the tensor cores lose.
//
// The tensor cores take 32 products in a step. They align these and the running sum to the largest
// of them, and cut each to 14 bits, towards zero. So each addend loses less than a quantum of 2^-13
// of that largest one. Losses of opposite signs cancel: the bound counts a whole quantum for each
// product by which one sign outnumbers the other, and takes the rest as independent.
//
// With 16-bit operands they keep at least FP32's bits, and by default nothing is promoted.

#include "dsl/kernel/Vectorised.h"
#include "dsl/reference/Evaluator.h"

#include <bit>

namespace octile::dsl {
namespace {

constexpr size_t kStep = 32;
/// The columns whose sums are held in registers at once.
constexpr size_t kLanes = 16;
template <typename T>
using Lanes = std::array<T, kLanes>;

/// One step of `kLanes` rows of the left matrix, or columns of the right one. Zeros pad it.
struct Panel {
  std::array<Lanes<double>, kStep> values{};
  Lanes<double> peaks{};
  /// The sum of what the values may be off by, where the kernel computes them.
  Lanes<double> slacks{};
  /// A bit for each place in the step.
  Lanes<uint32_t> nonzero{}, negative{};
};

/// The state of `kLanes` elements of a row of the result.
struct Sums {
  Lanes<double> totals{};
  /// Their extremes since the last promotion. The tensor cores hold the difference from one of the
  /// totals in between, wherever a scale changed or a schedule split the sum.
  Lanes<double> lowest{}, highest{};
  /// In units of the relative quantum: the loss that may all be of one sign, and the sum of the
  /// squares of the others' limits.
  Lanes<double> bias{}, variance{};
  /// At least the sum of the products' magnitudes.
  Lanes<double> magnitudes{};
  Lanes<double> slacks{};
};

OCTILE_VECTORISED void addStep(const Panel &left, size_t row, const Panel &right,
                               Sums &__restrict sums) {
  Lanes<double> step{};
  for (size_t place = 0; place < kStep; ++place)
    for (size_t lane = 0; lane < kLanes; ++lane)
      step[lane] += left.values[place][row] * right.values[place][lane];

  for (size_t lane = 0; lane < kLanes; ++lane) {
    uint32_t nonzero = left.nonzero[row] & right.nonzero[lane];
    int count = std::popcount(nonzero);
    int excess = count - (2 * std::popcount(nonzero & (left.negative[row] ^ right.negative[lane])));
    double peak = left.peaks[row] * right.peaks[lane];
    double before = sums.totals[lane];
    double after = before + step[lane];
    double held = std::max(std::max(before, after) - sums.lowest[lane],
                           sums.highest[lane] - std::min(before, after));
    double largest = std::max(held, peak);
    sums.totals[lane] = after;
    sums.lowest[lane] = std::min(sums.lowest[lane], after);
    sums.highest[lane] = std::max(sums.highest[lane], after);
    // The running sum is cut too, on its way in and on its way out.
    sums.bias[lane] += largest * (std::abs(excess) + 2);
    sums.variance[lane] += largest * largest * count;
    sums.magnitudes[lane] += peak * count;
    sums.slacks[lane] += (left.slacks[row] * (right.peaks[lane] + right.slacks[lane])) +
                         (left.peaks[row] * right.slacks[lane]);
  }
}

} // namespace

struct Matrix {
  /// All the steps of the first lanes, then those of the next.
  std::vector<Panel> panels;
  /// The largest relative error of an element.
  double error = 0;
};

namespace {

class Multiplier {
public:
  Multiplier(const Node *node, const Part &part, Evaluator &outer)
      : node(node), product(part.value), matmul(*part.matmul), outer(outer),
        options(outer.run.options), rowCount(pointCount({matmul.row}, outer.tile)),
        columnCount(pointCount({matmul.column}, outer.tile)),
        sums(rowCount * panelsOf(columnCount)) {}

  Block run() {
    const Plan &plan = outer.run.plan;
    Tile tile = outer.tile;
    for (int64_t number = 0, count = plan.tileCount(node->over); number < count; ++number) {
      plan.selectTile(node->over, number, tile);
      Evaluator inner(outer.run, tile);
      if (Block mask = inner.conjoin(node->conditions); mayHold(mask))
        addTile(inner, mask);
    }
    Block result = collect();
    // An empty sum is 0, whatever would have multiplied its terms.
    if (stepCount == 0)
      return result;
    for (auto [factor, divides] : matmul.outside) {
      Op op = divides ? Op::Div : Op::Mul;
      result = mapBlocks(
          outer.tile, [op](Bounded a, Bounded b) { return applyBinary(op, Type::Number, a, b); },
          result, outer(factor));
    }
    return result;
  }

private:
  static size_t panelsOf(size_t count) { return (count + kLanes - 1) / kLanes; }

  void addTile(Evaluator &inner, const Block &mask) {
    auto leftMatrix = fetch(/*isRight=*/false, inner, mask);
    auto rightMatrix = fetch(/*isRight=*/true, inner, mask);
    factorError = std::max({factorError, leftMatrix->error, rightMatrix->error});
    const std::vector<Panel> &left = leftMatrix->panels;
    const std::vector<Panel> &right = rightMatrix->panels;
    size_t steps = left.size() / panelsOf(rowCount);
    for (size_t step = 0; step < steps; ++step, ++stepCount) {
      auto position = inner.tile.at(matmul.inner).begin + static_cast<int64_t>(step * kStep);
      if (!matmul.isWide && options.promoteEvery != 0 && position % options.promoteEvery == 0)
        for (Sums &some : sums)
          some.lowest = some.highest = some.totals;
      for (size_t panel = 0; panel < panelsOf(columnCount); ++panel)
        for (size_t row = 0; row < rowCount; ++row)
          addStep(left[(row / kLanes * steps) + step], row % kLanes, right[(panel * steps) + step],
                  sums[(panel * rowCount) + row]);
    }
  }

  /// Packing takes longer than multiplying, so a matrix that meets several others is kept.
  std::shared_ptr<const Matrix> fetch(bool isRight, Evaluator &inner, const Block &mask) const {
    const std::vector<Factor> &factors = isRight ? matmul.right : matmul.left;
    const Node *own = isRight ? matmul.column : matmul.row;
    const Node *other = isRight ? matmul.row : matmul.column;
    auto compute = [&] { return std::make_shared<const Matrix>(pack(factors, own, inner, mask)); };

    Nodes indices = unite(indicesOf(node->conditions), unite({own}, {matmul.inner}));
    for (Factor factor : factors)
      indices = unite(indices, factor.node->indices);
    if (includes(indices, {other}) || outer.run.plan.tileCount({other}) < 3)
      return compute();
    size_t bytes = pointCount({own, matmul.inner}, inner.tile) * sizeof(double);
    return *outer.run.matrices.get({node->id, product->id, isRight ? 1 : 0}, indices, inner.tile,
                                   bytes, compute);
  }

  Matrix pack(llvm::ArrayRef<Factor> factors, const Node *index, Evaluator &inner,
              const Block &mask) const {
    const Tile &tile = inner.tile;
    Nodes axes = {index, matmul.inner};
    std::vector<double> products(pointCount(axes, tile), 1);
    std::vector<double> slacks(products.size());
    double uncertainty = 0;
    for (auto [factor, divides] : factors) {
      const Block &block = inner(factor);
      double worst = 0;
      // A multiplier's error counts for its own element, and a divisor's for the whole matrix.
      for (Bounded x : block.values)
        if (x.low < x.high && divides)
          worst = std::max(worst, x.error() / std::fabs(x.value));
      uncertainty += worst + (kRoundoff * (divides ? 8 : 1));
      Broadcast values(block, axes, tile);
      for (size_t point = 0; point < products.size(); ++point) {
        double value = divides ? 1 / values[point].value : values[point].value;
        double error = divides ? 0 : values[point].error();
        if (error > 0 || slacks[point] > 0)
          slacks[point] =
              (slacks[point] * (std::fabs(value) + error)) + (std::fabs(products[point]) * error);
        products[point] *= value;
      }
    }

    size_t depth = tile.at(matmul.inner).count;
    size_t steps = (depth + kStep - 1) / kStep;
    size_t lines = products.size() / depth;
    std::vector<Panel> panels(panelsOf(lines) * steps);
    Broadcast isInside(mask, {matmul.inner}, tile);
    for (size_t line = 0; line < lines; ++line) {
      for (size_t place = 0; place < depth; ++place) {
        double value = isInside[place].value != 0 ? products[(line * depth) + place] : 0;
        Panel &panel = panels[(line / kLanes * steps) + (place / kStep)];
        size_t lane = line % kLanes;
        panel.values[place % kStep][lane] = value;
        panel.peaks[lane] = std::max(panel.peaks[lane], std::fabs(value));
        panel.slacks[lane] += isInside[place].value != 0 ? slacks[(line * depth) + place] : 0;
        panel.nonzero[lane] |= static_cast<uint32_t>(value != 0) << (place % kStep);
        panel.negative[lane] |= static_cast<uint32_t>(value < 0) << (place % kStep);
      }
    }
    return {std::move(panels), uncertainty};
  }

  Block collect() const {
    // In FP32, a sum within a step can be several times the largest addend, hence 2^-21.
    double quantum = options.truncates && !matmul.isWide ? 0x1p-13 : 0x1p-21;
    double relative = (2 * factorError) + summationError(stepCount);
    // A product of scales may be subnormal, and then meet a partial sum of up to 2^39.
    double underflow = stepCount * 0x1p-111;

    Nodes axes = {matmul.row, matmul.column};
    Block result{axes, std::vector<Bounded>(rowCount * columnCount)};
    std::ranges::sort(result.axes, {}, &Node::id);
    std::vector<uint32_t> positions = positionsIn(result.axes, axes, outer.tile);
    for (size_t row = 0; row < rowCount; ++row) {
      for (size_t column = 0; column < columnCount; ++column) {
        const Sums &some = sums[(column / kLanes * rowCount) + row];
        size_t lane = column % kLanes;
        // By Hoeffding's inequality, the second term is passed about once in 10^13 sums.
        double loss = quantum * (some.bias[lane] + (4 * std::sqrt(some.variance[lane])));
        double error = loss + some.slacks[lane] + (relative * some.magnitudes[lane]) +
                       std::min(underflow, some.magnitudes[lane]);
        result.values[positions[(row * columnCount) + column]] =
            rounded(Bounded::within(some.totals[lane], error));
      }
    }
    return result;
  }

  const Node *node, *product;
  const Matmul &matmul;
  Evaluator &outer;
  const CheckOptions &options;
  size_t rowCount, columnCount;
  std::vector<Sums> sums;
  double stepCount = 0;
  /// The largest relative error in the factors of either matrix.
  double factorError = 0;
};

} // namespace

Block multiply(const Node *node, const Part &part, Evaluator &outer) {
  return Multiplier(node, part, outer).run();
}

} // namespace octile::dsl
