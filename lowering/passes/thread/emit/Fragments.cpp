#include "lowering/passes/thread/emit/Fragments.h"

#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {

using gpu::kPanelBytes;
using gpu::kStep;
using gpu::kVectorBytes;
using tile::kColumns;
using tile::kRows;

/// The high word of a matrix descriptor: a 128-byte swizzle, and 1024 bytes from one group of eight
/// rows to the next.
static constexpr int64_t kDescriptorLayout = 1 << 30 | gpu::kSwizzleAlignment / kVectorBytes;

/// Where a register lies from the thread's first.
static Point pointOf(int64_t number) {
  return {number / 2 % 2 * (gpu::kWarpRows / 2), number / 4 * gpu::kMmaColumnStep + number % 2};
}

Registers inRows(const Registers &registers) {
  Registers ordered;
  for (bool upper : {true, false})
    for (auto [number, value] : llvm::enumerate(registers))
      if ((pointOf(static_cast<int64_t>(number))[kRows] == 0) == upper)
        ordered.push_back(value);
  return ordered;
}

Value Fragments::descriptor(Value operand, Int row, int64_t element) {
  Int start = builder(pipe::AddressOp::create(builder, operand, /*descriptor=*/true));
  return start + row * (kPanelBytes / kVectorBytes) +
         cast<tile::OperandType>(operand.getType()).getOffset(element) / kVectorBytes;
}

Value Fragments::issue(tile::IssueOp op, const Registers &accumulator) {
  auto type = builder.getType<sm90::PendingType>(op.getType().getColumns());
  ArrayRef<int64_t> offset = op.getOffset();
  Int row = builder.i32(offset[1]);
  if (op.getType().getRows() > gpu::kMmaRows)
    row = row + thread.warp / gpu::kGroupWarps * gpu::kMmaRows;
  Int lhs = builder(descriptor(op.getLhs(), row, offset[0]));
  Int rhs = builder(descriptor(op.getRhs(), builder.i32(offset[2]), offset[0]));

  Value pending;
  if (!accumulator.empty())
    pending = sm90::WgmmaSeedOp::create(builder, type, accumulator);
  sm90::WgmmaFenceOp::create(builder);
  int64_t unit = gpu::kMmaBytes / op.getLhs().getType().getElementBytes();
  for (int64_t depth = 0; std::cmp_less(depth, op.getDepth()); depth += unit) {
    auto advance = [&](Int first, tile::OperandType operand) {
      return first +
             (operand.getOffset(offset[0] + depth) - operand.getOffset(offset[0])) / kVectorBytes;
    };
    IntegerAttr slot =
        pending ? nullptr : builder.getI64IntegerAttr(static_cast<int64_t>(op.getSlot()));
    pending = sm90::WgmmaOp::create(
        builder, type, op.getLhs().getType().getFormat(), advance(lhs, op.getLhs().getType()),
        op.getRhs().getType().getFormat(), advance(rhs, op.getRhs().getType()), kDescriptorLayout,
        slot, pending);
  }
  sm90::WgmmaCommitOp::create(builder);
  return pending;
}

Registers Fragments::wait(tile::WaitOp op, Value pending) {
  // Products finish in order, so those that were issued after this one may still run.
  auto between = llvm::make_range(std::next(op.getPending().getDefiningOp()->getIterator()),
                                  op->getIterator());
  sm90::WgmmaWaitOp::create(builder, llvm::count_if(between, llvm::IsaPred<tile::IssueOp>));
  SmallVector<Type> types(countRegisters(op.getType()), builder.getF32Type());
  return sm90::WgmmaReadOp::create(builder, types, pending).getValues();
}

/// The scale at `place`, which counts from this thread's first point.
Value Fragments::readEntry(Value scales, std::array<int64_t, 3> place) {
  auto type = cast<tile::ScalesType>(scales.getType());
  ArrayRef<int64_t> shape = type.getShape();
  ArrayRef<int64_t> grains = type.getGrains();
  // A grain is a power of two or the whole tile, so the entry can be found from the thread's offset
  // and the register's offset separately. A fragment may start inside an entry, and `skew` says how
  // far.
  int64_t fragmentRows = static_cast<int64_t>(thread.role.getWarps()) * gpu::kWarpRows;
  int64_t skew = grains[1] > gpu::kWarpRows && shape[1] > 1
                     ? place[1] / fragmentRows * fragmentRows % grains[1]
                     : 0;
  int64_t entry =
      (place[0] / grains[0] * shape[1] + place[1] / grains[1]) * shape[2] + place[2] / grains[2];
  Block *block = builder.getInsertionBlock();
  auto keyOf = [&](int64_t number) {
    return std::tuple(block, scales, number + skew * type.getEntries());
  };
  if (Value known = entries.lookup(keyOf(entry)))
    return known;

  Int own = builder.i32(0);
  if (shape[1] > 1)
    own = (thread.warp * gpu::kWarpRows + thread.lane / 4 + skew) / grains[1] * shape[2];
  if (grains[2] < gpu::kMmaColumnStep)
    own = own + thread.lane % 4 * 2 / grains[2];
  // One load brings a thread's two neighbouring columns, or several entries that all threads share.
  int64_t run = grains[2] == 1 ? 2 : 1;
  if (grains[2] >= gpu::kMmaColumnStep)
    run = shape[1] == 1 ? kVectorBytes / 4 : std::gcd(shape[2], kVectorBytes / 4);
  int64_t first = entry / run * run;
  while (first + run > type.getEntries()) {
    run /= 2;
    first = entry / run * run;
  }

  Int address = builder(pipe::AddressOp::create(builder, scales)) + own * 4 + first * 4;
  SmallVector<Type> words(run, builder.getF32Type());
  for (Value word : thread::LoadSharedOp::create(builder, words, address, run * 4).getWords())
    entries[keyOf(first++)] = word;
  return entries.lookup(keyOf(entry));
}

Registers Fragments::read(tile::ReadOp op) {
  ArrayRef<int64_t> offset = op.getOffset();
  Registers registers;
  for (int64_t number = 0; number < countRegisters(op.getType()); ++number) {
    auto [row, column] = pointOf(number);
    registers.push_back(
        readEntry(op.getScales(), {offset[0], offset[1] + row, offset[2] + column}));
  }
  return registers;
}

Registers Fragments::multiply(const Registers &lhs, const Registers &rhs) {
  DenseMap<std::pair<Value, Value>, Value> products;
  Registers registers;
  for (auto [first, second] : llvm::zip_equal(lhs, rhs)) {
    Value &product = products[{first, second}];
    if (!product)
      product = arith::MulFOp::create(builder, first, second);
    registers.push_back(product);
  }
  return registers;
}

Registers Fragments::promote(const Registers &accumulator, const Registers &partial,
                             ArrayRef<Registers> factors) {
  Registers sums;
  for (auto [number, sum, product] : llvm::enumerate(accumulator, partial)) {
    Value term = product;
    if (factors.empty()) {
      sums.push_back(arith::AddFOp::create(builder, sum, term));
      continue;
    }
    for (const Registers &factor : factors.drop_back())
      term = arith::MulFOp::create(builder, term, factor[number]);
    sums.push_back(math::FmaOp::create(builder, term, factors.back()[number], sum));
  }
  return thread::PinOp::create(builder, ValueRange(sums).getTypes(), sums).getPinned();
}

void Fragments::mask(tile::MaskOp op) {
  Int begin = builder(op.getBegin());
  Int end = builder(op.getEnd());
  builder.when((begin > 0) | (end < kStep), [&] {
    // Each lane has one word of a panel's row, and the warps take the rows in turn.
    DenseMap<std::pair<int64_t, int64_t>, Value> masks;
    auto keptBits = [&](int64_t first, int64_t bytes) {
      Value &kept = masks[{first, bytes}];
      if (kept)
        return builder(kept);
      kept = builder.i32(0);
      for (int64_t part = 0; part < 4 / bytes; ++part) {
        Int element = thread.lane * (4 / bytes) + (first + part);
        Int ones = ((element >= begin) & (element < end)).select((1 << bytes * 8) - 1, 0);
        kept = builder(kept) | (ones << (part * bytes * 8));
      }
      return builder(kept);
    };
    for (Value operand : op.getBuffers()) {
      auto type = cast<tile::OperandType>(operand.getType());
      for (int64_t first = 0; first < type.getDepth(); first += type.getPanelDepth()) {
        Int kept = keptBits(first, type.getElementBytes());
        Int start = builder(pipe::AddressOp::create(builder, operand)) + type.getOffset(first);
        builder.loop(thread.warp, builder.i32(type.getRows()),
                     static_cast<int64_t>(thread.role.getWarps()), [&](Int row) {
                       Int address = start + row * kPanelBytes +
                                     ((thread.lane * 4) ^ (row % gpu::kSwizzleRows * kVectorBytes));
                       Value word =
                           thread::LoadSharedOp::create(builder, builder.getI32Type(), address, 4)
                               .getResult(0);
                       thread::StoreSharedOp::create(builder, address, 4, Value(kept & word));
                     });
      }
    }
    sm90::FenceOp::create(builder, sm90::FenceKind::AsyncProxy);
    thread.synchronize();
  });
}

} // namespace octile::lowering
