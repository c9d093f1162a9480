// Builds the cp.async copies that bring a box on a target without TMA.

#pragma once

#include "lowering/dialects/tile/Tile.h"
#include "lowering/support/Builder.h"

namespace octile::lowering {

/// Builds the share of `thread`, which is one of `threads`. The box lands at `buffer`, with the
/// swizzle and the zeros that TMA would give it.
void copyBox(Builder &builder, tile::FetchOp fetch, Int buffer, Int thread, int64_t threads);

/// How many of the 16 bytes from element `place` on to read, of a row of `length` elements.
Int bytesPresent(Int wanted, Int place, Int length, int64_t elementBytes);

/// Copies the `present` bytes at `source` in `tensor`, and zeros up to 16. Without TMA, the copy
/// spans nothing past the tensor's end.
void copyVector(Builder &builder, alg::TensorOp tensor, Int source, Int target, Int present);

} // namespace octile::lowering
