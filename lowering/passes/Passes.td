// The passes from the alg dialect to the sm90 dialect, in the order in which they run.

#ifndef OCTILE_LOWERING_PASSES_TD
#define OCTILE_LOWERING_PASSES_TD

include "mlir/Pass/PassBase.td"

class KernelPass<string name, string what> : Pass<name, "::octile::alg::KernelOp"> {
  let summary = what;
  let dependentDialects = ["::octile::pipe::PipeDialect", "::octile::sm90::Sm90Dialect"];
}

//===----------------------------------------------------------------------===//
// alg
//===----------------------------------------------------------------------===//

def RebaseBlocks : KernelPass<"rebase-blocks",
    "Shift an index so that its blocks start on multiples of their size"> {
  let description = [{
    A reduction within `(t + offset) / 128` becomes one within `u / 128`, for a shifted index `u`.
    Afterwards every key of a reduction is an index divided by a constant.
  }];
}

def FactorScales : KernelPass<"factor-scales", "Turn sums of products into contractions"> {
  let description = [{
    Sorts a product's factors into two FP8 operands, scales that change along the sum, and factors
    that can be applied after it. Refuses a matmul that the tensor cores cannot do.
  }];
}

def SplitLaunches : KernelPass<"split-launches",
    "Divide a kernel into launches that need no communication between CTAs"> {
  let description = [{
    A value that one CTA cannot compute where it is needed goes through a workspace tensor. A
    reduction across CTAs leaves partial results there, which a later launch combines.
  }];
}

def ResolveSchedule : KernelPass<"resolve-schedule",
    "Give each launch a complete schedule that fits the hardware"> {
  let description = "Checks the user's directives and lets the cost model choose the rest.";
  let options = [
    Option<"smCount", "sms", "int64_t", "132", "The SMs of the device">,
    Option<"bandwidth", "bandwidth", "int64_t", "3100", "Its memory's gigabytes a second">,
    Option<"batchInvariant", "batch-invariant", "bool", "false", "Never reorder a sum">,
    Option<"dependentLaunch", "dependent-launch", "bool", "true", "Overlap with the last kernel">];
}

//===----------------------------------------------------------------------===//
// tile
//===----------------------------------------------------------------------===//

def TileKernel : KernelPass<"tile-kernel", "Turn each launch into loops over tiles"> {
  let description = [{
    Conditions that bound an index become loop bounds, those that hold for a whole tile skip it,
    and the rest stay with the points. Afterwards no `alg.index` is left.
  }];
}

def PlaceScales : KernelPass<"place-scales",
    "Let TMA copy the scales that lie in memory as a step needs them">;

def SplitReduction : KernelPass<"split-reduction",
    "Share the steps of a tile's sum among the CTAs of a cluster">;

def InsertPromotion : KernelPass<"insert-promotion",
    "Split each scaled product into a partial on the tensor cores and its promotion"> {
  let description = [{
    The tensor cores keep about 14 bits, so partial sums move into FP32 registers at the
    schedule's interval, and the scales are applied on the way.
  }];
}

def SpreadRemainder : KernelPass<"spread-remainder",
    "Share the columns that are left over at the end among all the tiles">;

def PreloadInputs : KernelPass<"preload-inputs",
    "Bring what an epilogue reads into the L2 cache while its sum is computed">;

def AssignLayouts : KernelPass<"assign-layouts",
    "Decide which thread holds each point of each map">;

def StageOutputs : KernelPass<"stage-outputs",
    "Send a matmul's outputs through shared memory and TMA where they allow it">;

def FormClusters : KernelPass<"form-clusters",
    "Give neighbouring tiles to one cluster, and multicast the operand they share">;

def LowerTileOrder : KernelPass<"lower-tile-order",
    "Deal the tiles out to persistent workers, in an order that suits the L2 cache">;

def ShareLastWave : KernelPass<"share-last-wave",
    "Share the steps of the last wave's tiles among all workers, which is stream-K"> {
  let description = [{
    With `stream`, a turn of the loop over tiles may cover only a segment of a sum. The worker that
    ends the sum collects the others' deposits, in the order of their numbers, and alone runs the
    maps. The launch gets a workspace with a slot for each CTA, and no more work than it has slots.
  }];
}

//===----------------------------------------------------------------------===//
// pipe
//===----------------------------------------------------------------------===//

def SplitRoles : KernelPass<"split-roles",
    "Move the transfers into producer warps, ahead of the consumers by a ring">;

def SkipIdleRows : KernelPass<"skip-idle-rows",
    "Let a consumer whose rows are not wanted hand each stage straight back">;

def PipelineSteps : KernelPass<"pipeline-steps",
    "Unroll the consumers' loop, and put work between an issue and its wait"> {
  let description = [{
    With two partials, a product is issued before the previous one is promoted. With `overlap`, a
    finished fragment is stored while the tile's last step computes the next.
  }];
}

//===----------------------------------------------------------------------===//
// sm90
//===----------------------------------------------------------------------===//

def HoistReciprocals : KernelPass<"hoist-reciprocals",
    "Make division cheap where it runs at every point"> {
  let description = [{
    A divisor that many points share is inverted once, to 43 bits, so that a quotient is almost
    always the IEEE one. One that changes at every point gets the two-ulp division.
  }];
}

def ExpandMath : KernelPass<"expand-math",
    "Rewrite mathematical functions and roundings as ops that Hopper has">;

def LowerTransfers : KernelPass<"lower-transfers",
    "Turn fetches into TMA copies, and gathers into loads that run several steps ahead">;

def Distribute : KernelPass<"distribute",
    "Replace each fragment and map by the registers and instructions of one thread">;

def OrderLaunches : KernelPass<"order-launches",
    "Let a launch overlap the kernels before and after it in its stream">;

def LowerRings : KernelPass<"lower-rings",
    "Turn rings into shared buffers, mbarriers and each role's place in them">;

def LowerRoles : KernelPass<"lower-roles",
    "Initialise the barriers, share out the registers, and branch to each warp's role">;

def AllocateShared : KernelPass<"allocate-shared", "Give each shared buffer its offset">;

def OutlineLaunches : KernelPass<"outline-launches",
    "Make each launch a function whose parameters the host computes">;

#endif // OCTILE_LOWERING_PASSES_TD
