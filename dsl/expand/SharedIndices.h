// Puts all the definitions of a kernel on one set of indices.
//
// Stores share a launch, and reads share a value, where they have the same indices. Which those are
// follows from how the definitions read each other and their inputs, and never from a name.

#pragma once

#include "dsl/check/Graph.h"
#include "dsl/expand/Work.h"

namespace octile::dsl {

/// Replaces each definition's own indices by shared ones, and fills in Kernel::indexNames.
void shareIndices(Definitions &definitions, const std::vector<Work> &work, Graph &graph);

} // namespace octile::dsl
