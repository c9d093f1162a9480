// Puts expressions in the place of indices.

#pragma once

#include "dsl/check/Graph.h"

#include "llvm/ADT/MapVector.h"

namespace octile::dsl {

/// From an index to the integer expression that replaces it.
using Substitution = llvm::SmallMapVector<const Node *, const Node *, 4>;

/// Replaces all the indices at once. A reduction that would capture an index of a replacement gets
/// a fresh index of its own. A reduction within blocks of an index must be read at a whole index of
/// the same extent, and the result is null if one is not.
const Node *substitute(const Node *node, const Substitution &substitution, Graph &graph);
const Node *substitute(const Node *node, const Node *index, const Node *replacement, Graph &graph);

} // namespace octile::dsl
