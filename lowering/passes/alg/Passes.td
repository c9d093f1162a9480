// The passes on the alg dialect, which form launches and choose their schedules.

include "lowering/passes/KernelPass.td"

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
