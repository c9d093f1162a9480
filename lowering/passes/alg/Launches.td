// The passes that place reductions, and divide a kernel into launches.

def RebaseBlocks : KernelPass<"rebase-blocks",
    "Shift an index so that its blocks start on multiples of their size"> {
  let description = [{
    Afterwards every key of a reduction is an index divided by a constant, so aligned tiles hold
    whole blocks. With `%r` for `%offset` modulo 128,

    ```mlir
    %t = alg.index "t" to %T
    %place = arith.addi %t, %offset : i32
    %block = arith.floordivsi %place, %c128 : i32
    %amax = alg.reduce max %value over(%t) within(%block)
    ```
    becomes
    ```mlir
    %u = alg.index "t" to %T_plus_128
    %t = arith.subi %u, %r : i32
    %key = arith.floordivsi %u, %c128 : i32
    %amax = alg.reduce max %value over(%u) within(%key) where(%t_from_0, %t_below_T)
    ```
  }];
}

def PinCompared : KernelPass<"pin-compared",
    "Pin the arithmetic that both sides of a comparison repeat"> {
  let description = [{
    Afterwards a product, a quotient, a `tanh` or an `erf` is `pinned` if each side of a comparison
    has one of its kind, on numbers from the same inputs. Later passes give all those the same bits.

    ```mlir
    %own = arith.divf %x_at_label, %d_at_label : f32
    %each = arith.divf %x_at_k, %d_at_k : f32
    %best = alg.reduce max %each over(%k)
    %hit = arith.cmpf oeq, %own, %best : f32
    ```
    becomes
    ```mlir
    %own = arith.divf %x_at_label, %d_at_label {pinned} : f32
    %each = arith.divf %x_at_k, %d_at_k {pinned} : f32
    ```
  }];
}

def SplitRanges : KernelPass<"split-ranges", "Let equal parts that are read as one share their loads"> {
  let description = [{
    Where a read selects among equal parts of a tensor, the index is split into a part and a place
    in it. All parts are then computed at that place, and share their loads. With `%j` up to 256,

    ```mlir
    %first = alg.load %x[%j] : <f32, 1> -> f32
    %second = alg.load %x[%j_minus_128] : <f32, 1> -> f32
    %value = arith.select %j_below_128, %first, %minus_second : f32
    ```
    becomes, with `%part * 128 + %place` for `%j`,
    ```mlir
    %both = alg.load %x[%place] : <f32, 1> -> f32
    %value = arith.select %part_is_1, %minus_both, %both : f32
    ```
  }];
}

def InsertWorkspaces : KernelPass<"insert-workspaces",
    "Send the values that one CTA cannot compute where they are needed through workspace tensors"> {
  let description = [{
    A reduction across CTAs leaves partial results in a workspace, and a second one combines them.
    Afterwards all the reductions that a store needs can take place in that store's tiles. A store
    that is constant on blocks of any other index gets an index that counts the blocks. A reduction
    over a short index that memory does not run along becomes an `alg.fold`, and needs no workspace.

    ```mlir
    %amax = alg.reduce max %value over(%m, %k)
    %scaled = arith.divf %value, %amax : f32
    ```
    becomes
    ```mlir
    %partial = alg.reduce max %value over(%k, %m) within(%k_block, %m_block)
    alg.store %partial, %partials[%block] : f32, <f32, 1>
    %part = alg.load %partials[%i] : <f32, 1> -> f32
    %total = alg.reduce max %part over(%i)
    alg.store %total, %result[] : f32, <f32, 0>
    %amax = alg.load %result[] : <f32, 0> -> f32
    %scaled = arith.divf %value, %amax : f32
    ```
  }];
  let options = [
    Option<"batchInvariant", "batch-invariant", "bool", "false", "Walk only on request">];
}

def NarrowWorkspaces : KernelPass<"narrow-workspaces",
    "Write a workspace only under the conditions that its readers share"> {
  let description = [{
    Such a workspace is `partial`. If the conditions give each row an owner, it has no axis for that.

    ```mlir
    alg.store %h, %copy[%e, %m, %n] : f32, <f32, 3>
    %kept = alg.load %copy[%e, %m, %n] : <f32, 3> -> f32
    alg.store %kept, %y[%m, %n] where(%begun, %not_ended) : f32, <bf16, 2>
    ```
    becomes
    ```mlir
    alg.store %h, %copy[%m, %n] where(%begun, %not_ended) : f32, <f32, 2>
    %kept = alg.load %copy[%m, %n] : <f32, 2> -> f32
    alg.store %kept, %y[%m, %n] where(%begun, %not_ended) : f32, <bf16, 2>
    ```
  }];
}

def GroupLaunches : KernelPass<"group-launches",
    "Divide a kernel into launches that need no communication between CTAs"> {
  let description = [{
    Afterwards every store is in an `alg.launch`, which comes after the launches whose workspaces it
    reads. Only declarations and arithmetic on sizes stay outside.

    ```mlir
    alg.store %value, %copy[%m] : f32, <f32, 1>
    %stored = alg.load %copy[%m] : <f32, 1> -> f32
    alg.store %stored, %y[%m] : f32, <f32, 1>
    ```
    becomes
    ```mlir
    alg.launch { ... alg.store %value, %copy[%m] : f32, <f32, 1> }
    alg.launch {
      %stored = alg.load %copy[%m] : <f32, 1> -> f32
      alg.store %stored, %y[%m] : f32, <f32, 1>
    }
    ```
  }];
}

def UnrollFolds : KernelPass<"unroll-folds", "Write out the steps of each fold"> {
  let description = [{
    A fold of up to 16 steps disappears. Any other stays, and takes 8 steps at a time, or one if
    its body is large.

    ```mlir
    %j = alg.index "j" to %c2
    %x = alg.load %d[%j, %n] : <f32, 2> -> f32
    %y = alg.fold sum %x over %j : f32
    ```
    becomes
    ```mlir
    %x0 = alg.load %d[%c0, %n] : <f32, 2> -> f32
    %first = arith.addf %zero, %x0 : f32
    %x1 = alg.load %d[%c1, %n] : <f32, 2> -> f32
    %y = arith.addf %first, %x1 : f32
    ```
  }];
}

def FuseLaunches : KernelPass<"fuse-launches", "Join launches with no matmul over ranges of unequal length"> {
  let description = [{
    Launches with no matmul that differ only in the extent of one index become one launch over the
    longer range. A condition keeps each store to its own range.

    ```mlir
    alg.launch { %i = alg.index "i" to %c128 ... alg.store %x, %y[%t, %i] }
    alg.launch { %j = alg.index "j" to %c64 ... alg.store %z, %y[%t, %after] }
    ```
    becomes
    ```mlir
    alg.launch {
      %i = alg.index "i" to %c128 ...
      alg.store %x, %y[%t, %i]
      alg.store %z, %y[%t, %after] where(%i_below_64)
    }
    ```
  }];
}

def KeepOldValues : KernelPass<"keep-old-values", "Protect reads of what an output held before a '+='"> {
  let description = [{
    Afterwards no load is `old`. Where another thread may add into the element first,

    ```mlir
    %before = alg.load old %y[%mirror] : <f32, 1> -> f32
    ```
    becomes, behind a first launch that copies `%y`,
    ```mlir
    %before = alg.load %copy[%mirror] : <f32, 1> -> f32
    ```
  }];
}

def AllowInPlace : KernelPass<"allow-in-place",
    "Find the inputs whose memory each output may take over"> {
  let description = [{
    Those are the inputs of the same layout whose elements are all read before they are written. The
    runtime refuses every other overlap. For `y[n] = x[n] + r[N - 1 - n]`,

    ```mlir
    %y = alg.tensor output "y" [%N] major 0 : <f32, 1>
    ```
    becomes
    ```mlir
    %y = alg.tensor output "y" [%N] major 0 in_place ["x"] : <f32, 1>
    ```
  }];
}
