// Flattens a launch's structured control flow into branches on a mask of active lanes.

#include "codegen/sim/Decode.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace octile::sim {
namespace {

bool fitsRegister(Type type) {
  return type.isInteger(1) || type.isInteger(32) || type.isInteger(64) || type.isF32() ||
         isa<sm90::MapType, thread::VariableType, sm90::PendingType>(type);
}

/// The ops that are one instruction on the same operands, with no attribute.
std::optional<Opcode> opcodeOf(Operation *op) {
  return llvm::StringSwitch<std::optional<Opcode>>(op->getName().getStringRef())
      .Case(thread::VariableOp::getOperationName(), Opcode::Copy)
      .Case(thread::GetOp::getOperationName(), Opcode::Copy)
      .Case(thread::VoteAllOp::getOperationName(), Opcode::VoteAll)
      .Case(thread::SyncWarpOp::getOperationName(), Opcode::SyncWarp)
      .Case(thread::BarrierArriveOp::getOperationName(), Opcode::BarrierArrive)
      .Case(thread::BarrierWaitOp::getOperationName(), Opcode::BarrierWait)
      .Case(thread::FlagRaiseOp::getOperationName(), Opcode::FlagRaise)
      .Case(thread::FlagTakeOp::getOperationName(), Opcode::FlagTake)
      .Case(thread::CopyArriveOp::getOperationName(), Opcode::CopyArrive)
      .Case(thread::CopyWaitOp::getOperationName(), Opcode::CopyWait)
      .Case(sm90::ElectOp::getOperationName(), Opcode::Elect)
      .Case(sm90::ClusterRankOp::getOperationName(), Opcode::Rank)
      .Case(sm90::ClusterArriveOp::getOperationName(), Opcode::ClusterArrive)
      .Case(sm90::ClusterWaitOp::getOperationName(), Opcode::ClusterWait)
      .Case(sm90::ArriveRemoteOp::getOperationName(), Opcode::BarrierArriveRemote)
      .Case(sm90::GridWaitOp::getOperationName(), Opcode::GridWait)
      .Case(sm90::GridReleaseOp::getOperationName(), Opcode::GridRelease)
      .Case(sm90::TmaCommitOp::getOperationName(), Opcode::TmaCommit)
      .Case(sm90::WgmmaFenceOp::getOperationName(), Opcode::WgmmaFence)
      .Case(sm90::WgmmaCommitOp::getOperationName(), Opcode::WgmmaCommit)
      .Default(std::nullopt);
}

class Decoder {
public:
  FailureOr<LocatedProgram> decode(thread::LaunchOp launch) {
    for (BlockArgument argument : launch.getBody()->getArguments()) {
      code.define(argument);
      code.emit(launch, Opcode::Parameter, argument).index = argument.getArgNumber();
    }
    if (failed(decodeBlock(*launch.getBody(), {})))
      return failure();
    code.emit(launch, Opcode::Exit);
    return std::move(code.output);
  }

private:
  /// What the block yields goes to the registers of `results`.
  LogicalResult decodeBlock(Block &block, ValueRange results) {
    for (Operation &op : block) {
      for (Value result : op.getResults()) {
        if (!fitsRegister(result.getType()))
          return emitError(op.getLoc(), "the simulator has no register of type ")
                 << result.getType();
        code.define(result);
      }
      if (isa<scf::YieldOp>(op))
        decodeYield(&op, results);
      else if (failed(decodeOp(&op)))
        return failure();
      code.retire(&op);
    }
    return success();
  }

  LogicalResult decodeOp(Operation *op) {
    if (auto loop = dyn_cast<scf::ForOp>(op))
      return decodeFor(loop);
    if (auto branch = dyn_cast<scf::IfOp>(op))
      return decodeIf(branch);
    if (std::optional<Opcode> opcode = opcodeOf(op)) {
      code.emit(op, *opcode, op->getNumResults() ? op->getResult(0) : Value(), op->getOperands());
      return success();
    }
    if (decodeArithmetic(op, code) || decodeThread(op, code) || sm90.decode(op) ||
        decodeSm89(op, code))
      return success();
    return emitError(op->getLoc(), "the simulator has no model of '") << op->getName() << "'";
  }

  void decodeYield(Operation *yield, ValueRange results) {
    // A loop that passes one of its arguments on must read it before any is assigned.
    SmallVector<Register> sources;
    for (Value value : yield->getOperands()) {
      Register source = code[value];
      if (isa<BlockArgument>(value) && value.getParentBlock() == yield->getBlock()) {
        source = code.temporary(yield, Assembler::isWide(value));
        code.emit(yield, Opcode::Copy, Assembler::isWide(value), source, code[value]);
      }
      sources.push_back(source);
    }
    for (auto [result, source] : llvm::zip_equal(results, sources))
      code.emit(yield, Opcode::Move, Assembler::isWide(result), code[result], source);
  }

  LogicalResult decodeIf(scf::IfOp op) {
    code.emit(op, Opcode::SaveMask);
    for (Region &region : op->getRegions()) {
      if (region.empty())
        continue;
      Site branch = code.here();
      code.emit(op, region.getRegionNumber() == 0 ? Opcode::Branch : Opcode::BranchElse, Value(),
                op.getCondition());
      if (failed(decodeBlock(region.front(), op.getResults())))
        return failure();
      code.land(branch);
    }
    code.emit(op, Opcode::RestoreMask);
    return success();
  }

  LogicalResult decodeFor(scf::ForOp op) {
    for (auto [result, argument, initial] :
         llvm::zip_equal(op.getResults(), op.getRegionIterArgs(), op.getInitArgs())) {
      code.alias(argument, code[result]);
      code.emit(op, Opcode::Copy, result, initial);
    }
    Value counter = op.getInductionVar();
    bool wide = Assembler::isWide(counter);
    code.alias(counter, code.temporary(op, wide));
    code.emit(op, Opcode::Copy, counter, op.getLowerBound());
    code.emit(op, Opcode::CheckStep, Value(), op.getStep());
    code.emit(op, Opcode::SaveMask);

    Site head = code.here();
    Register inside = code.temporary(op, /*wide=*/false);
    code.emit(op, op.getUnsignedCmp() ? Opcode::CompareUnsigned : Opcode::CompareSigned, wide,
              inside, {code[counter], code[op.getUpperBound()]})
        .immediate = Less;
    Site branch = code.here();
    code.emit(op, Opcode::Branch, /*wide=*/false, 0, inside);
    if (failed(decodeBlock(*op.getBody(), op.getResults())))
      return failure();
    code.emit(op, Opcode::Add, counter, {counter, op.getStep()});
    code.emit(op, Opcode::Jump).immediate = head;
    code.land(branch);
    code.emit(op, Opcode::RestoreMask);
    return success();
  }

  Assembler code;
  Sm90Decoder sm90{code};
};

} // namespace

FailureOr<LocatedProgram> decode(thread::LaunchOp launch) { return Decoder().decode(launch); }

} // namespace octile::sim
