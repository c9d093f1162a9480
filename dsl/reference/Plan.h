// How the reference walks a kernel: the tiles of each index, and the sums that are matmuls.

#pragma once

#include "dsl/reference/Block.h"
#include "dsl/reference/Expressions.h"

#include <optional>

namespace octile::dsl {

/// A sum of products of two FP8 or 16-bit elements and some scales. Within a tile, it is a product
/// of two matrices, times the factors that are the same all along the sum.
struct Matmul {
  /// The axes of those matrices.
  const Node *row = nullptr, *column = nullptr, *inner = nullptr;
  std::vector<Factor> left, right, outside;
  /// The multiply-adds that it takes in all.
  double work = 1;
  /// Whether the tensor cores take it in 16 bits, and so keep all of FP32's bits in its sum.
  bool isWide = false;
};

/// A term of what a reduction combines.
struct Part {
  const Node *value;
  int sign = 1;
  std::optional<Matmul> matmul = {};
};

class Plan {
public:
  Plan(const Kernel &kernel, std::span<const int64_t> sizes);

  /// A reduction is the sum of its parts. It has several only if one of them is a matmul.
  llvm::ArrayRef<Part> partsOf(const Node *reduction) const { return parts.at(reduction); }

  int64_t tileCount(const Nodes &indices) const;
  /// Sets the ranges of `indices` to those of their tile with that number. Every tile of an index
  /// starts at a multiple of its length.
  void selectTile(const Nodes &indices, int64_t number, Tile &tile) const;

  /// The multiply-adds behind a value.
  double workOf(const Node *node) const;

private:
  std::vector<const Matmul *> matmulsIn(const Nodes &roots) const;
  void visit(const Node *node);
  std::optional<Matmul> recognize(const Node *sum, const std::vector<Factor> &factors);
  void keepConstant(const Node *node, const Nodes &indices);
  void limitPoints(const Nodes &indices);

  const Kernel &kernel;
  std::span<const int64_t> sizes;
  llvm::DenseMap<const Node *, int64_t> extents, lengths;
  llvm::DenseMap<const Node *, std::vector<Part>> parts;
  /// The sets of indices over which blocks will be made.
  std::vector<Nodes> shapes;
};

} // namespace octile::dsl
