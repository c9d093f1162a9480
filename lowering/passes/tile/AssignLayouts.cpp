// Decides which register of which thread holds each point of each map. An epilogue takes the
// layout in which the tensor cores leave their sums. A slab of a computed operand goes to one warp.
// Any other map gets one that suits its memory accesses and its reductions.

#include "lowering/analysis/Running.h"
#include "lowering/passes/tile/Passes.h"
#include "lowering/schedule/FindLayout.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_ASSIGNLAYOUTS
#include "lowering/passes/tile/Passes.h.inc"

namespace {

/// Each lane has one vector of a row, and the lanes that are left over take further rows.
tile::LayoutAttr layoutOfSlab(tile::MapOp map) {
  using enum tile::Owner;
  auto digit = [&](int64_t size, tile::Owner owner) {
    return tile::DigitAttr::get(map.getContext(), size, owner);
  };
  int64_t vector = map.getVectors()[tile::kColumns];
  int64_t across = map.getShape()[tile::kColumns] / vector;
  int64_t down = gpu::kLanes / across;
  return tile::LayoutAttr::get(
      map.getContext(), {digit(down, Lane), digit(map.getShape()[tile::kRows] / down, Register)},
      {digit(vector, Register), digit(across, Lane)});
}

tile::LayoutAttr chooseLayout(tile::MapOp map) {
  if (map.fillsBuffers())
    return layoutOfSlab(map);
  if (!map.getInputs().empty())
    return tile::LayoutAttr::of(cast<tile::FragmentType>(map.getInputs().front().getType()));
  auto pair = [](ArrayRef<int64_t> values) { return std::array{values[0], values[1]}; };
  return findLayout(map.getContext(), pair(map.getShape()), Schedule::of(map).warps,
                    pair(map.getVectors()), pair(map.getBlocks()));
}

/// A reduction combines whole digits of the layout, so a block must end where a digit does.
bool holdsBlocks(tile::LayoutAttr layout, tile::MapOp map) {
  return llvm::all_of(collect<tile::ReduceOp>(map), [&](tile::ReduceOp reduce) {
    return isRunning(reduce) || llvm::all_of(llvm::enumerate(reduce.getBlock()), [&](auto block) {
             return layout.alignBlock(block.index(), block.value()) == block.value();
           });
  });
}

struct AssignLayouts : impl::AssignLayoutsBase<AssignLayouts> {
  void runOnOperation() override {
    getOperation().walk([&](tile::MapOp map) {
      if (tile::LayoutAttr layout = chooseLayout(map); layout && holdsBlocks(layout, map))
        return map.setLayoutAttr(layout);
      map.emitOpError("cannot be shared evenly among the schedule's warps");
      signalPassFailure();
    });
  }
};

} // namespace
} // namespace octile::lowering
