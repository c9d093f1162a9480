// The passes on the alg dialect, which form launches and choose their schedules.

include "lowering/passes/KernelPass.td"

def SplitRanges : KernelPass<"split-ranges", "Let equal parts that are read as one share their loads"> {
  let description = [{
    With `%j` up to 256,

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

def FuseLaunches : KernelPass<"fuse-launches", "Join streaming launches over ranges of unequal length"> {
  let description = [{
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
