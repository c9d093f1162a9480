// The passes that give warps their roles.
//
// The examples are abridged: they leave out types, constants and the ops that do not change.

include "lowering/passes/KernelPass.td"

def SplitRoles : KernelPass<"split-roles",
    "Move the transfers into producer warps, ahead of the consumers by a ring"> {
  let description = [{
    Afterwards all of a launch's work is inside roles, of which the first computes. Every role runs
    the same loops, so all agree on the order of the stages. A stage is released after its last
    product. The maps that fill buffers go to a `pipe.compute`, and each short sum has its own ring.

    ```mlir
    scf.for %k = %c0 to %K step %c128 {
      %x = tile.fetch %a[%row, %k] box [64, 128]
      ...
      %partial = tile.wait %pending
    }
    ```
    becomes
    ```mlir
    %ring = pipe.ring stages 3 sharers 1 [!lhs, !rhs] names ["a", "b"]
    pipe.role "consumer" warps 4 {
      scf.for %k = %c0 to %K step %c128 {
        %stage, %x, %y = pipe.consume %ring
        ...
        %partial = tile.wait %pending
        pipe.release %stage
      }
    }
    pipe.role "loader" warps 1 solo {
      scf.for %k = %c0 to %K step %c128 {
        pipe.produce %ring bytes 9216 { %x = tile.fetch %a[%row, %k] box [64, 128] ... }
      }
    }
    ```
  }];
}

def SkipIdleRows : KernelPass<"skip-idle-rows",
    "Let a consumer whose rows are not wanted hand each stage straight back"> {
  let description = [{
    Each `tile.wanted` becomes a branch. An idle consumer takes and releases as many stages as a
    busy one, so that the ring keeps turning, and does nothing else.

    ```mlir
    tile.wanted %wanted
    %total = scf.for %k = %c0 to %K step %c128 ...
    tile.map [%row, %column] shape [64, 8] (%total) { ... }
    ```
    becomes
    ```mlir
    scf.if %wanted {
      %total = scf.for %k = %c0 to %K step %c128 ...
      tile.map [%row, %column] shape [64, 8] (%total) { ... }
    } else {
      scf.for %k = %c0 to %K step %c128 {
        %stage, %x, %y = pipe.consume %ring
        pipe.release %stage
      }
    }
    ```
  }];
}

def PipelineSteps : KernelPass<"pipeline-steps",
    "Unroll the consumers' K loop, and put work between an issue and its wait"> {
  let description = [{
    With two partials, a product is issued before the previous one is promoted. With `overlap`, a
    finished fragment is stored while the tile's last k-block computes the next. With `unroll 2` and
    `partials 2`,

    ```mlir
    scf.for %k = %c0 to %c512 step %c128 iter_args(%acc = %zero) {
      %pending = tile.issue %x, %y at [0, 0, 0] depth 128
      %partial = tile.wait %pending
      %next = tile.promote %acc, %partial
    }
    ```
    becomes
    ```mlir
    scf.for %k = %c0 to %c512 step %c256 iter_args(%acc = %zero) {
      %first = tile.issue %x, %y at [0, 0, 0] depth 128
      %second = tile.issue %x_1, %y_1 at [0, 0, 0] depth 128 slot 1
      %partial = tile.wait %first
      %half = tile.promote %acc, %partial
      %partial_1 = tile.wait %second
      %next = tile.promote %half, %partial_1
    }
    ```
  }];
}
