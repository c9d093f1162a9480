// Proves that the parts of an output leave none of its elements unwritten.

#pragma once

#include "dsl/check/Algebra.h"
#include "dsl/check/Definition.h"

namespace octile::dsl {

/// Whether the definitions of tensor number `tensor` provably write all of it.
bool writesWhole(unsigned tensor, const Definitions &definitions, Algebra &algebra);

} // namespace octile::dsl
