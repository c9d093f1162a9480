// Finds the FP8 operands of a matmul as the spec writes them, before any read is expanded.

#pragma once

#include "dsl/check/Definition.h"

namespace octile::dsl {

class Operands {
public:
  Operands(const Definitions &definitions, const Kernel &kernel);

  /// An element of an FP8 tensor, or a read of a definition that is computed from one.
  struct Operand {
    const Node *node;
    /// The index along which its rows lie.
    const Node *row;
    /// Whether the rows are at loaded positions, as in `a[token[m], k]`.
    bool isGathered = false;
  };

  /// The operands of `reduction`, if it is a sum that pairs the rows of two tensors.
  std::vector<Operand> of(const Node *reduction) const;

private:
  bool readsFp8(const Node *node) const;

  const Kernel &kernel;
  /// For each definition, whether it reads an FP8 tensor outside its reductions.
  std::vector<bool> isFp8Data;
};

/// Marks the axes along which a loaded offset may take a matmul's operand past the edge of its
/// input. It reads zeros there, as TMA does, wherever the matmul ends up being computed.
void padOperands(Definitions &definitions, Graph &graph);

} // namespace octile::dsl
