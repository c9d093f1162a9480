// The passes that lower to what each thread does, in the sm90 dialect.

include "lowering/passes/KernelPass.td"

def HoistReciprocals : KernelPass<"hoist-reciprocals",
    "Make division cheap where it runs at every point"> {
  let description = [{
    A divisor that many points share is inverted once, to 43 bits, so that a quotient is almost
    always the IEEE one. One that changes at every point gets the two-ulp division.
  }];
}

def ExpandMath : KernelPass<"expand-math",
    "Rewrite mathematical functions and roundings as ops that Hopper has"> {
  let description = [{
    Afterwards no `alg.round` is left, and of `math` only the ops that the sm90 dialect allows. Each
    expansion is free of branches, and right for NaN and infinities. A product whose only use is a
    sum is fused with it.
  }];
}

def LowerTransfers : KernelPass<"lower-transfers",
    "Turn fetches into TMA copies, and gathers into loads that run several steps ahead"> {
  let description = [{
    Afterwards no `tile.fetch` or `tile.gather` is left. A copy is cut into boxes that TMA takes,
    and under multicast each CTA copies its share alone.
  }];
}

def Distribute : KernelPass<"distribute",
    "Replace each fragment and map by the registers and instructions of one thread"> {
  let description = [{
    Afterwards no fragment, map or `alg.load` is left: loops and branches carry f32 registers.
    Refuses a store in which a thread would write part of a byte.
  }];
}

def OrderLaunches : KernelPass<"order-launches",
    "Let a launch overlap the kernels before and after it in its stream"> {
  let description = [{
    In a dependent launch, every role but an `early` one starts by waiting for the previous kernel.
    The next kernel is let in once the loaders have issued their last copy, or at once if there are
    none.
  }];
}

def LowerRings : KernelPass<"lower-rings",
    "Turn rings into shared buffers, mbarriers and each role's place in them"> {
  let description = [{
    A stage is full after each producer and its bytes have arrived, and empty after each consuming
    warp of each CTA that shares it. Of the pipe dialect, only roles and `pipe.barriers` are left.
  }];
}

def LowerRoles : KernelPass<"lower-roles",
    "Initialise the barriers, share out the registers, and branch to each warp's role"> {
  let description = [{
    Afterwards a launch is one program for all its threads, with no pipe op left, and its schedule
    has the number of threads. No role starts before the barriers of its whole cluster are ready.
  }];
}

def AllocateShared : KernelPass<"allocate-shared", "Give each shared buffer its offset"> {
  let description = [{
    Buffers lie end to end, the most strictly aligned first, and the schedule gets their total.
    Refuses a launch that needs more than an SM has.
  }];
}

def OutlineLaunches : KernelPass<"outline-launches",
    "Make each launch a function whose parameters the host computes"> {
  let description = [{
    Each `alg.launch` becomes an `sm90.launch` that uses nothing from outside but its parameters:
    sizes, tensor maps, addresses and strides. Equal ones are passed once.
  }];
}
