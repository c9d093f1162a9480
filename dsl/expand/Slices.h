// Keeps a matmul that is read in slices to one launch, in which each product is computed once.
//
// A slice is an instance of the matmul at other rows, such as `y[m, 64 + d]`. Slices under one
// index share a tile, so these rewrites bring all the readers of a matmul under one.

#pragma once

#include "dsl/check/Algebra.h"
#include "dsl/expand/Work.h"

namespace octile::dsl {

/// Where a matmul is read in equal slices, writes each reduction over all its rows as one for each
/// slice. QK-norm then takes the two halves that RoPE does. Returns whether there was any.
bool splitReductions(Definitions &definitions, const std::vector<Work> &work, Algebra &algebra);

/// Makes a store of one slice run over all the matmul's rows, and write only its own.
struct Widening {
  Substitution indices;
  Nodes conditions;

  Store apply(Store store, Graph &graph) const;
};

/// One for each definition, which does nothing unless the outputs share a matmul's rows out
/// unequally.
std::vector<Widening> widenSlices(const Definitions &definitions, const std::vector<Work> &work,
                                  Algebra &algebra);

/// Whether instances of a matmul at `reads` would compute more products than it has.
bool repeatsProducts(const Definition &matmul, const Work &work, const Nodes &reads,
                     Algebra &algebra);

} // namespace octile::dsl
