// A thread holds one vector in each of its rows of a slab, and moves it in pieces of up to 16
// bytes.

#include "lowering/passes/thread/emit/Slabs.h"

#include "lowering/dialects/thread/Formats.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {

using gpu::kPanelBytes;
using gpu::kVectorBytes;
using tile::kColumns;
using tile::kRows;

namespace {

constexpr int64_t kWordBytes = 4;

/// One piece of a vector. Its first point counts from the thread's.
struct Piece {
  Point first;
  int64_t elements;
  int64_t bytes;
  Int address;
};

void forEachPiece(Thread &thread, tile::MapOp map, Value buffer, function_ref<void(Piece)> visit) {
  Builder &builder = thread.builder;
  auto type = cast<tile::OperandType>(buffer.getType());
  tile::LayoutAttr layout = map.getLayoutAttr();
  int64_t vector = layout.getSpread(kColumns, tile::Owner::Register);
  int64_t elements = std::min(vector, kVectorBytes / type.getElementBytes());

  Int top = builder(map.getRow()) + thread.offsetIn(layout, kRows);
  Int byte = thread.offsetIn(layout, kColumns) * type.getElementBytes();
  Int panel = builder(pipe::AddressOp::create(builder, buffer)) +
              byte / kPanelBytes * (type.getRows() * kPanelBytes);
  for (int64_t down : layout.getRegisterOffsets(kRows)) {
    Int row = top + down;
    for (int64_t first = 0; first < vector; first += elements) {
      // The swizzle exchanges the 16-byte pieces of a row by the row's place among eight.
      Int inRow = (byte % kPanelBytes + first * type.getElementBytes()) ^
                  (row % gpu::kSwizzleRows * kVectorBytes);
      visit({{down, first},
             elements,
             elements * type.getElementBytes(),
             panel + row * kPanelBytes + inRow});
    }
  }
}

/// The lanes that share an entry all write it, which takes no longer than one would.
void writeScales(Points &points, tile::WriteOp write, tile::ScalesType type) {
  Builder &builder = points.builder;
  int64_t grain = type.getGrains()[0];
  int64_t rows = type.getShape()[1] * type.getShape()[2];
  Int start = builder(pipe::AddressOp::create(builder, write.getBuffer()));
  for (Point point : points.all({1, grain})) {
    Int entry = builder(points.get(points.map.getCoordinate(kColumns), point)) / grain * rows +
                points.get(points.map.getCoordinate(kRows), point);
    thread::StoreSharedOp::create(builder, start + entry * kWordBytes, kWordBytes,
                                  points.get(write.getValue(), point));
  }
}

} // namespace

SmallVector<Value> readSlab(Thread &thread, tile::MapOp map, Value box) {
  Builder &builder = thread.builder;
  alg::Format format = cast<tile::OperandType>(box.getType()).getFormat();
  Type word = format == alg::Format::F32 ? Type(builder.getF32Type()) : builder.getI32Type();
  SmallVector<Value> values;
  forEachPiece(thread, map, box, [&](Piece piece) {
    SmallVector<Type> types(piece.bytes / kWordBytes, word);
    auto load = thread::LoadSharedOp::create(builder, types, piece.address, piece.bytes);
    values.append(thread::decode(builder, format, load.getWords(), piece.elements));
  });
  return values;
}

void buildWrite(Points &points, tile::WriteOp write) {
  Type type = write.getBuffer().getType();
  if (auto scales = dyn_cast<tile::ScalesType>(type))
    return writeScales(points, write, scales);
  forEachPiece(points.thread, points.map, write.getBuffer(), [&](Piece piece) {
    SmallVector<Value> values;
    for (int64_t next = 0; next < piece.elements; ++next)
      values.push_back(
          points.get(write.getValue(), {piece.first[kRows], piece.first[kColumns] + next}));
    thread::StoreSharedOp::create(
        points.builder, piece.address, piece.bytes,
        thread::encode(points.builder, cast<tile::OperandType>(type).getFormat(), values));
  });
}

} // namespace octile::lowering
