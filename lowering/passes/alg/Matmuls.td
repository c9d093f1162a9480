// The passes that find matmuls, and bring their operands into a form that can be fetched.

def GatherRepeats : KernelPass<"gather-repeats", "Gather an operand whose rows repeat"> {
  let description = [{
    A factor that is constant on blocks of rows would count as a scale, or as a choice of matrix.
    Afterwards its position is that of a gathered row, which may change at every point.

    ```mlir
    %token = arith.floordivsi %m, %c8 : i32
    %x = alg.load %a[%token, %k] : <e4m3, 2> -> f32
    ```
    becomes
    ```mlir
    %row = arith.minsi %m, %last : i32
    %token = arith.floordivsi %row, %c8 : i32
    %x = alg.load %a[%token, %k] : <e4m3, 2> -> f32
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
