#include "lowering/schedule/FindLayout.h"

#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;
using tile::Owner;

/// A vector, then lanes, then repeats of those, then warps. Empty if they do not fill the extent.
static SmallVector<tile::DigitAttr> makeDigits(MLIRContext *context, int64_t extent, int64_t vector,
                                               int64_t lanes, int64_t warps) {
  if (extent % (vector * lanes * warps) != 0)
    return {};
  SmallVector<tile::DigitAttr> digits = {tile::DigitAttr::get(context, vector, Owner::Register)};
  for (auto [size, owner] : {std::pair(lanes, Owner::Lane),
                             {extent / (vector * lanes * warps), Owner::Register},
                             {warps, Owner::Warp}})
    if (size > 1)
      digits.push_back(tile::DigitAttr::get(context, size, owner));
  return digits;
}

tile::LayoutAttr findLayout(MLIRContext *context, std::array<int64_t, 2> shape, int64_t warps,
                            std::array<int64_t, 2> vectors, std::array<int64_t, 2> blocks) {
  // A block of one point puts no constraint on the layout, so it is treated as the whole axis.
  std::ranges::replace(blocks, 1, 0);
  tile::LayoutAttr best;
  int64_t leastCost = INT64_MAX;
  // Eight lanes of 16 bytes fill a cache line. More would only add to a block's shuffles.
  for (auto [rank, lanes] : llvm::enumerate(ArrayRef<int64_t>{8, 16, 32, 4, 2, 1})) {
    auto floor = static_cast<int64_t>(rank);
    for (int64_t across = 1; across <= warps && floor < leastCost; ++across) {
      if (warps % across != 0)
        continue;
      auto rows = makeDigits(context, shape[kRows], std::gcd(vectors[kRows], blocks[kRows]),
                             gpu::kLanes / lanes, warps / across);
      auto columns = makeDigits(context, shape[kColumns],
                                std::gcd(vectors[kColumns], blocks[kColumns]), lanes, across);
      if (rows.empty() || columns.empty())
        continue;
      auto layout = tile::LayoutAttr::get(context, rows, columns);
      int64_t cost = floor;
      // A transposed access needs four lanes down the rows to fill a sector of 32 bytes.
      if (vectors[kRows] > 1 && gpu::kLanes / lanes < 4)
        cost += 10;
      for (unsigned axis : {kRows, kColumns}) {
        if (blocks[axis] == 0)
          continue;
        if (layout.alignBlock(axis, blocks[axis]) != blocks[axis])
          cost = INT64_MAX;
        else if (cost != INT64_MAX && layout.getSpread(axis, Owner::Warp, blocks[axis]) > 1)
          cost += 2;
      }
      if (cost < leastCost) {
        best = layout;
        leastCost = cost;
      }
    }
  }
  return best;
}

std::array<int64_t, 2> vectorsOf(const Problem &problem, const Schedule &schedule) {
  // Each step of a pairwise reduction is loaded once for all the rows that a thread holds.
  int64_t shared = problem.isPairwise ? std::gcd(schedule.rows, kSharedRows) : 1;
  return {std::max(problem.axes[kRows].vector, shared), problem.axes[kColumns].vector};
}

tile::LayoutAttr findLayout(const Problem &problem, const Schedule &schedule) {
  return findLayout(problem.launch->getContext(),
                    {problem.heldRows(schedule.rows), schedule.columns}, schedule.warps,
                    vectorsOf(problem, schedule),
                    {problem.heldRows(problem.axes[kRows].block), problem.axes[kColumns].block});
}

} // namespace octile::lowering
