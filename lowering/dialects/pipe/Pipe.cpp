#include "lowering/dialects/pipe/Pipe.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "lowering/dialects/pipe/PipeDialect.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "lowering/dialects/pipe/PipeTypes.cpp.inc"
#define GET_OP_CLASSES
#include "lowering/dialects/pipe/PipeOps.cpp.inc"

namespace octile::pipe {

void PipeDialect::initialize() {
  addTypes<RingType, StageType>();
  addOperations<
#define GET_OP_LIST
#include "lowering/dialects/pipe/PipeOps.cpp.inc"
      >();
}

int64_t copiesOf(Type buffer) { return isa<tile::ScalesType>(buffer) ? kScaleCopies : 1; }

LogicalResult RingOp::verify() {
  if (getStages() == 0 || getNames().size() != getBuffers().size())
    return emitOpError("needs at least one stage, and a name for each buffer");
  return success();
}

static LogicalResult verifyBuffers(Operation *op, Value ring, ValueRange buffers) {
  auto declaration = ring.getDefiningOp<RingOp>();
  if (!declaration || !llvm::equal(declaration.getBufferTypes(), buffers.getTypes()))
    return op->emitOpError("must have the buffers that its ring declares");
  if (!op->getParentOfType<RoleOp>())
    return op->emitOpError("must be inside a role");
  return success();
}

LogicalResult ProduceOp::verify() {
  if (getBody()->getNumArguments() == 0)
    return emitOpError("must take the stage's barrier");
  return verifyBuffers(*this, getRing(), getBuffers());
}

LogicalResult ComputeOp::verify() {
  if (getBody()->getNumArguments() == 0)
    return emitOpError("must take the warp's place in its team");
  if (failed(verifyBuffers(*this, getRing(), getBuffers())))
    return failure();
  if (getTeams() == 0 || (*this)->getParentOfType<RoleOp>().getWarps() % getTeams() != 0)
    return emitOpError("needs teams that share the role's warps evenly");
  return success();
}

LogicalResult ConsumeOp::verify() {
  Block *block = (*this)->getBlock();
  if (!getStage().hasOneUse() || getStage().user_begin()->getBlock() != block)
    return emitOpError("must be released exactly once, in the same block");
  Operation *release = *getStage().user_begin();
  Operation *next = release->getNextNode();
  while (next && !isa<ReleaseOp>(next))
    next = next->getNextNode();
  for (Value buffer : getBuffers()) {
    Operation *end = copiesOf(buffer.getType()) == 1 ? release : next;
    for (Operation *user : buffer.getUsers())
      if (end && end->isBeforeInBlock(block->findAncestorOpInBlock(*user)))
        return user->emitOpError("uses a buffer after ")
               << (end == release ? "its" : "the next") << " stage was released";
  }
  return verifyBuffers(*this, getRing(), getBuffers());
}

} // namespace octile::pipe
