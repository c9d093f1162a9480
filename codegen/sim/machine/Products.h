// The arithmetic of a warp's tensor core, which wgmma and mma.sync share.

#pragma once

#include "dsl/kernel/Formats.h"

#include <cstddef>

namespace octile::sim {

constexpr unsigned kProductRows = 16;
constexpr unsigned kMostDepth = 32;

/// The values of `count` elements of FP8 or of 16 bits.
void decodeElements(dsl::Format format, const std::byte *bytes, size_t count, float *values);

/// Adds `lhs` (kProductRows x depth) times the transpose of `rhs` (columns x depth) to `sums`,
/// which lie column after column.
void addProducts(float *sums, unsigned columns, size_t depth, const float *lhs, const float *rhs);

/// Where register `index` of a lane's fragment lies in those sums.
constexpr unsigned placeOf(unsigned index, unsigned lane) {
  unsigned row = lane / 4 + index / 2 % 2 * 8;
  unsigned column = index / 4 * 8 + lane % 4 * 2 + index % 2;
  return column * kProductRows + row;
}

} // namespace octile::sim
