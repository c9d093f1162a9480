// A checked definition. Its indices are its own, and it reads earlier definitions through Read
// nodes, so what it means depends on nothing that its readers write.

#pragma once

#include "dsl/check/Substitute.h"

#include "llvm/ADT/STLExtras.h"

#include <optional>

namespace octile::dsl {

struct Definition {
  Location location;
  /// 0 in the kernel's own body. In a callee, it grows with the order of the calls.
  size_t body = 0;
  /// Its place in Kernel::tensors, unless it is a temporary.
  std::optional<unsigned> tensor;
  Nodes subscripts;
  /// The indices of the subscripts. A Read has an operand for each.
  Nodes parameters;
  const Node *value = nullptr;
  bool accumulates = false;
  /// Whether the next definition is this temporary again, as a whole number. Each read takes the
  /// one that its place calls for.
  bool hasWholeTwin = false;
  /// The parts that are written over `value`, in turn, if it stands for a scattered temporary.
  std::vector<unsigned> scatters;
  /// Whether the first of them leaves nothing of `value`.
  bool isFilled = false;

  /// The conditions under which an element of an output, or of a scatter, is written.
  Nodes conditions;
  /// The indices beyond the parameters that the value may depend on, because ranges fix them.
  Nodes owners;
  /// The conditions that an owner meets. An element for which none does reads as 0.
  Nodes ownership;
  /// The conditions by which one parameter owns a part of another, as `m < rows[e]`. A gather
  /// finds 0 outside them. They are in terms of the indices as checked, before any are shared.
  Nodes masks;
  /// The definition that such a gather reads, once there is one. It has the masks as its ownership.
  std::optional<unsigned> masked;
  /// Whether it is such a definition.
  bool isMasked = false;

  /// The indices of which each value is a point of its own, unlike `k` in `s[k/128]`.
  Nodes points;
  /// Whether loaded positions may put several of those points on one element.
  bool mayCollide = false;
  /// Whether nothing but a loaded position tells some index, as in `y[i[t]]`.
  bool isScatter = false;
  /// Whether its output has since been read from memory, and so can take no more parts.
  bool isFinal = false;

  bool hasLoadedPosition() const { return std::ranges::any_of(subscripts, &Node::readsMemory); }

  /// What a Read of it puts for each parameter.
  Substitution positionsIn(const Node *read) const {
    Substitution positions;
    for (auto [parameter, position] : llvm::zip_equal(parameters, read->operands))
      positions[parameter] = position;
    return positions;
  }
};

/// In the order of the text. The symbol of a Read is a place in it.
using Definitions = std::vector<Definition>;

} // namespace octile::dsl
