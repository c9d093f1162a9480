// Broadcasting between blocks.

#include "dsl/reference/Block.h"

namespace octile::dsl {

size_t pointCount(const Nodes &axes, const Tile &tile) {
  size_t count = 1;
  for (const Node *axis : axes)
    count *= tile.at(axis).count;
  return count;
}

static size_t strideOf(const Node *axis, const Nodes &axes, const Tile &tile) {
  auto found = std::ranges::find(axes, axis);
  return found == axes.end() ? 0 : pointCount({found + 1, axes.end()}, tile);
}

std::vector<uint32_t> positionsIn(const Nodes &from, const Nodes &to, const Tile &tile) {
  std::vector<uint32_t> positions(pointCount(to, tile));
  size_t done = 1;
  for (const Node *axis : llvm::reverse(to)) {
    size_t stride = strideOf(axis, from, tile);
    size_t count = tile.at(axis).count;
    for (size_t step = 1; step < count; ++step)
      for (size_t point = 0; point < done; ++point)
        positions[(step * done) + point] = positions[point] + (step * stride);
    done *= count;
  }
  return positions;
}

void Block::squeeze(const Tile &tile) {
  for (const Node *axis : Nodes(axes)) {
    Nodes others = subtract(axes, {axis});
    Block first{others, {}};
    for (uint32_t position : positionsIn(axes, others, tile))
      first.values.push_back(values[position]);
    Broadcast repeated(first, axes, tile);
    size_t point = 0;
    if (std::ranges::all_of(values, [&](Bounded x) { return x == repeated[point++]; }))
      *this = std::move(first);
  }
}

Nodes axesOf(llvm::ArrayRef<const Block *> blocks) {
  Nodes axes;
  for (const Block *block : blocks)
    axes = unite(axes, block->axes);
  return axes;
}

} // namespace octile::dsl
