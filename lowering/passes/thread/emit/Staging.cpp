// Stores from a warp's 16 rows of a fragment, through shared memory and TMA.
//
// TMA writes whole boxes. A warp of which only some rows are wanted, as at the end of an expert,
// reads those back from shared memory and stores them 16 bytes at a time.

#include "lowering/dialects/thread/Formats.h"
#include "lowering/passes/thread/emit/Memory.h"
#include "lowering/passes/thread/emit/Stores.h"
#include "lowering/passes/tile/tiling/Boxes.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {

using gpu::kMmaColumnStep;
using gpu::kVectorBytes;
using gpu::kWarpRows;
using tile::kColumns;

/// A thread has two rows of a fragment, this far apart.
static constexpr int64_t kRowGap = kWarpRows / 2;

Staging::Staging(tile::StagingOp op, int64_t warps) : type(op.getType()) {
  Builder builder(op);
  memory = thread::AllocOp::create(
      builder, op.getName(), warps * type.getBuffers() * type.getBoxes() * boxBytes(),
      std::max(swizzle() * gpu::kSwizzleRows, gpu::kTmaSharedAlignment), IntegerAttr());
}

int64_t Staging::rowBytes() const {
  return type.getColumns() * alg::bitWidth(type.getFormat()) / 8;
}

int64_t Staging::vectorWidth() const { return kVectorBytes * 8 / alg::bitWidth(type.getFormat()); }

int64_t Staging::boxBytes() const { return rowBytes() * kWarpRows; }

int64_t Staging::swizzle() const {
  return llvm::is_contained({32, 64, 128}, rowBytes()) ? rowBytes() : 0;
}

/// The address of the byte that lies `offset` on from `column` of a buffer, in the same box.
Int Staging::addressIn(Int buffer, Int row, Int offset, int64_t column) const {
  Int byte = offset + column % type.getColumns() * rowBytes() / type.getColumns();
  // The swizzle mixes the number of a 128-byte line into that of a 16-byte piece.
  if (swizzle() != 0)
    byte = byte ^ (row * rowBytes() / 128 % (swizzle() / kVectorBytes) * kVectorBytes);
  return buffer + row * rowBytes() + byte + column / type.getColumns() * boxBytes();
}

void Staging::fill(Points &points, Value value, Int buffer, int64_t first) const {
  Builder &builder = points.builder;
  // If the back end hoisted these addresses out of the loop over tiles, they would take registers
  // from the K loop.
  Int lane = makeOpaque(builder, points.thread.lane);
  auto encodePair = [&](int64_t row, int64_t column) {
    Value left = points.get(value, {row, first + column});
    return thread::encode(builder, type.getFormat(),
                          {left, points.get(value, {row, first + column + 1})});
  };
  int64_t pairBytes = 2 * alg::bitWidth(type.getFormat()) / 8;
  for (int64_t column = 0; column < type.getBoxes() * type.getColumns();) {
    if (pairBytes != 4) {
      for (int64_t row : {int64_t{0}, kRowGap})
        thread::StoreSharedOp::create(
            builder, addressIn(buffer, lane / 4 + row, lane % 4 * pairBytes, column), pairBytes,
            encodePair(row, column));
      column += kMmaColumnStep;
      continue;
    }
    // stmatrix takes one or two pairs of 8 x 8 matrices, and each lane names a row of one.
    bool two = column % type.getColumns() + 2 * kMmaColumnStep <= type.getColumns();
    Int address = addressIn(buffer, lane % kWarpRows,
                            two ? lane / kWarpRows * kVectorBytes : builder.i32(0), column);
    SmallVector<Value> words;
    for (; std::ssize(words) < (two ? 4 : 2); column += kMmaColumnStep)
      for (int64_t row : {int64_t{0}, kRowGap})
        words.append(encodePair(row, column));
    sm90::StoreMatrixOp::create(builder, address, words);
  }
}

/// The subscripts of the warp's first row at `column` of the map.
static SmallVector<Value> cornerOf(Points &points, tile::StoreOp store, int64_t column) {
  Builder &builder = points.builder;
  Int row = points.thread.warp * kWarpRows + points.map.getRow();
  return subscriptsAt(builder, points.map, store.getSubscripts(), row,
                      builder(points.map.getColumn()) + column);
}

void Staging::send(Points &points, tile::StoreOp store, Int buffer, int64_t first) const {
  Builder &builder = points.builder;
  SmallVector<int64_t> extents =
      boxOf(points.map, store.getSubscripts(), kWarpRows, type.getColumns());
  for (int64_t number = 0; number < type.getBoxes(); ++number) {
    TmaBox box(builder, store.getTensor(),
               cornerOf(points, store, first + number * type.getColumns()), extents, swizzle());
    sm90::TmaStoreOp::create(builder, box.map, box.coordinates, buffer + number * boxBytes(),
                             store.getAdd());
  }
  sm90::TmaCommitOp::create(builder);
}

void Staging::sendRows(Points &points, tile::StoreOp store, Int buffer, int64_t first) const {
  constexpr int64_t kRowLanes = 4;
  Builder &builder = points.builder;
  Int lane = makeOpaque(builder, points.thread.lane);
  VectorAccess access(builder, store.getTensor(), vectorWidth());
  SmallVector<Type> words(kVectorBytes / 4, builder.getI32Type());
  for (int64_t gap : {int64_t{0}, kRowGap}) {
    // These are the thread's own rows of the fragment, so it knows whether they are wanted.
    Int wanted = builder(points.get(store.getCondition(), {gap, 0}));
    Int row = lane / kRowLanes + gap;
    Int rowOfTile = points.thread.warp * kWarpRows + points.map.getRow() + row;
    for (int64_t box = 0; box < type.getBoxes() * type.getColumns(); box += type.getColumns()) {
      for (int64_t start = 0; start < rowBytes(); start += kRowLanes * kVectorBytes) {
        // Lanes that would pass the box's edge repeat its last piece.
        Int offset = (lane % kRowLanes * kVectorBytes + start).min(rowBytes() - kVectorBytes);
        Int column = offset / kVectorBytes * vectorWidth() + (first + box) + points.map.getColumn();
        SmallVector<Value> subscripts =
            subscriptsAt(builder, points.map, store.getSubscripts(), rowOfTile, column);
        auto piece = thread::LoadSharedOp::create(
            builder, words, addressIn(buffer, row, offset, box), kVectorBytes);
        builder.when(wanted & access.contains(subscripts, 0),
                     [&] { access.store(subscripts, piece.getWords(), 0, vectorWidth()); });
      }
    }
  }
}

bool Staging::hasWholeVectors(tile::StoreOp store) const {
  alg::TensorOp tensor = alg::declarationOf(store.getTensor());
  return knownMultiple(tensor.getShape()[tensor.getMajor()]) % vectorWidth() == 0;
}

Int Staging::canUseTma(Points &points, tile::StoreOp store) {
  Builder &builder = points.builder;
  Int usable = builder.i1(true);
  if (Value condition = store.getCondition()) {
    for (Point point : points.all(points.grainOf(condition)))
      usable = usable & points.get(condition, point);
    usable = builder(thread::VoteAllOp::create(builder, usable));
  }
  // TMA clips a row only to 16 bytes, so it would write past one of any other length.
  if (hasWholeVectors(store))
    return usable;
  alg::TensorOp tensor = alg::declarationOf(store.getTensor());
  Int length = builder(tensor.getShape()[tensor.getMajor()]);
  Value end = cornerOf(points, store, points.map.getShape()[kColumns])[tensor.getMajor()];
  return usable & ((length % vectorWidth()).equals(0) | (length >= end));
}

LogicalResult Staging::buildStore(Points &points, tile::StoreOp store) {
  Builder &builder = points.builder;
  int64_t columns = type.getBoxes() * type.getColumns();
  int64_t pieces = points.map.getShape()[kColumns] / columns;
  int64_t bufferBytes = type.getBoxes() * boxBytes();
  for (Point point : points.all())
    points.get(store.getValue(), point);

  // A buffer is known to be free by counting committed groups. Where TMA has nothing to do, an
  // empty group keeps that count right.
  auto commitNothing = [&] { inOneLane(builder, [&] { sm90::TmaCommitOp::create(builder); }); };
  auto staged = [&](Value isWhole) {
    Points::Nested nested(points);
    Int own = builder(memory) + points.thread.warp * (type.getBuffers() * bufferBytes);
    for (int64_t piece = 0; piece < pieces; ++piece) {
      Int buffer = own + (uses + piece) % type.getBuffers() * bufferBytes;
      // The other lanes have nothing to wait for, but a branch round them would cost time.
      sm90::TmaWaitOp::create(builder, type.getBuffers() - 1);
      thread::SyncWarpOp::create(builder);
      fill(points, store.getValue(), buffer, piece * columns);
      auto sendBoxes = [&] {
        sm90::FenceOp::create(builder, sm90::FenceKind::AsyncProxy);
        thread::SyncWarpOp::create(builder);
        inOneLane(builder, [&] { send(points, store, buffer, piece * columns); });
      };
      builder.when(isWhole, sendBoxes, [&] {
        thread::SyncWarpOp::create(builder);
        sendRows(points, store, buffer, piece * columns);
        commitNothing();
      });
    }
  };
  LogicalResult built = success();
  auto direct = [&] {
    Points::Nested nested(points);
    built = buildDirectStore(points, store);
    for (int64_t piece = 0; piece < pieces; ++piece)
      commitNothing();
  };
  Value condition = store.getCondition();
  bool cutsRows =
      condition && points.variation.grain(condition, points.map.getCoordinate(kColumns)) == 0;
  if (cutsRows && hasWholeVectors(store) && !store.getAdd())
    staged(canUseTma(points, store));
  else
    builder.when(canUseTma(points, store), [&] { staged(builder.i1(true)); }, direct);
  uses += pieces;
  return built;
}

} // namespace octile::lowering
