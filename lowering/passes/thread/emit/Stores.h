// Builds a map's stores: from each thread's registers, or from each warp through TMA.

#pragma once

#include "lowering/passes/thread/emit/Points.h"

namespace octile::lowering {

/// Writes with the thread's own instructions. Fails after an error.
mlir::LogicalResult buildDirectStore(Points &points, tile::StoreOp store);

/// The buffers that a tile.staging declares, which stores use in turn.
class Staging {
public:
  Staging(tile::StagingOp op, int64_t warps);

  /// Writes through the buffers where it can, and directly where it cannot.
  mlir::LogicalResult buildStore(Points &points, tile::StoreOp store);

private:
  int64_t rowBytes() const;
  /// The elements in 16 bytes.
  int64_t vectorWidth() const;
  int64_t boxBytes() const;
  int64_t swizzle() const;

  bool hasWholeVectors(tile::StoreOp store) const;
  Int canUseTma(Points &points, tile::StoreOp store);
  Int addressIn(Int buffer, Int row, Int offset, int64_t column) const;
  void fill(Points &points, mlir::Value value, Int buffer, int64_t first) const;
  void send(Points &points, tile::StoreOp store, Int buffer, int64_t first) const;
  void sendRows(Points &points, tile::StoreOp store, Int buffer, int64_t first) const;

  tile::StagingType type;
  mlir::Value memory;
  /// How many times a buffer has been filled.
  int64_t uses = 0;
};

} // namespace octile::lowering
