// Evaluates the nodes of a kernel on a tile.

#pragma once

#include "dsl/reference/Accumulator.h"
#include "dsl/reference/Cache.h"
#include "dsl/reference/Plan.h"
#include "dsl/reference/Reference.h"

#include <atomic>
#include <functional>
#include <unordered_map>

namespace octile::dsl {

/// One tile of an operand of a matmul, times its scales.
struct Matrix;

/// What is known about an element of an output.
enum Mark : uint8_t { Written = 1, Compared = 2, Matched = 4 };

/// A workspace, whose elements keep their bounds.
struct Table {
  Table(const Tensor &workspace, std::span<const int64_t> sizes);

  /// The place in row-major order of an offset in `view`, which has no data of its own.
  int64_t numberAt(int64_t offset) const { return offset / bitWidth(view.format); }
  Bounded &at(int64_t offset) { return elements[numberAt(offset)]; }

  TensorView view;
  std::vector<Bounded> elements;
  /// The multiply-adds behind a table that is too costly to fill whole. A reader of such a one
  /// first calls `demand` with the offsets that it needs.
  double deferredWork = 0;
  std::function<void(llvm::ArrayRef<int64_t> offsets)> demand;
};

/// What all the threads of one run of the reference share.
struct Run {
  const Kernel &kernel;
  std::span<const int64_t> sizes;
  std::span<const TensorView> before, after;
  CheckOptions options;
  Plan plan{kernel, sizes};
  Cache<Block> reductions{size_t{256} << 20};
  Cache<std::shared_ptr<const Matrix>> matrices{size_t{640} << 20};
  /// For each tensor, the marks of its elements in row-major order.
  std::vector<std::vector<std::atomic<uint8_t>>> marks{kernel.tensors.size()};
  /// By the number of the workspace.
  std::map<unsigned, Table> tables = {};
};

/// Where the elements that some subscripts name are, at each point of a tile.
struct Elements {
  /// For TensorView::read.
  std::vector<int64_t> offsets;
  /// In row-major order, or -1 where a subscript is outside its axis.
  std::vector<int64_t> numbers;
};

class Evaluator {
public:
  Evaluator(Run &run, Tile tile) : run(run), tile(std::move(tile)) {}

  /// The block lives as long as the evaluator.
  const Block &operator()(const Node *node);
  std::vector<const Block *> operator()(std::span<const Node *const> nodes);

  /// Where all the conditions hold.
  Block conjoin(const Nodes &conditions);

  Elements locate(const TensorView &tensor, llvm::ArrayRef<const Block *> subscripts,
                  const Nodes &axes) const;

  Run &run;
  const Tile tile;

private:
  Block addParts(const Node *reduction);
  Block compute(const Node *node);
  Block enumerate(const Node *index) const;
  Block load(const Node *node);
  Block lookUp(const Node *node);
  Block forgetOpenPositions(Block elements, llvm::ArrayRef<const Block *> subscripts,
                            Type type) const;
  Block readBack(const Node *node);

  std::unordered_map<const Node *, std::shared_ptr<const Block>> blocks;
};

/// Whether a block of truth values may be true anywhere.
inline bool mayHold(const Block &mask) {
  return std::ranges::any_of(mask.values, [](Bounded truth) { return truth.high != 0; });
}

/// The number or the integer that an element holds.
inline double readElement(const TensorView &tensor, int64_t offset) {
  uint32_t bits = tensor.read(offset);
  if (isInteger(tensor.format))
    return static_cast<int32_t>(bits);
  return decode(tensor.format, bits);
}

/// The reduction `node` applied to `value`, point by point.
Block reduce(const Node *node, const Node *value, Evaluator &outer);

/// A part of a sum that the plan knows as a matmul, with the error of the tensor cores.
Block multiply(const Node *node, const Part &part, Evaluator &outer);

} // namespace octile::dsl
