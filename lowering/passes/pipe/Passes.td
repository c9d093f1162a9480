// The passes that give warps their roles.

include "lowering/passes/KernelPass.td"

def SplitRoles : KernelPass<"split-roles",
    "Move the transfers into producer warps, ahead of the consumers by a ring"> {
  let description = [{
    Afterwards all of a launch's work is inside roles, of which the first computes. Every role walks
    the same loops, so all agree on the order of the stages. A stage is released after its last
    product.
  }];
}

def SkipIdleRows : KernelPass<"skip-idle-rows",
    "Let a consumer whose rows are not wanted hand each stage straight back"> {
  let description = [{
    Each `tile.wanted` becomes a branch. An idle consumer takes and releases as many stages as a
    busy one, and does nothing else.
  }];
}

def PipelineSteps : KernelPass<"pipeline-steps",
    "Unroll the consumers' loop, and put work between an issue and its wait"> {
  let description = [{
    With two partials, a product is issued before the previous one is promoted. With `overlap`, a
    finished fragment is stored while the tile's last step computes the next.
  }];
}
