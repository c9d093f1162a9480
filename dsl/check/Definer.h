// Builds the value and the conditions of one definition, once its indices have their extents.

#pragma once

#include "dsl/check/Escapes.h"
#include "dsl/check/Expander.h"
#include "dsl/check/Scope.h"

namespace octile::dsl {

/// The owners that `symbol[subscripts]` brings to its reader: to read `z[m] = w[e]` at `m`, under
/// `where e == expert[m]`, is to use `e`.
Nodes ownersBroughtBy(const Symbol &symbol, const Nodes &subscripts, const Graph &graph);

/// The `where` lines of a kernel.
struct Where {
  std::vector<Comparison> comparisons;
  /// The indices that those in force subscript tensors with.
  IndexNames subscripted;
};

/// Adds `source` to `scope`. It has the `indices`, of which its own text has those `named`.
Symbol &define(const syntax::Definition &source, NamedIndices indices, const IndexNames &named,
               Where &where, const Frame &frame, Scope &scope, Algebra &algebra);

} // namespace octile::dsl
