// Lets sums down the columns of a wide matrix share the launch of its rows' reductions.

#pragma once

#include "dsl/alg/Alg.h"

namespace octile::lowering {

/// Where registers hold one row but not several, a CTA can walk down a block of rows and keep a
/// total for each column. Marks as `carried` the reductions that are better done so, as in a norm's
/// backward pass, which then reads its inputs once.
void carryColumnTotals(alg::KernelOp kernel, bool batchInvariant);

} // namespace octile::lowering
