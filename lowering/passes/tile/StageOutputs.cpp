// Sends a matmul's outputs through shared memory and TMA, where their subscripts allow it.
//
// A thread holds only two neighbouring columns, so its own stores are narrow. Instead each warp
// assembles boxes of its 16 rows, and needs no barrier with any other. The buffers take the shared
// memory that the ring leaves.

#include "lowering/passes/tile/Passes.h"
#include "lowering/passes/tile/tiling/Boxes.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_STAGEOUTPUTS
#include "lowering/passes/tile/Passes.h.inc"

using tile::kColumns;

namespace {

int64_t elementBytes(Value tensor) {
  return alg::bitWidth(alg::declarationOf(tensor).getFormat()) / 8;
}

bool canStage(tile::StoreOp store) {
  return !store.getAdd() && formsBoxes(cast<tile::MapOp>(store->getParentOp()), store.getTensor(),
                                       store.getSubscripts());
}

/// The columns of a box. Wide rows suit TMA, and the swizzles keep them free of bank conflicts.
int64_t chooseBoxColumns(int64_t chunk, int64_t bytes, int64_t budget) {
  for (int64_t columns : {128 / bytes, 64 / bytes, chunk, 32 / bytes, 16 / bytes})
    if (chunk % columns == 0 && columns % gpu::kMmaColumnStep == 0 &&
        columns * bytes * gpu::kWarpRows <= budget)
      return columns;
  return 0;
}

/// The buffers for `maps` stores of `chunk` columns each in `budget` bytes, or null if none fit.
/// Their number divides a tile's pieces, so that every tile uses them in the same order.
tile::StagingType chooseStaging(Value tensor, int64_t chunk, int64_t maps, int64_t budget) {
  int64_t columns = chooseBoxColumns(chunk, elementBytes(tensor), budget);
  if (columns == 0)
    return {};
  int64_t capacity = budget / (columns * elementBytes(tensor) * gpu::kWarpRows);
  int64_t perChunk = chunk / columns;
  // Prefers the choice that holds the most columns, and then larger buffers, as each buffer costs a
  // fence.
  std::pair<int64_t, int64_t> best;
  for (int64_t boxes = 1; boxes <= perChunk; ++boxes)
    for (int64_t buffers = 1; boxes * buffers <= capacity; ++buffers)
      if (perChunk % boxes == 0 && maps * perChunk % (boxes * buffers) == 0)
        best = std::max(best, {boxes * buffers, boxes});
  auto [held, boxes] = best;
  return tile::StagingType::get(tensor.getContext(), alg::declarationOf(tensor).getFormat(),
                                columns, boxes, held / boxes);
}

/// Lets TMA add to the old value, which then never comes to the SM.
void foldAccumulation(tile::StoreOp store) {
  auto sum = store.getValue().getDefiningOp<arith::AddFOp>();
  auto old = sum ? sum.getLhs().getDefiningOp<alg::LoadOp>() : nullptr;
  if (!old || old.getTensor() != store.getTensor() ||
      old.getTensor().getType().getFormat() != alg::Format::F32 ||
      !llvm::equal(old.getSubscripts(), store.getSubscripts()))
    return;
  store.getValueMutable().set(sum.getRhs());
  store.setAdd(true);
}

void stageOutputs(alg::LaunchOp launch, const Schedule &schedule) {
  llvm::MapVector<Value, SmallVector<tile::StoreOp>> storesByTensor;
  launch.walk([&](tile::StoreOp store) {
    // A spread remainder is too narrow to be worth a box.
    if (cast<tile::MapOp>(store->getParentOp()).getShape()[kColumns] == schedule.chunk)
      storesByTensor[store.getTensor()].push_back(store);
  });
  storesByTensor.remove_if([](auto &entry) { return !llvm::all_of(entry.second, canStage); });
  int64_t pointBytes = 0;
  for (Value tensor : llvm::make_first_range(storesByTensor))
    pointBytes += elementBytes(tensor);

  Builder builder(launch.getLoc(), launch.getBody(), launch.getBody()->begin());
  for (auto &[tensor, stores] : storesByTensor) {
    tile::StagingType type =
        chooseStaging(tensor, schedule.chunk, std::ssize(stores),
                      schedule.stagingBytes * elementBytes(tensor) / pointBytes);
    if (!type)
      continue;
    Value staging = tile::StagingOp::create(builder, type, alg::declarationOf(tensor).getName());
    for (tile::StoreOp store : stores) {
      store.getStagingMutable().assign(staging);
      foldAccumulation(store);
    }
  }
}

struct StageOutputs : impl::StageOutputsBase<StageOutputs> {
  void runOnOperation() override {
    for (alg::LaunchOp launch : getOperation().getOps<alg::LaunchOp>())
      if (Schedule schedule = Schedule::of(launch); schedule.stagingBytes > 0)
        stageOutputs(launch, schedule);
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
