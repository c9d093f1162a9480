// The passes that choose variants and schedules.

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
