// Turns fetches into TMA copies, and gathers into ordinary loads.
//
// A global load takes longer than a k-block, so a gathering warp cannot wait for one in each. Its
// lanes load the scales of many k-blocks at once, and each lane then writes its own to their stage.
//
// TMA is slow on rows that lie outside a tensor. Where the values of such rows do not matter, the
// host trims the box to the tensor.

#include "lowering/passes/thread/Passes.h"
#include "lowering/passes/thread/emit/Memory.h"
#include "lowering/passes/thread/emit/Thread.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Hopper.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_LOWERTRANSFERS
#include "lowering/passes/thread/Passes.h.inc"

using hopper::kLanes;
using hopper::kStep;

namespace {

/// The entries that a lane can hold in a producer's few registers.
constexpr int64_t kMostHeld = 8;

/// The axis along which the tensor may turn out shorter than a fetch's one box, if it can be cut.
std::optional<unsigned> findTrim(tile::FetchOp fetch) {
  if (!fetch.getTrimmable() || fetch.getMulticast() || fetch.getTail())
    return std::nullopt;
  alg::TensorOp tensor = alg::declarationOf(fetch.getTensor());
  unsigned axis = isa<tile::OperandType>(fetch.getType()) ? fetch.getRowAxis() : tensor.getMajor();
  int64_t rows = fetch.getBox()[axis];
  if (rows > hopper::kTmaMaxBox || getConstantIntValue(tensor.getShape()[axis]).value_or(0) >= rows)
    return std::nullopt;
  return axis;
}

/// Tells the stage's barrier not to expect the bytes that trimming leaves out.
void expectFewer(pipe::ProduceOp produce, tile::FetchOp fetch, unsigned axis) {
  Builder builder(produce);
  alg::TensorOp tensor = alg::declarationOf(fetch.getTensor());
  int64_t rows = fetch.getBox()[axis];
  int64_t rowBytes = tile::sharedBytes(fetch.getType()) / rows;
  Int kept = builder(tensor.getShape()[axis]).min(rows) * rowBytes;
  Int missing = builder.i32(rows * rowBytes) - kept;
  if (rowBytes % hopper::kVectorBytes != 0)
    missing = missing & -hopper::kVectorBytes;
  produce.getTrimmedMutable().assign(produce.getTrimmed() ? missing + produce.getTrimmed()
                                                          : missing);
}

/// Copies a box to its offset in the buffer, here or in all the cluster's CTAs.
using Copy = function_ref<void(const TmaBox &box, Int offset, bool multicast)>;

/// Calls `copy` with each box of this CTA's share of a fetch.
void forEachBox(Builder &builder, tile::FetchOp fetch, Copy copy) {
  alg::TensorOp tensor = alg::declarationOf(fetch.getTensor());
  SmallVector<int64_t> box(fetch.getBox());
  SmallVector<Value> subscripts = fetch.getSubscripts();
  for (auto [subscript, thickness, extent] : llvm::zip_equal(subscripts, box, tensor.getShape()))
    if (thickness == 1 && !findInSlice<alg::LoadOp>(subscript).empty())
      subscript = builder(subscript).clampTo(extent);
  auto operand = dyn_cast<tile::OperandType>(fetch.getType());
  if (!operand)
    return copy(TmaBox(builder, tensor, subscripts, box, 0, findTrim(fetch)), builder.i32(0),
                false);

  unsigned axis = fetch.getRowAxis();
  int64_t rows = box[axis];
  int64_t sharers = fetch.getMulticast() ? Schedule::of(fetch).cluster : 1;
  int64_t share = rows / sharers;
  for (box[axis] = std::min(share, hopper::kTmaMaxBox); share % box[axis] != 0;)
    box[axis] -= hopper::kSwizzleRows;
  Int first = sharers > 1 ? builder(tile::RankOp::create(builder)) * share : builder.i32(0);
  Int origin = builder(subscripts[axis]);
  for (int64_t row = 0; row < share; row += box[axis]) {
    subscripts[axis] = origin + (first + row);
    copy(TmaBox(builder, tensor, subscripts, box, kStep, findTrim(fetch), fetch.getStridedAttr()),
         (first + row) * kStep, sharers > 1);
  }
  if (fetch.getTail()) {
    subscripts[axis] = fetch.getTail();
    box[axis] = operand.getRows() - rows;
    copy(TmaBox(builder, tensor, subscripts, box, kStep, std::nullopt, fetch.getStridedAttr()),
         builder.i32(rows * kStep), false);
  }
}

void lowerFetch(tile::FetchOp fetch) {
  Operation *user = *fetch->user_begin();
  Builder builder(fetch);
  forEachBox(builder, fetch, [&](const TmaBox &box, Int offset, bool multicast) {
    auto put = dyn_cast<pipe::PutOp>(user);
    if (!put) {
      sm90::TmaPrefetchOp::create(builder, box.map, box.coordinates);
      return;
    }
    Value everyone = multicast ? builder.i32((1 << Schedule::of(fetch).cluster) - 1) : Value();
    sm90::TmaLoadOp::create(builder, box.map, box.coordinates,
                            offset + pipe::AddressOp::create(builder, put.getBuffer()).getResult(),
                            put.getParentOp().getBarrier(), everyone);
    if (std::optional<unsigned> axis = findTrim(fetch))
      expectFewer(put.getParentOp(), fetch, *axis);
  });
  user->erase();
  fetch.erase();
}

void lowerPreload(tile::PreloadOp preload) {
  Builder builder(preload);
  builder.when(preload.getCondition(), [&] {
    TmaBox box(builder, preload.getTensor(), preload.getSubscripts(), preload.getBox(), 0);
    sm90::TmaPrefetchOp::create(builder, box.map, box.coordinates);
  });
  preload.erase();
}

/// The gathers of one warp.
class Gathering {
public:
  explicit Gathering(pipe::ProduceOp produce)
      : produce(produce), loop(cast<scf::ForOp>(produce->getParentOp())),
        gathers(produce.getOps<tile::GatherOp>()), builder(loop), lane(buildLane(builder)) {}

  void run() {
    auto held = [&](int64_t lanes) {
      int64_t entries = 0;
      for (tile::GatherOp gather : gathers)
        entries += llvm::divideCeilSigned(gather.getScalesType().getEntries(), lanes);
      return entries;
    };
    int64_t lanes = 1;
    while (lanes <= kLanes && held(lanes) > kMostHeld)
      lanes *= 2;
    if (lanes <= kLanes)
      loadAhead(lanes);
    else
      loadInPlace();
    for (tile::GatherOp gather : gathers) {
      gather->user_begin()->erase();
      gather.erase();
    }
  }

private:
  /// The value of one entry of the k-block at `position`.
  Value evaluate(tile::GatherOp gather, Value position, Int entry) {
    IRMapping mapping;
    mapping.map(loop.getInductionVar(), position);
    auto copy = [&](Value value) { return instantiate(builder, value, loop.getRegion(), mapping); };
    for (int axis = 2; axis >= 0; --axis) {
      int64_t count = gather.getScalesType().getShape()[axis];
      mapping.map(gather.getBody()->getArgument(axis),
                  entry % count * gather.getScalesType().getGrains()[axis] +
                      copy(gather.getOrigin()[axis]));
      entry = entry / count;
    }
    return copy(gather.getBody()->getTerminator()->getOperand(0));
  }

  void store(tile::GatherOp gather, Int entry, Value value) {
    Value buffer = cast<pipe::PutOp>(*gather->user_begin()).getBuffer();
    sm90::StoreSharedOp::create(
        builder, builder(pipe::AddressOp::create(builder, buffer)) + entry * 4, 4, value);
  }

  /// Loads a batch of k-blocks at once, with `lanes` lanes for each.
  void loadAhead(int64_t lanes) {
    int64_t batch = kLanes / lanes * kStep;
    Value end = loop.getUpperBound();
    builder.loop(loop.getLowerBound(), end, batch, [&](Int start) {
      Int own = start + lane / lanes * kStep;
      SmallVector<std::tuple<tile::GatherOp, int64_t, Value>> values;
      for (tile::GatherOp gather : gathers)
        for (int64_t first = 0; first < gather.getScalesType().getEntries(); first += lanes)
          values.emplace_back(gather, first, evaluate(gather, own, lane % lanes + first));
      loop.setLowerBound(start);
      loop.setUpperBound((start + batch).min(end));
      loop->moveBefore(builder.getInsertionBlock(), builder.getInsertionPoint());

      OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointToEnd(produce.getBody());
      builder.when(own.equals(loop.getInductionVar()), [&] {
        for (const auto &[gather, first, value] : values) {
          int64_t left = tile::GatherOp(gather).getScalesType().getEntries() - first;
          builder.when(left < lanes ? lane % lanes < left : builder.i1(true),
                       [&] { store(gather, lane % lanes + first, value); });
        }
      });
    });
  }

  /// Loads one k-block at a time, for scales with more entries than registers hold.
  void loadInPlace() {
    builder.setInsertionPointToEnd(produce.getBody());
    for (tile::GatherOp gather : gathers)
      builder.loop(lane, builder.i32(gather.getScalesType().getEntries()), kLanes, [&](Int entry) {
        store(gather, entry, evaluate(gather, loop.getInductionVar(), entry));
      });
  }

  pipe::ProduceOp produce;
  scf::ForOp loop;
  SmallVector<tile::GatherOp> gathers;
  Builder builder;
  Int lane;
};

struct LowerTransfers : impl::LowerTransfersBase<LowerTransfers> {
  void runOnOperation() override {
    for (tile::FetchOp fetch : collect<tile::FetchOp>(getOperation()))
      lowerFetch(fetch);
    getOperation().walk(lowerPreload);
    for (pipe::ProduceOp produce : collect<pipe::ProduceOp>(getOperation()))
      if (!produce.getOps<tile::GatherOp>().empty())
        Gathering(produce).run();
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
