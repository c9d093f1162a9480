// Turns a kernel's definitions into its stores.

#pragma once

#include "dsl/check/Algebra.h"
#include "dsl/check/Definition.h"

namespace octile::dsl {

/// Gives the graph's kernel its stores, and a workspace for each definition that is better kept
/// than computed where it is read. No Read is left in them. Throws SpecError at a limit.
void expandReads(Definitions definitions, Algebra &algebra);

} // namespace octile::dsl
