// Lets TMA copy the scales whose layout in memory is already that of a stage's buffer: f32, one for
// each row or column, and contiguous that way. With `async`, cp.async copies other f32 scales. A
// warp computes the rest in its registers.

#include "lowering/analysis/Variation.h"
#include "lowering/passes/tile/Passes.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"
#include "lowering/target/Target.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_PLACESCALES
#include "lowering/passes/tile/Passes.h.inc"

namespace {

constexpr int64_t kScalesPerVector = gpu::kVectorBytes / 4;
/// A producer keeps the address of each of its copies in registers, of which it has few.
constexpr int64_t kMostCopiesOfWarp = 12;

/// The subscript that counts the scale's blocks along K one by one, if no other depends on K.
std::optional<unsigned> findBlockSubscript(alg::LoadOp load, Value position, int64_t grain) {
  Variation variation;
  std::optional<unsigned> found;
  for (auto [place, subscript] : llvm::enumerate(load.getSubscripts())) {
    if (variation.grain(subscript, position) == 0)
      continue;
    auto block = subscript.getDefiningOp<arith::FloorDivSIOp>();
    if (found || !block || block.getLhs() != position ||
        getConstantIntValue(block.getRhs()) != grain)
      return std::nullopt;
    found = place;
  }
  return found;
}

/// The box of `load`'s tensor that holds the entries of `gather` in their order, or nothing.
SmallVector<int64_t> findBox(tile::GatherOp gather, alg::LoadOp load) {
  alg::TensorOp tensor = alg::declarationOf(load.getTensor());
  ArrayRef<int64_t> shape = gather.getScalesType().getShape();
  ArrayRef<int64_t> grains = gather.getScalesType().getGrains();
  unsigned along = shape[1] > 1 ? 1 : 2;
  if (tensor.getFormat() != alg::Format::F32 || tensor.getRank() > gpu::kTmaMaxRank ||
      grains[along] != 1 || shape[3 - along] != 1 || shape[along] > gpu::kTmaMaxBox)
    return {};

  // A loaded offset may pass the edge, where a scale is clamped and TMA would give zeros.
  if (!findInSlice<alg::LoadOp>(load.getSubscripts()[tensor.getMajor()]).empty())
    return {};
  Value coordinate = gather.getBody()->getArgument(along);
  if (Variation().findSubscript(load.getSubscripts(), coordinate) != tensor.getMajor() ||
      knownMultiple(load.getSubscripts()[tensor.getMajor()], coordinate) % kScalesPerVector != 0 ||
      knownMultiple(gather.getOrigin()[along]) % kScalesPerVector != 0)
    return {};

  SmallVector<int64_t> box(tensor.getRank(), 1);
  box[tensor.getMajor()] = shape[along];
  if (shape[0] == 1)
    return box;
  std::optional<unsigned> blocks =
      findBlockSubscript(load, gather.getBody()->getArgument(0), grains[0]);
  if (!blocks)
    return {};
  box[*blocks] = shape[0];
  return box;
}

/// Replaces a gather by a fetch, and returns whether TMA allows that.
bool tryToFetch(tile::GatherOp gather) {
  auto load = gather.getValue().getDefiningOp<alg::LoadOp>();
  SmallVector<int64_t> box = load ? findBox(gather, load) : SmallVector<int64_t>();
  if (box.empty())
    return false;
  // Only a box of one block along K can be trimmed. In a larger one, trimming would move the later
  // blocks' entries.
  uint64_t major = alg::declarationOf(load.getTensor()).getMajor();
  bool trimmable =
      llvm::product_of(box) == box[major] &&
      llvm::is_contained(gather.getBody()->getArguments(), load.getSubscripts()[major]);
  Builder builder(gather);
  inlineBlock(builder, gather.getBody(), gather.getOrigin());
  gather.replaceAllUsesWith(
      Value(tile::FetchOp::create(builder, gather.getType(), load.getTensor(), load.getSubscripts(),
                                  box, /*tail=*/Value(), /*end=*/Value(),
                                  /*multicast=*/false, trimmable, /*strided=*/nullptr)));
  gather.erase();
  load.erase();
  return true;
}

void placeScales(alg::LaunchOp launch) {
  int64_t room = Schedule::of(launch).async ? kMostCopiesOfWarp : 0;
  for (tile::GatherOp gather : collect<tile::GatherOp>(launch)) {
    tile::ScalesType type = gather.getScalesType();
    if (!type || (Target::of(launch).hasTma && tryToFetch(gather)))
      continue;
    int64_t copies = llvm::divideCeilSigned(type.getShape()[1] * type.getShape()[2], gpu::kLanes);
    if (gather.getSource() && copies <= room) {
      gather.setAsync(true);
      room -= copies;
    }
  }
}

struct PlaceScales : impl::PlaceScalesBase<PlaceScales> {
  void runOnOperation() override {
    llvm::for_each(getOperation().getOps<alg::LaunchOp>(), placeScales);
  }
};

} // namespace
} // namespace octile::lowering
