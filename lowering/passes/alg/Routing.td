// The passes for scatters, sorts, scans and gathers.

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

def SortMatmuls : KernelPass<"sort-matmuls", "Sort rows that each pick their own matrix"> {
  let description = [{
    Rows that pick the same matrix can then share a tile. The sort takes launches of its own, so the
    typical sizes decide. A result that is reduced along the rows goes through a workspace.

    ```mlir
    %expert = alg.load %experts[%m] : <i32, 1> -> i32
    %x = alg.load %a[%m, %k] : <e4m3, 2> -> f32
    %w = alg.load %b[%expert, %n, %k] : <e4m3, 3> -> f32
    alg.store %sum, %d[%m, %n] : f32, <bf16, 2>
    ```
    becomes, behind a stable sort that fills `%cuts` and `%order`,
    ```mlir
    %m = alg.load %order[%row] : <i32, 1> -> i32
    %x = alg.load %a[%m, %k] : <e4m3, 2> -> f32
    %w = alg.load %b[%e, %n, %k] : <e4m3, 3> -> f32
    alg.store %sum, %d[%m, %n] where(%begun, %not_ended) : f32, <bf16, 2>
    ```
  }];
  let options = [
    Option<"batchInvariant", "batch-invariant", "bool", "false", "Choose alike for all row counts">];
}

def SortReductions : KernelPass<"sort-reductions", "Sort the rows that a reduction takes by a key"> {
  let description = [{
    Each result then walks a range of its own rows, instead of testing them all. The sort takes
    launches of its own, so the typical sizes decide.

    ```mlir
    %is_own = arith.cmpi eq, %expert_of_m, %e : i32
    %total = alg.reduce sum %x over(%m) where(%is_own)
    ```
    becomes, behind a stable sort that fills `%cuts` and `%order`,
    ```mlir
    %m = alg.load %order[%row] : <i32, 1> -> i32
    %total = alg.reduce sum %x over(%row) where(%begun, %not_ended)
    ```
  }];
  let options = [
    Option<"batchInvariant", "batch-invariant", "bool", "false", "Never reorder a sum">];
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
