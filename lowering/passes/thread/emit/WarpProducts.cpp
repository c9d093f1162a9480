// Each of an ldmatrix's four matrices is one 16-byte piece of eight neighbouring rows. The swizzle
// puts those in eight different banks, so no load has a conflict.

#include "lowering/passes/thread/emit/WarpProducts.h"

#include "lowering/dialects/sm89/Sm89.h"
#include "lowering/schedule/Registers.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {

using gpu::kMmaBytes;
using gpu::kPanelBytes;
using gpu::kSwizzleRows;
using gpu::kVectorBytes;
using tile::kColumns;
using tile::kRows;

static constexpr int64_t kMatrices = 4;
/// The registers of one mma.sync's sums.
static constexpr size_t kSums = 4;
/// The registers of the sums that are under way at once.
static constexpr size_t kRun = kWarpColumns / 2;

/// Along the rows, a load takes 32 bytes of this warp's 16 rows. Along the columns, it takes 64
/// bytes of 8 columns.
ValueRange WarpProducts::load(Value operand, unsigned axis, int64_t first, int64_t byte) {
  Operation *&op = loaded[{builder.getInsertionBlock(), operand, axis, first, byte}];
  if (op)
    return op->getResults();
  int64_t rows = axis == kRows ? gpu::kWarpRows : gpu::kMmaColumnStep;
  Int row = thread.lane % rows;
  if (axis == kRows)
    row = row + thread.warp * rows;
  Int piece =
      (thread.lane / rows + byte % kPanelBytes / kVectorBytes) ^ (thread.lane % kSwizzleRows);
  auto type = cast<tile::OperandType>(operand.getType());
  // The constant comes last, so that it becomes the instruction's offset.
  Int address = builder(pipe::AddressOp::create(builder, operand)) +
                (row * kPanelBytes + piece * kVectorBytes) +
                (byte / kPanelBytes * type.getRows() + first) * kPanelBytes;
  SmallVector<Type> words(kMatrices, builder.getI32Type());
  op = sm89::LoadMatrixOp::create(builder, words, address);
  return op->getResults();
}

ValueRange WarpProducts::loadColumns(Value operand, int64_t column, int64_t byte) {
  int64_t within = byte % (kMatrices * kVectorBytes);
  return load(operand, kColumns, column, byte - within)
      .slice(within / kVectorBytes, kMmaBytes / kVectorBytes);
}

/// Adds a run of the product to `sums`, which stand for the fragment's registers from `first` on.
Registers WarpProducts::multiplySome(tile::IssueOp op, size_t first, Registers sums) {
  tile::OperandType lhs = op.getLhs().getType();
  ArrayRef<int64_t> offset = op.getOffset();
  int64_t begin = offset[0] * lhs.getElementBytes();
  int64_t end = begin + static_cast<int64_t>(op.getDepth()) * lhs.getElementBytes();
  // Only a run's first few products may start early, while the previous run is promoted. With no
  // promotion, ptxas would fill the spare registers with columns, so each load of them is fenced.
  auto isFenced = [&](int64_t byte) {
    return byte == std::min(begin + kMmaBytes, end - kMmaBytes) ||
           (op.getAccumulator() && byte % (kMatrices * kVectorBytes) == kMmaBytes);
  };
  for (int64_t byte = begin; byte < end; byte += kMmaBytes) {
    ValueRange rows = load(op.getLhs(), kRows, offset[1], byte);
    for (size_t next = 0; next < sums.size(); next += kSums) {
      int64_t column = static_cast<int64_t>((first + next) / kSums) * gpu::kMmaColumnStep;
      ValueRange columns = loadColumns(op.getRhs(), offset[2] + column, byte);
      ValueRange own = ArrayRef(sums).slice(next, kSums);
      auto mma = sm89::MmaOp::create(builder, own.getTypes(), lhs.getFormat(), rows,
                                     op.getRhs().getType().getFormat(), columns, own);
      llvm::copy(mma.getSums(), &sums[next]);
      if (next == 0 && isFenced(byte))
        sm89::KeepOrderOp::create(builder);
    }
  }
  return sums;
}

static Registers runOf(const Registers &registers, size_t first) {
  return Registers(ArrayRef(registers).drop_front(first).take_front(kRun));
}

Registers WarpProducts::multiply(tile::IssueOp op, const Registers &sums) {
  Registers results;
  for (size_t first = 0; first < sums.size(); first += kRun)
    results.append(multiplySome(op, first, runOf(sums, first)));
  return results;
}

Registers WarpProducts::promote(tile::IssueOp op, const Registers &sums,
                                ArrayRef<Registers> factors) {
  Registers results;
  for (size_t first = 0; first < sums.size(); first += kRun) {
    Registers own = runOf(sums, first);
    Registers partial = multiplySome(op, first, Registers(own.size(), builder.f32(0)));
    results.append(
        fragments.promote(own, partial, llvm::map_to_vector(factors, [&](const Registers &factor) {
                            return runOf(factor, first);
                          })));
  }
  return results;
}

} // namespace octile::lowering
