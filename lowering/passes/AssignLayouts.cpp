// Decides which register of which thread holds each point of each map. An epilogue takes the
// layout in which the tensor cores leave their sums. Any other map gets one that suits its memory
// accesses and its reductions.

#include "lowering/passes/Passes.h"
#include "lowering/schedule/FindLayout.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_ASSIGNLAYOUTS
#include "lowering/passes/Passes.h.inc"

namespace {

tile::LayoutAttr chooseLayout(tile::MapOp map) {
  if (!map.getInputs().empty())
    return tile::LayoutAttr::of(cast<tile::FragmentType>(map.getInputs().front().getType()));
  auto pair = [](ArrayRef<int64_t> values) { return std::array{values[0], values[1]}; };
  return findLayout(map.getContext(), pair(map.getShape()), Schedule::of(map).warps,
                    pair(map.getVectors()), pair(map.getBlocks()));
}

struct AssignLayouts : impl::AssignLayoutsBase<AssignLayouts> {
  void runOnOperation() override {
    getOperation().walk([&](tile::MapOp map) {
      if (tile::LayoutAttr layout = chooseLayout(map))
        return map.setLayoutAttr(layout);
      map.emitOpError("cannot be shared evenly among the schedule's warps");
      signalPassFailure();
    });
  }
};

} // namespace
} // namespace octile::lowering
