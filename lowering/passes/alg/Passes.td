// The passes on the alg dialect, which form launches and choose their schedules.
//
// The examples are abridged: they leave out types, constants and the ops that do not change.

include "lowering/passes/KernelPass.td"

def SweepSize : Pass<"sweep-size", "::mlir::ModuleOp"> {
  let summary = "Replace the default variant by up to 16, among which a run-time value chooses";
  let description = [{
    The cost model times the likely schedules at values all over the range, and the pass keeps the
    few that between them lose least. It chooses no schedule itself: `serves` tells
    resolve-schedule which values to judge each variant on.

    ```mlir
    alg.kernel "dense" { %M = alg.size "M" ... }
    ```
    becomes
    ```mlir
    alg.kernel "dense" hints {M = 4} attributes {serves = {sweep = "M", ranges = [0, 16]}} {
      %M = alg.size "M"
      %few = arith.cmpi sle, %M, %c16 : i32
      alg.when %few
      ...
    }
    alg.kernel "dense" hints {M = 32} attributes {serves = {sweep = "M", ranges = [17, 64]}} { ... }
    ```
  }];
  let dependentDialects = ["::octile::pipe::PipeDialect", "::octile::sm90::Sm90Dialect"];
  let options = [
    Option<"swept", "name", "std::string", "\"M\"", "The size or the index to sweep">,
    Option<"smCount", "sms", "int64_t", "132", "The SMs of the device">,
    Option<"bandwidth", "bandwidth", "int64_t", "3100", "Its memory's gigabytes a second">,
    Option<"batchInvariant", "batch-invariant", "bool", "false", "Never reorder a sum">];
}

def HintConditions : KernelPass<"hint-conditions", "Plan a conditional variant for sizes that it runs at"> {
  let description = [{
    If the typical sizes do not meet a variant's condition, one of them gets the nearest hint that
    does. Its launches are then those that its directives were written for.

    ```mlir
    alg.kernel "dense" { ... alg.when %M_is_at_most_16 }
    ```
    becomes
    ```mlir
    alg.kernel "dense" hints {M = 16} { ... alg.when %M_is_at_most_16 }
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

def WidenScatters : KernelPass<"widen-scatters",
    "Send atomic additions into a narrow output through an FP32 workspace"> {
  let description = [{
    An atomic addition in a narrow format would round after every point. Afterwards every atomic
    store is into `f32` or `i32`.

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

def FactorScales : KernelPass<"factor-scales", "Turn sums of products into contractions"> {
  let description = [{
    Sorts a product's factors into two operands, scales that change along K, and factors that
    the epilogue can apply. Afterwards each operand is a load. One that is rounded, widened or
    transposed comes through a workspace. Refuses a matmul that the tensor cores cannot do. With `%sa` loaded at
    `[m, k/128]` and `%sb` at `[n]`,

    ```mlir
    %lhs = arith.mulf %a, %sa : f32
    %rhs = arith.mulf %b, %sb : f32
    %product = arith.mulf %lhs, %rhs : f32
    %y = alg.reduce sum %product over(%k)
    ```
    becomes
    ```mlir
    %sum = alg.contract %a, %b over %k scales(%sa)
    %y = arith.mulf %sum, %sb : f32
    ```
  }];
}

def StrideOperands : KernelPass<"stride-operands", "Give an operand's every nth row a view of its own"> {
  let description = [{
    Afterwards the rows of an operand that TMA can fetch are an index plus an offset. For
    `b[2 * n + 1, k] * sb[(2 * n + 1)/128]`,

    ```mlir
    %w = alg.load %b[%odd, %k] : <e4m3, 2> -> f32
    %block = arith.floordivsi %odd, %c128 : i32
    ```
    becomes
    ```mlir
    %w = alg.load %b[%n, %k] strided [0, 2, 1] : <e4m3, 2> -> f32
    %block = arith.floordivsi %n, %c64 : i32
    ```
  }];
}

def MergeSums : KernelPass<"merge-sums", "Make a sum of contractions one K loop"> {
  let description = [{
    A factor that changes with the merged indices becomes a scale. With heads of 128,

    ```mlir
    %z = alg.contract %a, %b over %d
    %scaled = arith.mulf %z, %s : f32
    %y = alg.reduce sum %scaled over(%h)
    ```
    becomes, with `%k / 128` for `%h` and the remainder for `%d`,
    ```mlir
    %y = alg.contract %a_0, %b_0 over %k scales(%s_0)
    ```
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
    "Give the contractions over an index a copy of it that nothing else uses"> {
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

def CoverScatters : KernelPass<"cover-scatters", "Drop the clear ahead of a stable sort's scatter"> {
  let description = [{
    The places of a stable sort are a permutation, so such a scatter leaves no zero behind. If the
    tensor may have more elements than there are points, its readers test for those.

    ```mlir
    alg.store %zero, %token[%m] : i32, <i32, 1>
    %smaller = alg.reduce sum %has_smaller_key over(%b) : i32
    %earlier = alg.reduce sum %has_same_key over(%b) where(%b_below_c) : i32
    %row = arith.addi %smaller, %earlier : i32
    alg.store %c, %token[%row] : i32, <i32, 1>
    ```
    becomes
    ```mlir
    ...
    %row = arith.addi %smaller, %earlier : i32
    alg.store %c, %token[%row] : i32, <i32, 1>
    ```
  }];
}

def InlineTables : KernelPass<"inline-tables", "Count again where that saves a short scan a launch"> {
  let description = [{
    A table of counts is computed where a short scan reads it, if that then waits for nothing.

    ```mlir
    %cut = alg.reduce sum %is_below_e over(%b) : i32
    alg.store %cut, %cuts[%e] : i32, <i32, 1>
    %smaller = alg.load %cuts[%key] : <i32, 1> -> i32
    ```
    becomes
    ```mlir
    %cut = alg.reduce sum %is_below_e over(%b) : i32
    alg.store %cut, %cuts[%e] : i32, <i32, 1>
    %smaller = alg.reduce sum %is_below_key over(%b) : i32
    ```
  }];
}

def SplitScans : KernelPass<"split-scans", "Split a long scan into blocks, and tabulate by keys"> {
  let description = [{
    A scan becomes the totals of its blocks, a scan of those, and the part inside one block. A
    reduction that sees its result's indices only through keys of few values is computed once for
    each key. Both need a further launch, so the typical sizes decide.

    ```mlir
    %rank = alg.reduce sum %has_key_of_c over(%d) where(%d_below_c) : i32
    ```
    becomes
    ```mlir
    %total = alg.reduce sum %has_key over(%d) within(%block_of_d) : i32
    alg.store %total, %totals[%key, %block_of_d] : i32, <i32, 2>
    %part = alg.load %totals[%key_of_c, %b] : <i32, 2> -> i32
    %before = alg.reduce sum %part over(%b) where(%b_below_block_of_c) : i32
    %inside = alg.reduce sum %has_key_of_c_0 over(%step) where(%d_below_c_0) : i32
    %rank = arith.addi %before, %inside : i32
    ```
  }];
  let options = [
    Option<"batchInvariant", "batch-invariant", "bool", "false", "Choose alike for all row counts">];
}

def StoreMatmuls : KernelPass<"store-matmuls", "Store a matmul that would cost more to compute again"> {
  let description = [{
    Later launches read it from an output that holds it, or else from a workspace. Where a row-wide
    sum would put `%kept` in a second launch,

    ```mlir
    alg.store %z, %h[%m, %n] : f32, <bf16, 2>
    %kept = alg.round %z to bf16
    ```
    becomes
    ```mlir
    alg.store %z, %h[%m, %n] : f32, <bf16, 2>
    %kept = alg.load %h[%m, %n] : <bf16, 2> -> f32
    ```
  }];
  let options = [
    Option<"smCount", "sms", "int64_t", "132", "The SMs of the device">,
    Option<"bandwidth", "bandwidth", "int64_t", "3100", "Its memory's gigabytes a second">,
    Option<"batchInvariant", "batch-invariant", "bool", "false", "Choose alike for all row counts">];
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

def FuseOperands : KernelPass<"fuse-operands", "Let a matmul compute an operand in its own launch"> {
  let description = [{
    Applies to an operand that an earlier launch leaves in a workspace, if one k-block of some
    boxes is enough to compute it. The scales that come from that launch go with it. The directive
    `fuse` decides, or else the cost model. A launch that could have been fused is marked `unfused`.

    ```mlir
    alg.launch { ... alg.store %scaled, %workspace[%m, %k] : f32, <e4m3, 2> }
    alg.launch {
      %a = alg.load %workspace[%m, %k] : <e4m3, 2> -> f32
      %sum = alg.contract %a, %b over %k
    }
    ```
    becomes
    ```mlir
    alg.launch {
      %a = alg.round %scaled to e4m3
      %sum = alg.contract %a, %b over %k
    }
    ```
  }];
  let options = [
    Option<"smCount", "sms", "int64_t", "132", "The SMs of the device">,
    Option<"bandwidth", "bandwidth", "int64_t", "3100", "Its memory's gigabytes a second">,
    Option<"batchInvariant", "batch-invariant", "bool", "false", "Never reorder a sum">,
    Option<"dependentLaunch", "dependent-launch", "bool", "true", "Overlap with the last kernel">];
}

def DropClears : KernelPass<"drop-clears", "Let the readers of a workspace find its zeros by a test"> {
  let description = [{
    Applies to a workspace that is cleared and then written under conditions, unless it holds a
    matmul's operand.

    ```mlir
    alg.launch { ... alg.store %zero, %d[%m, %n] : f32, <f32, 2> }
    alg.launch { ... alg.store %z, %d[%m, %n] where(%begun, %not_ended) : f32, <f32, 2> }
    alg.launch { ... %x = alg.load %d[%slot, %n] : <f32, 2> -> f32 }
    ```
    becomes, with the conditions taken at `%slot` and `%owner`,
    ```mlir
    alg.launch {
      alg.store %e, %owners[%m] where(%begun, %not_ended) : i32, <i32, 1>
      alg.store %z, %d[%m, %n] where(%begun, %not_ended) : f32, <f32, 2>
    }
    alg.launch {
      %owner = alg.load %owners[%slot] : <i32, 1> -> i32
      %stored = alg.load %d[%slot, %n] : <f32, 2> -> f32
      %x = arith.select %conditions_hold, %stored, %zero : f32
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

def GuardLoads : KernelPass<"guard-loads", "Skip the loads of gathered rows that nothing wants"> {
  let description = [{
    A padded load reads no memory outside its tensor, so an unwanted row is moved there. If a hint
    says that most choices are absent, the steps of their sum are marked `rare`, and become branches.

    ```mlir
    %x = alg.load %d[%slot, %n] : <f32, 2> -> f32
    %term = arith.select %is_present, %x, %zero : f32
    ```
    becomes
    ```mlir
    %row = arith.select %is_present, %clamped_slot, %minus_one : i32
    %term = alg.load %d[%row, %n] padded 1 : <f32, 2> -> f32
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

def ResolveSchedule : KernelPass<"resolve-schedule",
    "Give each launch a complete schedule that fits the hardware"> {
  let description = [{
    Checks the user's directives, lets the cost model choose the rest, and warns of a slow plan or a
    huge workspace. Later passes read the launch's `schedule` attribute, and may assume that it
    breaks no rule.

    ```mlir
    alg.directive "tile" ["m", "n"] [128, 64]
    alg.directive "stages" [""] [3]
    alg.launch { ... }
    ```
    becomes
    ```mlir
    alg.launch attributes {schedule = {rows = 128, columns = 64, stages = 3, chunk = 64, ...}} {
      ...
    }
    ```
  }];
  let options = [
    Option<"smCount", "sms", "int64_t", "132", "The SMs of the device">,
    Option<"bandwidth", "bandwidth", "int64_t", "3100", "Its memory's gigabytes a second">,
    Option<"batchInvariant", "batch-invariant", "bool", "false", "Never reorder a sum">,
    Option<"dependentLaunch", "dependent-launch", "bool", "true", "Overlap with the last kernel">];
}
