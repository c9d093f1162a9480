// Proves that the parts of a tensor leave none of its elements out.

#pragma once

#include "dsl/check/Algebra.h"
#include "dsl/check/Definition.h"

namespace octile::dsl {

/// The positions `start + i * stride`, for each `i` below `count`.
struct Progression {
  Polynomial start, count;
  int64_t stride = 1;

  bool operator==(const Progression &) const = default;
};

/// The positions that a subscript takes, if it is constant or linear in one index or its blocks.
std::optional<Progression> progressionOf(const Node *subscript, Algebra &algebra);

/// Two subscripts that together tell an index, as in `y[c / J, c % J]`.
struct Digits {
  const Node *index, *radix;
  size_t high, low;
};

std::vector<Digits> digitsIn(const Nodes &subscripts, Algebra &algebra);

/// `part` with an index of its own for each digit, where the digits take every pair of values.
Definition withoutDigits(Definition part, Algebra &algebra);

/// The length of the axis that `pieces` fill from 0, end to end or interleaved, with none left
/// over.
std::optional<Polynomial> lengthFilledBy(std::vector<Progression> pieces, Algebra &algebra);

/// The shape that `parts` fill, if they are boxes with no conditions, and leave no gap.
std::optional<std::vector<Polynomial>> shapeFilledBy(llvm::ArrayRef<const Definition *> parts,
                                                     Algebra &algebra);

} // namespace octile::dsl
