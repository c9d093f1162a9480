// Eight neighbouring lanes copy a row of a panel, so each instruction reads whole cache lines. A
// thread's rows are a multiple of eight apart, so its pieces all have one place in the swizzle.

#include "lowering/passes/thread/emit/BoxCopies.h"

#include "lowering/analysis/Variation.h"
#include "lowering/dialects/sm89/Sm89.h"
#include "lowering/passes/thread/emit/Memory.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"
#include "lowering/target/Target.h"

using namespace mlir;

namespace octile::lowering {

using gpu::kPanelBytes;
using gpu::kVectorBytes;

Int bytesPresent(Int wanted, Int place, Int length, int64_t elementBytes) {
  if (knownMultiple(length) * elementBytes % kVectorBytes == 0)
    return ((place >= 0) & (place < length) & wanted).select(kVectorBytes, 0);
  return ((place >= 0) & wanted)
      .select((length - place).max(0).min(kVectorBytes / elementBytes) * elementBytes, 0);
}

static int64_t elementBytesOf(alg::TensorOp tensor) {
  return alg::bitWidth(tensor.getFormat()) / 8;
}

static bool mayEndInVector(alg::TensorOp tensor) {
  Value length = tensor.getShape()[tensor.getMajor()];
  return knownMultiple(length) * elementBytesOf(tensor) % kVectorBytes != 0;
}

void copyVector(Builder &builder, alg::TensorOp tensor, Int source, Int target, Int present) {
  auto copy = [&] { thread::CopyOp::create(builder, source, target, kVectorBytes, present); };
  if (Target::of(tensor).hasTma || !mayEndInVector(tensor))
    return copy();
  // compute-sanitizer takes a cp.async to read its whole size, and none is as small as a byte. So
  // the vector in which the tensor ends goes through a register.
  auto copyBytes = [&] {
    SmallVector<Value> zeros(kVectorBytes / sizeof(int32_t), builder.i32(0));
    thread::StoreSharedOp::create(builder, target, kVectorBytes, zeros);
    builder.loop(builder.i32(0), present, 1, [&](Int byte) {
      auto load =
          thread::LoadGlobalOp::create(builder, builder.getI32Type(), source + byte.widen(), 1);
      thread::StoreSharedOp::create(builder, target + byte, 1, load.getWords());
    });
    sm89::FenceOp::create(builder);
  };
  VectorAccess elements(builder, tensor, 1);
  Int end = elements.addressOf(elements.clamp(tensor.getShape())) + elementBytesOf(tensor);
  builder.when((present > 0) & (source + kVectorBytes > end), copyBytes, copy);
}

namespace {

class BoxCopy {
public:
  BoxCopy(Builder &builder, tile::FetchOp fetch, Int thread, int64_t threads)
      : builder(builder), fetch(fetch), tensor(alg::declarationOf(fetch.getTensor())),
        type(cast<tile::OperandType>(fetch.getType())), rowAxis(fetch.getRowAxis()),
        rowsOfCopy(threads / kRowLanes), row(builder(thread) / kRowLanes),
        piece(builder(thread) % kRowLanes), subscripts(fetch.getSubscripts()),
        top(builder(subscripts[rowAxis]) + row), end(builder(tensor.getShape()[rowAxis])),
        inside(builder.i1(true)) {
    assert(rowsOfCopy % gpu::kSwizzleRows == 0 && type.getRows() % rowsOfCopy == 0);
    subscripts[rowAxis] = top;
    for (unsigned axis = 0; axis < subscripts.size(); ++axis)
      if (axis != tensor.getMajor())
        locate(axis);
  }

  void build(Int buffer) {
    Int start = builder(subscripts[tensor.getMajor()]);
    int64_t width = kVectorBytes / type.getElementBytes();
    Int target = buffer + (row * kPanelBytes + (piece ^ (row % gpu::kSwizzleRows)) * kVectorBytes);
    Int pitch =
        builder(thread::StrideOp::create(builder, tensor, rowAxis)) * (rowsOfCopy * rowStep);
    for (int64_t element = 0; element < type.getDepth(); element += type.getPanelDepth()) {
      Int place = start + piece * width + element;
      subscripts[tensor.getMajor()] = place;
      Int present = bytesPresent(inside, place, builder(tensor.getShape()[tensor.getMajor()]),
                                 type.getElementBytes());
      Int source = addressOf(width);
      auto copyRows = [&](bool isWhole) {
        Int address = source;
        for (int64_t first = 0; first < type.getRows(); first += rowsOfCopy) {
          Int wanted = isWhole ? builder.i1(true) : (top >= -first) & (end - top > first);
          thread::CopyOp::create(builder, address,
                                 target + (first * kPanelBytes + type.getOffset(element)),
                                 kVectorBytes, wanted.select(present, 0));
          address = address + pitch;
        }
      };
      // Away from the edges, one branch spares each row its test.
      Int origin = builder(fetch.getSubscripts()[rowAxis]);
      auto copyUncut = [&] {
        builder.when((origin >= 0) & (end - origin >= type.getRows()), [&] { copyRows(true); },
                     [&] { copyRows(false); });
      };
      builder.when(
          mayEndInVector(tensor) ? (present > 0) & (present < kVectorBytes) : builder.i1(false),
          [&] { copyRowEnds(source, pitch, target + type.getOffset(element), present); },
          copyUncut);
    }
  }

private:
  static constexpr int64_t kRowLanes = kPanelBytes / kVectorBytes;

  /// The pieces in which rows end. They are rare, so a loop keeps their code short.
  void copyRowEnds(Int source, Int pitch, Int target, Int present) {
    builder.loop(builder.i32(0), builder.i32(type.getRows() / rowsOfCopy), 1, [&](Int copy) {
      Int first = copy * rowsOfCopy;
      Int wanted = (top + first >= 0) & (end - top > first);
      copyVector(builder, tensor, source + pitch * copy.widen(), target + first * kPanelBytes,
                 wanted.select(present, 0));
    });
  }

  /// Turns a subscript of the box into one of the tensor, and notes where the axis ends.
  void locate(unsigned axis) {
    DenseI64ArrayAttr strided = fetch.getStridedAttr();
    bool isStrided = strided && strided[0] == axis;
    Int subscript = builder(subscripts[axis]);
    Int extent = builder(tensor.getShape()[axis]);
    if (isStrided)
      extent = (extent - strided[2]).ceilDiv(strided[1]);
    if (axis == rowAxis) {
      end = fetch.getEnd() ? extent.min(fetch.getEnd()) : extent;
      rowStep = isStrided ? strided[1] : 1;
    } else {
      if (!findInSlice<alg::LoadOp>(subscripts[axis]).empty())
        subscript = subscript.clampTo(extent);
      inside = inside & (subscript >= 0) & (subscript < extent);
    }
    subscripts[axis] = isStrided ? subscript * strided[1] + strided[2] : subscript;
  }

  /// The first row may lie before the tensor's start, and later ones inside it.
  Int addressOf(int64_t width) {
    SmallVector<Value> inFirstRow = subscripts;
    inFirstRow[rowAxis] = builder.i32(0);
    Value rows = arith::ExtSIOp::create(builder, builder.getI64Type(), subscripts[rowAxis]);
    return VectorAccess(builder, tensor, width).addressOf(inFirstRow) +
           builder(rows) * thread::StrideOp::create(builder, tensor, rowAxis).getResult();
  }

  Builder &builder;
  tile::FetchOp fetch;
  alg::TensorOp tensor;
  tile::OperandType type;
  unsigned rowAxis;
  int64_t rowsOfCopy;
  /// This thread's first row in the box, and its piece of each row.
  Int row;
  Int piece;
  SmallVector<Value> subscripts;
  /// That row's subscript, and the first that is not read.
  Int top;
  Int end;
  /// Whether the box lies in the tensor along its thin axes.
  Int inside;
  int64_t rowStep = 1;
};

} // namespace

void copyBox(Builder &builder, tile::FetchOp fetch, Int buffer, Int thread, int64_t threads) {
  BoxCopy(builder, fetch, thread, threads).build(buffer);
}

} // namespace octile::lowering
