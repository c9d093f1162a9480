#include "lowering/dialects/tile/Tile.h"

#include "lowering/target/Gpu.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using octile::alg::parseTypeUnlessF32;
using octile::alg::printTypeUnlessF32;

#include "lowering/dialects/tile/TileDialect.cpp.inc"
#include "lowering/dialects/tile/TileEnums.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "lowering/dialects/tile/TileTypes.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "lowering/dialects/tile/TileAttrs.cpp.inc"
#define GET_OP_CLASSES
#include "lowering/dialects/tile/TileOps.cpp.inc"

namespace octile::tile {

void TileDialect::initialize() {
  addTypes<OperandType, ScalesType, FragmentType, PendingType, StagingType, TableType>();
  addAttributes<DigitAttr, LayoutAttr>();
  addOperations<
#define GET_OP_LIST
#include "lowering/dialects/tile/TileOps.cpp.inc"
      >();
}

LogicalResult OperandType::verify(function_ref<InFlightDiagnostic()> emitError, int64_t,
                                  alg::Format format, int64_t depth) {
  unsigned bits = alg::bitWidth(format);
  if (bits % 8 != 0 || depth <= 0 || depth * bits / 8 % gpu::kPanelBytes != 0)
    return emitError() << "an operand needs elements of whole bytes, and rows of whole panels";
  return success();
}

int64_t OperandType::getElementBytes() const { return alg::bitWidth(getFormat()) / 8; }

int64_t OperandType::getPanelDepth() const { return gpu::kPanelBytes / getElementBytes(); }

int64_t OperandType::getOffset(int64_t element) const {
  return element / getPanelDepth() * getRows() * gpu::kPanelBytes +
         element % getPanelDepth() * getElementBytes();
}

int64_t sharedBytes(Type buffer) {
  if (auto operand = dyn_cast<OperandType>(buffer))
    return operand.getRows() * operand.getRowBytes();
  return cast<ScalesType>(buffer).getEntries() * 4;
}

int64_t depositWords(TypeRange fragments) {
  int64_t rows = cast<FragmentType>(fragments.front()).getRows();
  int64_t words = rows / gpu::kWarpRows * gpu::kLanes;
  for (Type fragment : fragments)
    words += rows * cast<FragmentType>(fragment).getColumns();
  return words;
}

scf::ForOp findKLoop(Operation *root) {
  scf::ForOp loop;
  root->walk([&](Operation *op) {
    if (!loop && (isTransfer(op) || isa<MmaOp, IssueOp>(op)))
      loop = op->getParentOfType<scf::ForOp>();
  });
  return loop;
}

LogicalResult ScalesType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<int64_t> shape, ArrayRef<int64_t> grains) {
  if (shape.size() != 3 || grains.size() != 3 || shape[0] * grains[0] != gpu::kStep)
    return emitError() << "scales need three axes, of which the first covers one step";
  return success();
}

LogicalResult ForEachOp::verify() {
  size_t rank = getSteps().size();
  if (rank < 2 || getLower().size() != rank || getBody()->getNumArguments() != rank)
    return emitOpError("needs bounds, a step and an argument for each of at least two axes");
  return success();
}

LogicalResult GroupTableOp::verify() {
  if (getBody()->getNumArguments() != 1 || !isa<CountOp>(getBody()->getTerminator()))
    return emitOpError("needs a body that takes a group and counts its tiles");
  return success();
}

LogicalResult FetchOp::verify() {
  if (failed(alg::verifyStrided(*this, getTensor().getType(), getStridedAttr())))
    return failure();
  alg::TensorType tensor = getTensor().getType();
  if (getSubscripts().size() != tensor.getRank() || getBox().size() != tensor.getRank())
    return emitOpError("needs a subscript and a box extent for each axis");
  int64_t bytes = llvm::product_of(getBox()) * alg::bitWidth(tensor.getFormat()) / 8;
  if (getTail() ? bytes >= sharedBytes(getType()) : bytes != sharedBytes(getType()))
    return emitOpError() << "copies " << bytes << " bytes into a buffer of "
                         << sharedBytes(getType());
  return success();
}

unsigned FetchOp::getRowAxis() {
  unsigned axis = 0;
  while (axis == alg::declarationOf(getTensor()).getMajor() || getBox()[axis] == 1)
    ++axis;
  return axis;
}

static Value yieldedBy(Block *body) {
  auto yield = dyn_cast<YieldOp>(body->getTerminator());
  return yield ? yield.getValue() : Value();
}

Value GatherOp::getCondition() {
  auto select = getValue().getDefiningOp<arith::SelectOp>();
  return select && matchPattern(select.getFalseValue(), m_PosZeroFloat()) ? select.getCondition()
                                                                          : Value();
}

alg::LoadOp GatherOp::getSource() {
  Value value =
      getCondition() ? getValue().getDefiningOp<arith::SelectOp>().getTrueValue() : getValue();
  auto load = value.getDefiningOp<alg::LoadOp>();
  if (!load || load->getBlock() != getBody() || alg::declarationOf(load.getTensor()).getByValue())
    return {};
  auto operand = dyn_cast<OperandType>(getType());
  alg::Format format = operand ? operand.getFormat() : alg::Format::F32;
  return load.getTensor().getType().getFormat() == format ? load : nullptr;
}

LogicalResult GatherOp::verify() {
  size_t rank = getScalesType() ? 3 : 2;
  if (getOrigin().size() != rank || getBody()->getNumArguments() != rank || !yieldedBy(getBody()))
    return emitOpError() << "needs " << rank << " coordinates, and a body that yields an entry";
  if (getAsync() && !getSource())
    return emitOpError("can be async only if its body copies elements of the buffer's format");
  if (!getAsync() && !getScalesType())
    return emitOpError("must be async for an operand");
  return success();
}

LogicalResult WriteOp::verify() {
  if (!getParentOp().fillsBuffers())
    return emitOpError("must be in a map whose inputs are boxes");
  return success();
}

static LogicalResult verifyFits(Operation *op, int64_t rows, int64_t columns, OperandType lhs,
                                OperandType rhs) {
  if (rows > lhs.getRows() || columns > rhs.getRows())
    return op->emitOpError("reaches past the end of an operand");
  if (!alg::canMultiply(lhs.getFormat(), rhs.getFormat()) || lhs.getDepth() != rhs.getDepth())
    return op->emitOpError("needs operands of one depth, both FP8 or of one 16-bit format");
  return success();
}

LogicalResult MmaOp::verify() {
  if (getFine().size() != getScales().size())
    return emitOpError("needs one entry of `fine` for each scale");
  return verifyFits(*this, getOffset()[0] + getType().getRows(),
                    getOffset()[1] + getType().getColumns(), getLhs().getType(),
                    getRhs().getType());
}

LogicalResult IssueOp::verify() {
  auto depth = static_cast<int64_t>(getDepth());
  OperandType lhs = getLhs().getType();
  int64_t unit = gpu::kMmaBytes / lhs.getElementBytes();
  if (depth == 0 || depth % unit != 0 || getOffset()[0] + depth > lhs.getDepth())
    return emitOpError() << "needs a depth that is a multiple of " << unit << ", inside the step";
  if (!getResult().hasOneUse())
    return emitOpError("must be waited for exactly once");
  return verifyFits(*this, getOffset()[1] + getType().getRows(),
                    getOffset()[2] + getType().getColumns(), getLhs().getType(),
                    getRhs().getType());
}

LogicalResult WaitOp::verify() {
  // ptxas serialises a kernel that has a product in flight across a loop's back edge.
  auto issue = getPending().getDefiningOp<IssueOp>();
  if (!issue || issue->getBlock() != (*this)->getBlock())
    return emitOpError("must be in the block that issued its product");
  return success();
}

LogicalResult SliceOp::verify() {
  FragmentType source = getSource().getType();
  auto first = static_cast<int64_t>(getFirst());
  if (first % gpu::kMmaColumnStep != 0 || getType().getRows() != source.getRows() ||
      first + getType().getColumns() > source.getColumns())
    return emitOpError("must take all the rows, and columns of its source from a multiple of 8");
  return success();
}

static LogicalResult verifySums(Operation *op, ValueRange parts, ValueRange sums) {
  if (parts.empty() || !llvm::equal(parts.getTypes(), sums.getTypes()))
    return op->emitOpError("needs one sum for each part, of the same type");
  return success();
}

LogicalResult CombineOp::verify() { return verifySums(*this, getParts(), getSums()); }

static LogicalResult verifySlots(Operation *op, ValueRange parts, alg::TensorType workspace) {
  if (parts.empty() || workspace.getFormat() != alg::Format::F32 || workspace.getRank() != 2)
    return op->emitOpError("needs a fragment, and a matrix of f32 with a row for each slot");
  return success();
}

LogicalResult DepositOp::verify() {
  return verifySlots(*this, getParts(), getWorkspace().getType());
}

LogicalResult CollectOp::verify() {
  if (failed(verifySums(*this, getParts(), getSums())))
    return failure();
  return verifySlots(*this, getParts(), getWorkspace().getType());
}

LogicalResult MapOp::verify() {
  if (getBody()->getNumArguments() != 2 + getInputs().size())
    return emitOpError("needs two coordinates and an argument for each input");
  LayoutAttr layout = getLayoutAttr();
  if (layout && (layout.getExtent(kRows) != getShape()[kRows] ||
                 layout.getExtent(kColumns) != getShape()[kColumns]))
    return emitOpError("has a layout of another shape");
  auto input = FragmentType::get(getContext(), getShape()[kRows], getShape()[kColumns]);
  auto fits = [&](Type type) {
    auto box = dyn_cast<OperandType>(type);
    return fillsBuffers() ? box && box.getDepth() == getShape()[kColumns] &&
                                box.getRows() % getShape()[kRows] == 0
                          : type == input;
  };
  if (!llvm::all_of(getInputs().getTypes(), fits))
    return emitOpError("has an input of another shape");
  return success();
}

Value SweepOp::getCoordinate() {
  std::optional<uint64_t> axis = getAxis();
  return axis ? (*this)->getParentOfType<MapOp>().getCoordinate(*axis) : Value();
}

LogicalResult SweepOp::verify() {
  if (getAxis().value_or(kRows) > kColumns || getBody()->getNumArguments() != 1)
    return emitOpError("needs an axis of the tile, and its coordinate as the one argument");
  bool combines = getCombiner().has_value();
  if (combines != static_cast<bool>(getResult()) ||
      combines != static_cast<bool>(yieldedBy(getBody())))
    return emitOpError("must have a combiner, a result and a yielded value, or none of them");
  return success();
}

LogicalResult StoreOp::verify() {
  alg::TensorType tensor = getTensor().getType();
  if (getSubscripts().size() != tensor.getRank())
    return emitOpError("needs a subscript for each axis");
  if (getAdd() && tensor.getFormat() != alg::Format::F32 &&
      (!alg::isInteger(tensor.getFormat()) || getStaging()))
    return emitOpError("can add only into f32, or into i32 without staging");
  return success();
}

} // namespace octile::tile
