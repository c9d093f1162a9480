// The passes that lower to the tile dialect and refine it.

include "lowering/passes/KernelPass.td"

def TileKernel : KernelPass<"tile-kernel", "Turn each launch into loops over tiles"> {
  let description = [{
    Conditions that bound an index become loop bounds, those that hold for a whole tile skip it,
    and the rest stay with the points. Afterwards no `alg.index` is left.
  }];
}

def PlaceScales : KernelPass<"place-scales",
    "Let TMA copy the scales that lie in memory as a step needs them"> {
  let description = [{
    A `tile.gather` becomes a `tile.fetch` if it only loads f32 that is contiguous along the rows or
    the columns, has an entry for each, and starts on 16 bytes. Any other gather stays.
  }];
}

def SplitReduction : KernelPass<"split-reduction",
    "Share the steps of a tile's sum among the CTAs of a cluster"> {
  let description = [{
    With `split`, each CTA sums a run of steps, and the runs differ in length by one at most. A
    `tile.combine` adds them in a fixed order, and the maps run only in the warps that own the sums.
  }];
}

def InsertPromotion : KernelPass<"insert-promotion",
    "Split each scaled product into a partial on the tensor cores and its promotion"> {
  let description = [{
    The tensor cores keep about 14 bits, so partial sums move into FP32 registers at the
    schedule's interval, and the scales are applied on the way. No `tile.mma` is left.
  }];
}

def SpreadRemainder : KernelPass<"spread-remainder",
    "Share the columns that are left over at the end among all the tiles"> {
  let description = [{
    With `spread`, the tiles end at the last whole one. Each takes some of the remaining columns as
    a tail to its operand and its products, with sums and maps of their own.
  }];
}

def PreloadInputs : KernelPass<"preload-inputs",
    "Bring what an epilogue reads into the L2 cache while its sum is computed"> {
  let description = [{
    With `preload`, a tile's first steps ask for the boxes that its maps will load, a few rows in
    each. No value changes.
  }];
}

def AssignLayouts : KernelPass<"assign-layouts",
    "Decide which thread holds each point of each map"> {
  let description = [{
    A map with inputs takes the accumulator's layout. Any other gets one that gives each thread
    whole vectors, and ends a digit where its blocks end. Afterwards every map has a layout.
  }];
}

def StageOutputs : KernelPass<"stage-outputs",
    "Send a matmul's outputs through shared memory and TMA where they allow it"> {
  let description = [{
    A tensor whose stores all form boxes that start on 16 bytes gets a `tile.staging`, within the
    shared memory that the ring leaves. A staged `+=` into f32 no longer loads the old value.
  }];
}

def FormClusters : KernelPass<"form-clusters",
    "Give neighbouring tiles to one cluster, and multicast the operand they share"> {
  let description = [{
    With `cluster`, a step of the `tile.for_each` covers the tiles of a whole cluster, and each CTA
    picks its own by rank. A CTA whose tile lies past the edge still loads its share.
  }];
}

def LowerTileOrder : KernelPass<"lower-tile-order",
    "Deal the tiles out to persistent workers, in an order that suits the L2 cache"> {
  let description = [{
    Each `tile.for_each` becomes a loop from a `tile.worker`'s number in steps of their count, which
    goes on from one ragged group into the next. The worker's `work` depends on sizes alone.
  }];
}

def ShareLastWave : KernelPass<"share-last-wave",
    "Share the steps of the last wave's tiles among all workers, which is stream-K"> {
  let description = [{
    With `stream`, a turn of the loop over tiles may cover only a segment of a sum. The worker that
    ends the sum collects the others' deposits, in the order of their numbers, and alone runs the
    maps. The launch gets a workspace with a slot for each CTA, and no more work than it has slots.
  }];
}
