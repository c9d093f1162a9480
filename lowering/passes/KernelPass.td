// What every pass has in common. Each level has its passes in a Passes.td, or in its parts.

include "mlir/Pass/PassBase.td"

class KernelPass<string name, string what> : Pass<name, "::octile::alg::KernelOp"> {
  let summary = what;
  let dependentDialects = ["::octile::pipe::PipeDialect", "::octile::sm90::Sm90Dialect"];
}
