// Turns fetches into TMA copies, and gathers into ordinary loads.
//
// A global load takes longer than a k-block, so a gathering warp cannot wait for one in each. Its
// lanes load the scales of many k-blocks at once, and each lane then writes its own to their stage.
//
// TMA is slow on rows that lie outside a tensor. Where the values of such rows do not matter, the
// host trims a box to a shorter tensor, and the last tile of a longer one is copied in strips. So
// is an expert's last tile, which leaves out the rows that follow the expert's own.

#include "lowering/passes/thread/Passes.h"
#include "lowering/passes/thread/emit/Memory.h"
#include "lowering/passes/thread/emit/Thread.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_LOWERTRANSFERS
#include "lowering/passes/thread/Passes.h.inc"

using gpu::kLanes;
using gpu::kPanelBytes;
using gpu::kStep;

namespace {

/// The entries that a lane can hold in a producer's few registers.
constexpr int64_t kMostHeld = 8;
/// Issuing a copy takes about as long as TMA spends on this many rows outside a tensor.
constexpr int64_t kStripRows = 32;

/// The axis along which the tensor may turn out shorter than a fetch's one box, if it can be cut.
std::optional<unsigned> findTrim(tile::FetchOp fetch) {
  if (!fetch.getTrimmable() || fetch.getMulticast() || fetch.getTail())
    return std::nullopt;
  alg::TensorOp tensor = alg::declarationOf(fetch.getTensor());
  unsigned axis = isa<tile::OperandType>(fetch.getType()) ? fetch.getRowAxis() : tensor.getMajor();
  int64_t rows = fetch.getBox()[axis];
  if (rows > gpu::kTmaMaxBox || getConstantIntValue(tensor.getShape()[axis]).value_or(0) >= rows)
    return std::nullopt;
  return axis;
}

/// The bytes of a fetch that trimming leaves out.
Int trimmedBytes(Builder &builder, tile::FetchOp fetch) {
  std::optional<unsigned> axis = findTrim(fetch);
  if (!axis)
    return builder.i32(0);
  alg::TensorOp tensor = alg::declarationOf(fetch.getTensor());
  int64_t rows = fetch.getBox()[*axis];
  int64_t rowBytes = tile::sharedBytes(fetch.getType()) / rows;
  Int kept = builder(tensor.getShape()[*axis]).min(rows) * rowBytes;
  Int missing = builder.i32(rows * rowBytes) - kept;
  return rowBytes % gpu::kVectorBytes != 0 ? missing & -gpu::kVectorBytes : missing;
}

int64_t sharersOf(tile::FetchOp fetch) {
  return fetch.getMulticast() ? Schedule::of(fetch).cluster : 1;
}

/// The rows of a strip, of which each sharer copies a part; or 0, if it is copied whole.
int64_t stripRows(tile::FetchOp fetch) {
  if (!isa<tile::OperandType>(fetch.getType()) || !fetch.getTrimmable() || fetch.getTail())
    return 0;
  // A mask or a converter goes over every row of the stage, so each must have been written.
  if (!collect<tile::MaskOp>(fetch->getParentOfType<alg::LaunchOp>()).empty() ||
      fetch->getParentOfType<pipe::ProduceOp>().getRelayed())
    return 0;
  unsigned axis = fetch.getRowAxis();
  int64_t rows = fetch.getBox()[axis];
  int64_t strip = std::lcm(kStripRows, sharersOf(fetch) * gpu::kSwizzleRows);
  Value extent = alg::declarationOf(fetch.getTensor()).getShape()[axis];
  if (std::optional<int64_t> fixed = getConstantIntValue(extent); fixed && !fetch.getEnd()) {
    int64_t last = *fixed % rows;
    if (last == 0 || findTrim(fetch) || std::cmp_greater_equal(llvm::alignTo(last, strip), rows))
      return 0;
  }
  return strip < rows ? strip : 0;
}

/// Copies a box to its offset in the buffer.
using Copy = function_ref<void(const TmaBox &box, Int offset)>;

SmallVector<Value> clampedSubscripts(Builder &builder, tile::FetchOp fetch) {
  SmallVector<Value> subscripts = fetch.getSubscripts();
  for (auto [subscript, thickness, extent] : llvm::zip_equal(
           subscripts, fetch.getBox(), alg::declarationOf(fetch.getTensor()).getShape()))
    if (thickness == 1 && !findInSlice<alg::LoadOp>(subscript).empty())
      subscript = builder(subscript).clampTo(extent);
  return subscripts;
}

/// Calls `copy` with each panel of some of an operand's rows, which go to its row `first` on.
void forEachPanel(Builder &builder, tile::FetchOp fetch, SmallVector<Value> subscripts,
                  SmallVector<int64_t> box, Int first, std::optional<unsigned> trim, Copy copy) {
  auto type = cast<tile::OperandType>(fetch.getType());
  uint64_t major = alg::declarationOf(fetch.getTensor()).getMajor();
  Int start = builder(subscripts[major]);
  box[major] = type.getPanelDepth();
  for (int64_t element = 0; element < type.getDepth(); element += box[major]) {
    subscripts[major] = start + element;
    copy(TmaBox(builder, fetch.getTensor(), subscripts, box, kPanelBytes, trim,
                fetch.getStridedAttr()),
         first * kPanelBytes + type.getOffset(element));
  }
}

/// Calls `copy` with each box of this CTA's share of `rows` rows of an operand, from `start` on.
void forEachBoxOfRows(Builder &builder, tile::FetchOp fetch, Int start, int64_t rows,
                      std::optional<unsigned> trim, Copy copy) {
  SmallVector<int64_t> box(fetch.getBox());
  SmallVector<Value> subscripts = clampedSubscripts(builder, fetch);
  unsigned axis = fetch.getRowAxis();
  int64_t share = rows / sharersOf(fetch);
  for (box[axis] = std::min(share, gpu::kTmaMaxBox); share % box[axis] != 0;)
    box[axis] -= gpu::kSwizzleRows;
  Int first = share < rows ? builder(tile::RankOp::create(builder)) * share + start : start;
  Int origin = builder(subscripts[axis]);
  for (int64_t row = 0; row < share; row += box[axis]) {
    subscripts[axis] = origin + (first + row);
    forEachPanel(builder, fetch, subscripts, box, first + row, trim, copy);
  }
}

/// Calls `copy` with each box of this CTA's share of a fetch, and `copyTail` with a spread's rows.
void forEachBox(Builder &builder, tile::FetchOp fetch, Copy copy, Copy copyTail) {
  SmallVector<int64_t> box(fetch.getBox());
  auto operand = dyn_cast<tile::OperandType>(fetch.getType());
  if (!operand)
    return copy(TmaBox(builder, fetch.getTensor(), clampedSubscripts(builder, fetch), box, 0,
                       findTrim(fetch)),
                builder.i32(0));

  unsigned axis = fetch.getRowAxis();
  int64_t rows = box[axis];
  forEachBoxOfRows(builder, fetch, builder.i32(0), rows, findTrim(fetch), copy);
  if (fetch.getTail()) {
    SmallVector<Value> subscripts = clampedSubscripts(builder, fetch);
    subscripts[axis] = fetch.getTail();
    box[axis] = operand.getRows() - rows;
    forEachPanel(builder, fetch, subscripts, box, builder.i32(rows), std::nullopt, copyTail);
  }
}

void lowerPrefetch(tile::FetchOp fetch) {
  Builder builder(fetch);
  auto prefetch = [&](const TmaBox &box, Int) {
    sm90::TmaPrefetchOp::create(builder, box.map, box.coordinates);
  };
  forEachBox(builder, fetch, prefetch, prefetch);
}

void lowerLoad(tile::FetchOp fetch, pipe::PutOp put) {
  pipe::ProduceOp produce = put.getParentOp();
  Builder builder(produce);
  Int missing = trimmedBytes(builder, fetch);
  Int inStrips = builder.i1(false);
  Value covered;
  int64_t strip = stripRows(fetch);
  if (strip != 0) {
    unsigned axis = fetch.getRowAxis();
    int64_t rows = fetch.getBox()[axis];
    IRMapping copies;
    Value origin = instantiate(builder, fetch.getSubscripts()[axis], produce.getRegion(), copies);
    Int extent = builder(alg::declarationOf(fetch.getTensor()).getShape()[axis]);
    Int end = fetch.getEnd() ? extent.min(fetch.getEnd()) : extent;
    // A tile that is wholly outside still takes a strip, which keeps a cluster's CTAs in step.
    covered = (end - origin).max(1).min(rows).ceilDiv(strip) * strip;
    inStrips = builder(covered) < (findTrim(fetch) ? extent.min(rows) : builder.i32(rows));
    int64_t rowBytes = cast<tile::OperandType>(fetch.getType()).getRowBytes();
    missing = inStrips.select((builder.i32(rows) - covered) * rowBytes, missing);
  }
  if (!isZeroInteger(Value(missing)))
    produce.getTrimmedMutable().assign(produce.getTrimmed() ? missing + produce.getTrimmed()
                                                            : missing);

  builder.moveTo(fetch);
  auto load = [&](int64_t sharers) {
    return [&, sharers](const TmaBox &box, Int offset) {
      Value address = pipe::AddressOp::create(builder, put.getBuffer());
      sm90::TmaLoadOp::create(builder, box.map, box.coordinates, offset + address,
                              produce.getBarrier(),
                              sharers > 1 ? builder.i32((1 << sharers) - 1) : Value());
    };
  };
  auto loadStrips = [&] {
    builder.loop(builder.i32(0), covered, strip, [&](Int start) {
      forEachBoxOfRows(builder, fetch, start, strip, std::nullopt, load(sharersOf(fetch)));
    });
  };
  builder.when(inStrips, loadStrips,
               [&] { forEachBox(builder, fetch, load(sharersOf(fetch)), load(1)); });
}

void lowerFetch(tile::FetchOp fetch) {
  Operation *user = *fetch->user_begin();
  if (auto put = dyn_cast<pipe::PutOp>(user))
    lowerLoad(fetch, put);
  else
    lowerPrefetch(fetch);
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
    thread::StoreSharedOp::create(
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
