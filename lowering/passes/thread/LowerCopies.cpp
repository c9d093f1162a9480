// Turns async gathers into cp.async copies, for which no thread waits. So it does with the fetches
// of a target that has no TMA.
//
// Eight neighbouring lanes copy one row of an operand, so each instruction reads whole cache lines.
// A thread thus has a piece of many rows, and a producer has too few registers for their addresses.
// So each of the eight lanes finds where one row in eight lies, and passes that to the others by a
// shuffle.

#include "lowering/analysis/Variation.h"
#include "lowering/passes/thread/Passes.h"
#include "lowering/passes/thread/emit/BoxCopies.h"
#include "lowering/passes/thread/emit/Memory.h"
#include "lowering/passes/thread/emit/Thread.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_LOWERCOPIES
#include "lowering/passes/thread/Passes.h.inc"

using gpu::kLanes;
using gpu::kPanelBytes;
using gpu::kSwizzleRows;
using gpu::kVectorBytes;

namespace {

constexpr int64_t kScaleBytes = 4;
/// The lanes that copy one row of an operand's panel.
constexpr int64_t kRowLanes = kPanelBytes / kVectorBytes;
/// Stands in for a subscript of a row that is all zeros, so that one shuffle tells both.
constexpr int64_t kAbsent = INT32_MIN;

/// Where an entry comes from, and whether it does or is zero.
struct Source {
  SmallVector<Value> subscripts;
  Int wanted;
};

int64_t firstThreadOf(pipe::RoleOp role) {
  int64_t warps = 0;
  for (pipe::RoleOp other : role->getBlock()->getOps<pipe::RoleOp>())
    warps += other->isBeforeInBlock(role) ? static_cast<int64_t>(other.getWarps()) : 0;
  return warps * kLanes;
}

/// The copies of one role.
class Copying {
public:
  explicit Copying(pipe::ProduceOp produce)
      : loop(cast<scf::ForOp>(produce->getParentOp())), role(loop->getParentOfType<pipe::RoleOp>()),
        ahead(loop), builder(produce), threads(static_cast<int64_t>(role.getWarps()) * kLanes),
        thread(ahead(thread::SpecialOp::create(ahead, thread::Special::Thread)) -
               firstThreadOf(role)) {}

  void lower(pipe::PutOp put) {
    Operation *transfer = put.getTransfer().getDefiningOp();
    auto gather = dyn_cast<tile::GatherOp>(transfer);
    builder.moveTo(transfer);
    Int buffer = builder(pipe::AddressOp::create(builder, put.getBuffer()));
    if (!gather)
      copyBox(builder, cast<tile::FetchOp>(transfer), buffer, thread, threads);
    else if (gather.getScalesType())
      copyScales(gather, buffer);
    else
      copyRows(gather, buffer);
    put.erase();
    transfer->erase();
  }

private:
  /// The source of the entry that lies `offsets` from the gather's origin. What does not change
  /// along the sum is built ahead of the K loop, and `hoisted` keeps it for the next such entry.
  Source evaluate(tile::GatherOp gather, ArrayRef<Int> offsets, IRMapping &hoisted) {
    Value element = gather.getBody()->getArgument(0);
    IRMapping varying;
    varying.map(loop.getInductionVar(), loop.getInductionVar());
    varying.map(element, Value(builder(gather.getOrigin()[0]) + offsets[0]));
    for (size_t axis = 1; axis < offsets.size(); ++axis)
      hoisted.map(gather.getBody()->getArgument(axis),
                  Value(ahead(gather.getOrigin()[axis]) + offsets[axis]));
    auto get = [&](Value value) { return varying.lookupOrDefault(hoisted.lookupOrDefault(value)); };

    SmallVector<Value> roots = gather.getSource().getSubscripts();
    Value condition = gather.getCondition();
    if (condition)
      roots.push_back(condition);
    for (Operation *op : sliceOf(roots, [&](Operation *it) { return !loop->isAncestor(it); })) {
      if (!loop->isAncestor(op) || hoisted.contains(op))
        continue;
      if (llvm::none_of(op->getOperands(), [&](Value use) { return varying.contains(use); })) {
        ahead.clone(*op, hoisted);
        continue;
      }
      Operation *copy = builder.clone(*op, varying);
      copy->setOperands(llvm::map_to_vector(op->getOperands(), get));
    }
    return {llvm::map_to_vector(gather.getSource().getSubscripts(), get),
            condition ? builder(get(condition)) : builder.i1(true)};
  }

  /// Each thread takes the same rows and columns in all the blocks along the sum.
  void copyScales(tile::GatherOp gather, Int buffer) {
    ArrayRef<int64_t> shape = gather.getScalesType().getShape();
    ArrayRef<int64_t> grains = gather.getScalesType().getGrains();
    int64_t plane = shape[1] * shape[2];
    VectorAccess access(builder, gather.getSource().getTensor(), 1);
    for (int64_t first = 0; first < plane; first += threads) {
      Int entry = thread + first;
      // A thread without an entry repeats the last one's loads, and copies nothing.
      Int own = entry.min(plane - 1);
      IRMapping hoisted;
      for (int64_t block = 0; block < shape[0]; ++block) {
        Source source = evaluate(
            gather,
            {ahead.i32(block * grains[0]), own / shape[2] * grains[1], own % shape[2] * grains[2]},
            hoisted);
        Int address = access.addressOf(access.clamp(source.subscripts));
        builder.when(first + threads > plane ? entry < plane : builder.i1(true), [&] {
          thread::CopyOp::create(builder, address, buffer + (entry + block * plane) * kScaleBytes,
                                 kScaleBytes, source.wanted.select(kScaleBytes, 0));
        });
      }
    }
  }

  /// The axes whose subscripts change from row to row.
  static SmallVector<unsigned> findRowAxes(tile::GatherOp gather) {
    Variation variation;
    SmallVector<unsigned> axes;
    for (auto [axis, subscript] : llvm::enumerate(gather.getSource().getSubscripts()))
      if (variation.grain(subscript, gather.getBody()->getArgument(1)) != 0)
        axes.push_back(axis);
    return axes;
  }

  /// The subscripts of this lane's row among those from `first` on, ready to be passed round.
  SmallVector<Value> locateRow(tile::GatherOp gather, int64_t first, unsigned marked) {
    alg::TensorOp tensor = alg::declarationOf(gather.getSource().getTensor());
    IRMapping hoisted;
    Int row = thread / kRowLanes + thread % kRowLanes * (threads / kRowLanes) + first;
    auto [subscripts, wanted] = evaluate(gather, {ahead.i32(0), row}, hoisted);
    for (auto [axis, subscript, extent] : llvm::enumerate(subscripts, tensor.getShape()))
      if (axis != tensor.getMajor())
        subscript = builder(subscript).clampTo(extent);
    subscripts[marked] = wanted.select(subscripts[marked], kAbsent);
    return subscripts;
  }

  /// Copies this thread's piece of a row, in the panel that starts at `element`. The subscripts
  /// along `rowAxes` are added to the address last, so that the back end computes the rest of it
  /// once for all the rows.
  void copyPiece(alg::TensorOp tensor, SmallVector<Value> subscripts, ArrayRef<unsigned> rowAxes,
                 int64_t element, Int target) {
    Int wanted = builder(subscripts[rowAxes.front()]) > kAbsent;
    uint64_t major = tensor.getMajor();
    int64_t bytes = alg::bitWidth(tensor.getFormat()) / 8;
    Int place = builder(subscripts[major]) + thread % kRowLanes * (kVectorBytes / bytes) + element;
    SmallVector<Value> common = subscripts;
    for (unsigned axis : rowAxes)
      common[axis] = builder.i32(0);
    common[major] = place;
    Int address = VectorAccess(builder, tensor, kVectorBytes / bytes).addressOf(common);
    for (unsigned axis : rowAxes)
      if (axis != major)
        address = address + builder(subscripts[axis]).widen() *
                                thread::StrideOp::create(builder, tensor, axis).getResult();
    copyVector(builder, tensor, address, target,
               bytesPresent(wanted, place, builder(tensor.getShape()[major]), bytes));
  }

  /// Where this thread's piece lies in a swizzled buffer, in the copy that starts at row `first`.
  Int offsetOfPiece(int64_t first) {
    Int row = thread / kRowLanes + first % kSwizzleRows;
    return row * kPanelBytes + ((thread % kRowLanes) ^ (row % kSwizzleRows)) * kVectorBytes;
  }

  void copyRows(tile::GatherOp gather, Int buffer) {
    alg::TensorOp tensor = alg::declarationOf(gather.getSource().getTensor());
    SmallVector<unsigned> rowAxes = findRowAxes(gather);
    auto type = cast<tile::OperandType>(gather.getType());
    int64_t rowsOfCopy = threads / kRowLanes;
    SmallVector<Value> held;
    for (int64_t first = 0; first < type.getRows(); first += rowsOfCopy) {
      int64_t holder = first / rowsOfCopy % kRowLanes;
      if (holder == 0)
        held = locateRow(gather, first, rowAxes.front());
      SmallVector<Value> subscripts = held;
      for (unsigned axis : rowAxes)
        subscripts[axis] = thread::ShuffleOp::create(builder, thread::ShuffleKind::Index,
                                                     held[axis], builder.i32(holder), kRowLanes);
      for (int64_t element = 0; element < type.getDepth(); element += type.getPanelDepth())
        copyPiece(tensor, subscripts, rowAxes, element,
                  buffer + offsetOfPiece(first) +
                      (first / kSwizzleRows * gpu::kSwizzleAlignment + type.getOffset(element)));
    }
  }

  scf::ForOp loop;
  pipe::RoleOp role;
  /// Builds ahead of the K loop.
  Builder ahead;
  Builder builder;
  int64_t threads;
  /// This thread's number in the role. Arithmetic on it is built ahead of the K loop.
  Int thread;
};

struct LowerCopies : impl::LowerCopiesBase<LowerCopies> {
  void runOnOperation() override {
    for (pipe::ProduceOp produce : collect<pipe::ProduceOp>(getOperation())) {
      if (!produce.getAsync())
        continue;
      Copying copying(produce);
      for (pipe::PutOp put : collect<pipe::PutOp>(produce))
        copying.lower(put);
    }
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
