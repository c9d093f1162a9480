// The tile dialect: what one CTA does, as a sequential program over tiles.

#pragma once

#include "dsl/alg/Alg.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

#include "lowering/dialects/tile/TileDialect.h.inc"
#include "lowering/dialects/tile/TileEnums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "lowering/dialects/tile/TileTypes.h.inc"
#define GET_ATTRDEF_CLASSES
#include "lowering/dialects/tile/TileAttrs.h.inc"
#define GET_OP_CLASSES
#include "lowering/dialects/tile/TileOps.h.inc"

namespace octile::tile {

constexpr unsigned kRows = 0;
constexpr unsigned kColumns = 1;

/// The bytes of an operand's or a scale's buffer.
int64_t sharedBytes(mlir::Type buffer);

/// The words of a stream-K slot for some fragments: their values, and a cache line for each warp's
/// flag.
int64_t depositWords(mlir::TypeRange fragments);

/// Whether an op gives a k-block of an operand or a scale in shared memory.
inline bool isTransfer(mlir::Operation *op) { return mlir::isa<FetchOp, GatherOp, BufferOp>(op); }

/// The K loop inside `root`, or null if it has no matmul. The loops of short sums follow it.
mlir::scf::ForOp findKLoop(mlir::Operation *root);

} // namespace octile::tile
