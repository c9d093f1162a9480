// The reference works on one tile of points at a time. A block is a value at each point of a tile.

#pragma once

#include "dsl/reference/Bounded.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace octile::dsl {

/// The values from `begin` of one index.
struct Range {
  int64_t begin = 0, count = 0;
};

/// A range for each of some indices.
using Tile = llvm::SmallDenseMap<const Node *, Range, 8>;

size_t pointCount(const Nodes &axes, const Tile &tile);

/// For each point of `to` in row-major order, its position among the points of `from`. An index of
/// `from` that `to` lacks must have one value in the tile.
std::vector<uint32_t> positionsIn(const Nodes &from, const Nodes &to, const Tile &tile);

struct Block {
  /// The indices along which the value may vary in this tile, by id.
  Nodes axes;
  /// Row-major.
  std::vector<Bounded> values;

  static Block uniform(Bounded value) { return {{}, {value}}; }

  /// Drops the axes along which the value is constant, such as that of `k/128` within one block.
  void squeeze(const Tile &tile);
};

/// A block seen along more axes than its own.
class Broadcast {
public:
  Broadcast(const Block &block, const Nodes &axes, const Tile &tile)
      : values(block.values.data()), positions(positionsIn(block.axes, axes, tile)) {}

  const Bounded &operator[](size_t point) const { return values[positions[point]]; }

private:
  const Bounded *values;
  std::vector<uint32_t> positions;
};

/// The axes of any of the blocks.
Nodes axesOf(llvm::ArrayRef<const Block *> blocks);

/// Applies `function` to the blocks' values at each point.
template <typename Function, typename... Blocks>
Block mapBlocks(const Tile &tile, Function function, const Blocks &...blocks) {
  Block result{axesOf({&blocks...}), {}};
  result.values.resize(pointCount(result.axes, tile));
  [&](const auto &...views) {
    for (size_t point = 0; point < result.values.size(); ++point)
      result.values[point] = function(views[point]...);
  }(Broadcast(blocks, result.axes, tile)...);
  return result;
}

} // namespace octile::dsl
