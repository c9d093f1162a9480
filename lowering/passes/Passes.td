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

def WidenScatters : KernelPass<"widen-scatters",
    "Send atomic additions into a narrow output through an FP32 workspace"> {
  let description = [{
    Afterwards every atomic store is into `f32` or `i32`.

    ```mlir
    alg.store atomic %x, %y[%position] each(%t) : f32, <bf16, 1>
    ```
    becomes
    ```mlir
    alg.store %zero, %totals[%n] : f32, <f32, 1>
    alg.store atomic %x, %totals[%position] each(%t) : f32, <f32, 1>
    %total = alg.load %totals[%n] : <f32, 1> -> f32
    alg.store %total, %y[%n] where(%not_zero) : f32, <bf16, 1>
    ```
  }];
}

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

def PadEdges : KernelPass<"pad-edges", "Give each load its meaning past the edges of its tensor"> {
  let description = [{
    Afterwards only contractions read padded loads, and TMA reads each of their operands rightly.
    An operand that must be clamped at a loaded offset comes through a workspace. Elsewhere,

    ```mlir
    %x = alg.load %a[%row, %k] padded 1 : <e4m3, 2> -> f32
    ```
    becomes
    ```mlir
    %element = alg.load %a[%row, %k] : <e4m3, 2> -> f32
    %x = arith.select %row_is_inside, %element, %zero : f32
    ```
  }];
}

def IsolateContractions : KernelPass<"isolate-contractions",
    "Give the contractions over an index a twin of it that nothing else uses"> {
  let description = [{
    Afterwards no store and no `alg.reduce` runs along the index of a K loop.

    ```mlir
    %z = alg.contract %a, %b over %k
    alg.store %y, %d[%m, %k] : f32, <f32, 2>
    ```
    becomes
    ```mlir
    %z = alg.contract %a_0, %b_0 over %k_0
    alg.store %y, %d[%m, %k] : f32, <f32, 2>
    ```
  }];
}

def InsertWorkspaces : KernelPass<"insert-workspaces",
    "Send the values that one CTA cannot compute where they are needed through workspace tensors"> {
  let description = [{
    A reduction across CTAs leaves partial results in a workspace, and another combines them.
    Afterwards the reductions behind each store can all take place in that store's tiles, and
    any other index along which it is constant on blocks counts those blocks.
  }];
}

def GroupLaunches : KernelPass<"group-launches",
    "Divide a kernel into launches that need no communication between CTAs"> {
  let description = [{
    Afterwards every store is in an `alg.launch`, behind the launches whose workspaces it reads.
    Only declarations and arithmetic on sizes stay outside.
  }];
}

def AllowInPlace : KernelPass<"allow-in-place",
    "Find the inputs whose memory each output may take over"> {
  let description = [{
    Those are the inputs of its layout whose elements are all read before they are written. The
    runtime refuses every other overlap. For `y[n] = x[n] + r[N - 1 - n]`:

    ```mlir
    %y = alg.tensor output "y" [%N] major 0 in_place ["x"] : <f32, 1>
    ```
  }];
}

def ResolveSchedule : KernelPass<"resolve-schedule",
    "Give each launch a complete schedule that fits the hardware"> {
  let description = [{
    Checks the user's directives, lets the cost model choose the rest, and erases them. Later passes
    read the launch's `schedule` attribute, and may assume that it breaks no rule.
  }];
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

//===----------------------------------------------------------------------===//
// pipe
//===----------------------------------------------------------------------===//

def SplitRoles : KernelPass<"split-roles",
    "Move the transfers into producer warps, ahead of the consumers by a ring"> {
  let description = [{
    Afterwards all of a launch's work is inside roles, of which the first computes. Every role walks
    the same loops, so all agree on the order of the stages. A stage is released after its last
    product.
  }];
}

def SkipIdleRows : KernelPass<"skip-idle-rows",
    "Let a consumer whose rows are not wanted hand each stage straight back"> {
  let description = [{
    Each `tile.wanted` becomes a branch. An idle consumer takes and releases as many stages as a
    busy one, and does nothing else.
  }];
}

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
    "Rewrite mathematical functions and roundings as ops that Hopper has"> {
  let description = [{
    Afterwards no `alg.round` is left, and of `math` only the ops that the sm90 dialect allows. Each
    expansion is free of branches, and right for NaN and infinities. A product whose only use is a
    sum is fused with it.
  }];
}

def LowerTransfers : KernelPass<"lower-transfers",
    "Turn fetches into TMA copies, and gathers into loads that run several steps ahead"> {
  let description = [{
    Afterwards no `tile.fetch` or `tile.gather` is left. A copy is cut into boxes that TMA takes,
    and under multicast each CTA copies its share alone.
  }];
}

def Distribute : KernelPass<"distribute",
    "Replace each fragment and map by the registers and instructions of one thread"> {
  let description = [{
    Afterwards no fragment, map or `alg.load` is left: loops and branches carry f32 registers.
    Refuses a store in which a thread would write part of a byte.
  }];
}

def OrderLaunches : KernelPass<"order-launches",
    "Let a launch overlap the kernels before and after it in its stream"> {
  let description = [{
    In a dependent launch, every role but an `early` one starts by waiting for the previous kernel.
    The next kernel is let in once the loaders have issued their last copy, or at once if there are
    none.
  }];
}

def LowerRings : KernelPass<"lower-rings",
    "Turn rings into shared buffers, mbarriers and each role's place in them"> {
  let description = [{
    A stage is full after each producer and its bytes have arrived, and empty after each consuming
    warp of each CTA that shares it. Of the pipe dialect, only roles and `pipe.barriers` are left.
  }];
}

def LowerRoles : KernelPass<"lower-roles",
    "Initialise the barriers, share out the registers, and branch to each warp's role"> {
  let description = [{
    Afterwards a launch is one program for all its threads, with no pipe op left, and its schedule
    has the number of threads. No role starts before the barriers of its whole cluster are ready.
  }];
}

def AllocateShared : KernelPass<"allocate-shared", "Give each shared buffer its offset"> {
  let description = [{
    Buffers lie end to end, the most strictly aligned first, and the schedule gets their total.
    Refuses a launch that needs more than an SM has.
  }];
}

def OutlineLaunches : KernelPass<"outline-launches",
    "Make each launch a function whose parameters the host computes"> {
  let description = [{
    Each `alg.launch` becomes an `sm90.launch` that uses nothing from outside but its parameters:
    sizes, tensor maps, addresses and strides. Equal ones are passed once.
  }];
}

#endif // OCTILE_LOWERING_PASSES_TD
