// The passes that lower to the tile dialect and refine it.
//
// The examples are abridged: they leave out types, constants and the ops that do not change.

include "lowering/passes/KernelPass.td"

def TileKernel : KernelPass<"tile-kernel", "Turn each launch into loops over tiles"> {
  let description = [{
    Conditions that bound an index become loop bounds, those that are the same for a whole tile skip
    it, and the rest are tested at each point. Afterwards no `alg.index` is left. A computed
    operand is a `tile.buffer` that maps fill, and a short sum gets a loop behind the K loop.

    ```mlir
    %sum = alg.contract %x, %y over %k scales(%scale)
    alg.store %sum, %d[%m, %n] : f32, <f32, 2>
    ```
    becomes
    ```mlir
    tile.for_each (%c0, %c0) to (%M, %N) step [64, 32] limits (%M, %N) {
    ^bb0(%row: i32, %column: i32):
      %sums = scf.for %k = %c0 to %K step %c128 iter_args(%acc = %zero) {
        %x = tile.fetch %a[%row, %k] box [64, 128]
        %y = tile.fetch %b[%column, %k] box [32, 128]
        %scale = tile.gather [%k, %row, %column] { ... }
        %next = tile.mma %acc, %x, %y at [0, 0] scales(%scale)
      }
      tile.map [%row, %column] shape [64, 32] (%sums) { ... tile.store %sum, %d[%m, %n] }
    }
    ```
  }];
}

def PlaceScales : KernelPass<"place-scales",
    "Let TMA copy the scales whose layout in memory is that of a stage's buffer"> {
  let description = [{
    A `tile.gather` becomes a `tile.fetch` if it only loads f32 that is contiguous along the rows or
    the columns, has an entry for each, and starts on 16 bytes. With the schedule's `async`, other
    gathers that only load f32 become `async`.

    ```mlir
    %scales = tile.gather [%k, %row, %column] : <[1, 64, 1] by [128, 1, 8]> {
      ...
      %scale = alg.load %s[%m, %block] : <f32, 2> -> f32
      tile.yield %scale
    }
    ```
    becomes
    ```mlir
    %scales = tile.fetch %s[%row, %block] box [64, 1] trimmable
    ```
  }];
}

def SplitReduction : KernelPass<"split-reduction",
    "Share a tile's k-blocks among the CTAs of a cluster"> {
  let description = [{
    With `split`, each CTA takes a run of k-blocks, and the runs differ in length by one at most. A
    `tile.combine` adds their sums in a fixed order, and the epilogue runs only in the warps that
    own the result. With `split 3`,

    ```mlir
    %total = scf.for %k = %c0 to %K step %c128 ...
    tile.map [%row, %column] shape [64, 8] (%total) { ... }
    ```
    becomes
    ```mlir
    %part = scf.for %k = %begin_of_rank to %end_of_rank step %c128 ...
    %owned, %total = tile.combine %part owners 3
    scf.if %owned { tile.map [%row, %column] shape [64, 8] (%total) { ... } }
    ```
  }];
}

def InsertPromotion : KernelPass<"insert-promotion",
    "Split each scaled product into a partial on the tensor cores and its promotion"> {
  let description = [{
    The tensor cores keep about 14 bits, so partial sums move into FP32 registers at the schedule's
    interval, and the scales are applied on the way. No `tile.mma` is left.

    ```mlir
    %next = tile.mma %acc, %x, %y at [0, 0] scales(%scales)
    ```
    becomes
    ```mlir
    %pending = tile.issue %x, %y at [0, 0, 0] depth 128
    %scale = tile.read %scales at [0, 0, 0]
    %partial = tile.wait %pending
    %next = tile.promote %acc, %partial by %scale
    ```
  }];
}

def SpreadRemainder : KernelPass<"spread-remainder",
    "Share the columns that are left over at the end among all the tiles"> {
  let description = [{
    With `spread`, the tiles end at the last whole one. Each takes some of the remaining columns as
    a tail to its operand, with an accumulator and a map of their own. With `spread 8`,

    ```mlir
    %y = tile.fetch %b[%column, %k] box [64, 128] -> !tile.operand<64, e4m3>
    %partial = tile.wait %pending : <64, 64>
    ```
    becomes
    ```mlir
    %y = tile.fetch %b[%column, %k] box [64, 128] tail %first -> !tile.operand<72, e4m3>
    %wide = tile.wait %pending : <64, 72>
    %partial = tile.slice %wide from 0 : <64, 72> -> <64, 64>
    %tail = tile.slice %wide from 64 : <64, 72> -> <64, 8>
    ```
  }];
}

def PreloadInputs : KernelPass<"preload-inputs",
    "Bring what an epilogue reads into the L2 cache during the K loop"> {
  let description = [{
    With `preload`, each of a tile's first k-blocks prefetches a few rows of what its maps will
    load. No value changes.

    ```mlir
    scf.for %k = %c0 to %K step %c128 { ... }
    tile.map [%row, %column] shape [64, 8] { ... alg.load %residual[%m, %n] ... }
    ```
    becomes
    ```mlir
    scf.for %k = %c0 to %K step %c128 {
      ...
      tile.preload %residual[%next_rows, %column] box [16, 8] if %rows_are_left
    }
    tile.map [%row, %column] shape [64, 8] { ... alg.load %residual[%m, %n] ... }
    ```
  }];
}

def AssignLayouts : KernelPass<"assign-layouts",
    "Decide which thread holds each point of each map"> {
  let description = [{
    An epilogue takes the accumulator's layout. Any other map gets one that gives each thread whole
    vectors, and keeps a reduced block within one warp if it can. Afterwards every map has a layout.

    ```mlir
    tile.map [%row, %column] shape [128, 96] (%sum) { ... }
    ```
    becomes
    ```mlir
    tile.map [%row, %column] shape [128, 96] (%sum)
        layout <rows [<8 lane>, <2 register>, <8 warp>],
                columns [<2 register>, <4 lane>, <12 register>]> { ... }
    ```
  }];
}

def StageOutputs : KernelPass<"stage-outputs",
    "Send a matmul's outputs through shared memory and TMA where they allow it"> {
  let description = [{
    A tensor whose stores all form boxes that start on 16 bytes gets a `tile.staging`, within the
    shared memory that the ring leaves. A staged `+=` into f32 becomes TMA's reduce-add, and so no
    longer loads the old value.

    ```mlir
    %old = alg.load %d[%m, %n] : <f32, 2> -> f32
    %new = arith.addf %old, %value : f32
    tile.store %new, %d[%m, %n]
    ```
    becomes
    ```mlir
    %buffers = tile.staging "d" : <f32, columns = 16, boxes = 1, buffers = 1>
    ...
    tile.store add %value, %d[%m, %n] through %buffers
    ```
  }];
}

def FormClusters : KernelPass<"form-clusters",
    "Give neighbouring tiles to one cluster, and multicast the operand they share"> {
  let description = [{
    With `cluster`, one iteration of the `tile.for_each` covers the tiles of a whole cluster, and
    each CTA picks its own by rank. A CTA whose tile lies past the edge still loads its share. With
    two CTAs along the rows,

    ```mlir
    tile.for_each (%c0, %c0) to (%M, %N) step [64, 8] {
      %x = tile.fetch %a[%row, %k] box [64, 128]
      %y = tile.fetch %b[%column, %k] box [8, 128]
    }
    ```
    becomes
    ```mlir
    tile.for_each (%c0, %c0) to (%M, %N) step [128, 8] {
      %rank = tile.rank
      %x = tile.fetch %a[%row_plus_64_times_rank, %k] box [64, 128]
      %y = tile.fetch %b[%column, %k] box [8, 128] multicast
    }
    ```
  }];
}

def LowerTileOrder : KernelPass<"lower-tile-order",
    "Deal the tiles out to persistent workers, in an order that suits the L2 cache"> {
  let description = [{
    Each `tile.for_each` becomes a loop in which a worker takes every `count`th tile, from its own
    number on. With ragged groups, a `tile.group_table` numbers the tiles of all of them, and each
    tile starts with a `tile.find_group`. The amount of work depends on sizes alone, so the host can
    size the grid.

    ```mlir
    tile.for_each (%c0, %c0) to (%c256, %c24) step [64, 8] { ... }
    ```
    becomes
    ```mlir
    %number, %count = tile.worker of %c12
    scf.for %tile = %number to %c12 step %count : i32 {
      %line = arith.divui %tile, %c3 : i32
      %row = arith.muli %line, %c64 : i32
      ...
    }
    ```
  }];
}

def ShareLastWave : KernelPass<"share-last-wave",
    "Share the k-blocks of the last wave's tiles among all workers, which is stream-K"> {
  let description = [{
    With `stream`, an iteration of the loop over tiles may cover only a segment of a K loop. The
    worker that ends the tile collects the others' deposits in the order of their numbers, and runs
    the epilogue. The launch gets a workspace with a slot for each CTA, and has no more workers than
    slots.

    ```mlir
    %total = scf.for %k = %c0 to %K step %c128 ...
    tile.map [%row, %column] shape [64, 8] (%total) { ... }
    ```
    becomes
    ```mlir
    %own = scf.for %k = %begin to %end step %c128 ...
    scf.if %ends_the_tile {
      %total = scf.for %other = %first to %number step %c1 iter_args(%so_far = %own) {
        %next = tile.collect %so_far from %slots[%other]
      }
      tile.map [%row, %column] shape [64, 8] (%total) { ... }
    } else {
      tile.deposit %own in %slots[%number]
    }
    ```
  }];
}
