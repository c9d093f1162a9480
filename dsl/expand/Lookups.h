// Picks the reads that must take a definition from memory, because of how they use it.
//
// Counts and offsets are small tables that take long to compute, so a gather from one, or a reader
// with many points for each of its elements, would repeat that work many times.

#pragma once

#include "dsl/check/Definition.h"

namespace octile::dsl {

/// Sets Node::isLookup on those reads, and returns whether there are any. The definitions must
/// share their indices.
bool markLookups(Definitions &definitions, Graph &graph);

} // namespace octile::dsl
