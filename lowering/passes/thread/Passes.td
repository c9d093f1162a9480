// The passes that lower to what each thread does.
//
// The examples are abridged: they leave out types, constants and the ops that do not change.

include "lowering/passes/KernelPass.td"

def OrderLaunches : KernelPass<"order-launches",
    "Let a launch overlap the kernels before and after it in its stream"> {
  let description = [{
    In a dependent launch, every role but an `early` one waits for the previous kernel before it
    writes a tensor, or reads one that the previous launch may write.
    The next kernel is released once the loaders have issued their last copy, or at once if there
    are no loaders.

    ```mlir
    pipe.role "consumer" warps 4 { ... }
    pipe.role "loader" warps 1 solo { ... }
    ```
    becomes
    ```mlir
    pipe.role "consumer" warps 4 { sm90.grid_wait ... }
    pipe.role "loader" warps 1 solo { sm90.grid_wait ... sm90.grid_release }
    ```
  }];
}

def HoistReciprocals : KernelPass<"hoist-reciprocals",
    "Make division cheap where it runs at every point"> {
  let description = [{
    A divisor that many points share is inverted once, into two floats that hold 43 bits, so that a
    quotient is almost always the IEEE one. A divisor that changes at every point gets the two-ulp
    division. A `pinned` one stays IEEE's. Leaving out the scaling of very large and very small
    divisors,

    ```mlir
    %quotient = arith.divf %value, %divisor : f32
    ```
    becomes
    ```mlir
    %estimate = thread.approximate reciprocal %divisor flush
    ... // %high and %low, which depend on %divisor alone
    %small = arith.mulf %value, %low : f32
    %quotient = math.fma %value, %high, %small : f32
    ```
  }];
}

def ExpandMath : KernelPass<"expand-math",
    "Rewrite mathematical functions and roundings as ops that Hopper has"> {
  let description = [{
    Afterwards no `alg.round` is left, and of `math` only the ops that the thread level allows. Each
    expansion is free of branches, and right for NaN and infinities. A product whose only use is an
    addition is fused with it, unless it is `pinned`.

    ```mlir
    %rounded = alg.round %value to e4m3
    ```
    becomes
    ```mlir
    %packed = thread.pack e4m3 %value, %zero
    %rounded, %unused = thread.unpack e4m3 %packed
    ```
  }];
}

def LowerGroupTables : KernelPass<"lower-group-tables",
    "Build the table of each group's first tile in shared memory, and search it"> {
  let description = [{
    The threads of the computing role count the tiles of a few groups each, and take the prefix sums
    together. The other roles wait for that. A search then takes logarithmic time, and an empty group
    costs nothing. With more groups than slots, it ends with a walk through the slot's groups.

    ```mlir
    %table, %total = tile.group_table of %c4 { ... }
    %group, %place = tile.find_group %tile in %table
    ```
    becomes, in a role that waits,
    ```mlir
    thread.barrier_wait %ready parity %c0
    %total = thread.load_shared %last_word bytes 4 : i32
    %start_1 = thread.load_shared %slot_1 bytes 4 : i32
    %before_1 = arith.cmpi sge, %tile, %start_1 : i32
    ... // and so for slots 2 and 3; %group counts those that hold
    ```
  }];
}

def LowerCopies : KernelPass<"lower-copies", "Turn async gathers into cp.async copies"> {
  let description = [{
    Eight neighbouring lanes copy an operand's row into its swizzled place, and each scale is a copy
    of its own. What does not change along the sum, such as a row's token, is loaded once for a tile.
    A target without TMA copies its fetches so too. With one warp,

    ```mlir
    scf.for %k = %c0 to %K step %c128 {
      %x = tile.gather async [%k, %row] : !tile.operand<8, e4m3> { ... alg.load %token[%m] ... }
      pipe.put %x in %buffer
    }
    ```
    becomes
    ```mlir
    %own = alg.load %token[%row_of_lane]
    scf.for %k = %c0 to %K step %c128 {
      %t = thread.shuffle index %own, %c0 width 8
      thread.copy %piece_of_row_t to %swizzled bytes 16 present %inside
      ... // and so for the other four rows
    }
    ```
  }];
  let dependentDialects = ["::octile::pipe::PipeDialect", "::octile::sm89::Sm89Dialect",
                           "::octile::sm90::Sm90Dialect"];
}

def LowerTransfers : KernelPass<"lower-transfers",
    "Turn fetches into TMA copies, and gathers into loads that run several k-blocks ahead"> {
  let description = [{
    Afterwards no `tile.fetch` or `tile.gather` is left. A copy is cut into boxes of at most 256
    rows, and under multicast each CTA copies only its share.

    ```mlir
    %x = tile.fetch %a[%c0, %k] box [384, 128]
    pipe.put %x in %buffer
    ```
    becomes
    ```mlir
    %map = sm90.tensor_map %a axes [1, 0] box [128, 192] swizzle 128
    %address = pipe.address %buffer
    sm90.tma_load %map[%k, %c0] to %address barrier %barrier
    sm90.tma_load %map[%k, %c192] to %second_half barrier %barrier
    ```
  }];
}

def Distribute : KernelPass<"distribute",
    "Replace each fragment and map by the registers and instructions of one thread"> {
  let description = [{
    Afterwards no fragment, map or `alg.load` is left: loops and branches carry f32 registers.
    Refuses a store in which a thread would write part of a byte. A 64 x 8 fragment is four
    registers in each thread, so

    ```mlir
    %pending = tile.issue %x, %y at [0, 0, 0] depth 128
    %partial = tile.wait %pending
    %next = tile.promote %acc, %partial
    ```
    becomes
    ```mlir
    sm90.wgmma_fence
    %first = sm90.wgmma e4m3 %x, e4m3 %y layout 1073741888 slot 0 : <8>
    ... // three more, each into the one before
    sm90.wgmma_commit
    sm90.wgmma_wait 0
    %partial:4 = sm90.wgmma_read %last : <8> -> f32, f32, f32, f32
    %next_0 = arith.addf %acc_0, %partial#0 : f32
    ... // and so for the other three registers
    ```
  }];
  let dependentDialects = ["::octile::pipe::PipeDialect", "::octile::sm89::Sm89Dialect",
                           "::octile::sm90::Sm90Dialect"];
}

def LowerRings : KernelPass<"lower-rings",
    "Turn rings into shared buffers, mbarriers and each role's place in them"> {
  let description = [{
    A stage is full once each producer and its bytes have arrived, and empty once each consuming
    warp has, in each CTA that shares it. Of the pipe dialect, only roles and `pipe.barriers` are
    left. With two producers and eight consuming warps,

    ```mlir
    %ring = pipe.ring stages 3 sharers 1 [!tile.operand<64, e4m3>] names ["a"]
    %stage, %x = pipe.consume %ring
    pipe.release %stage
    ```
    becomes
    ```mlir
    %memory = thread.alloc "a" bytes 24576 alignment 1024
    %full = pipe.barriers "full" count 3 arrivals 2
    %empty = pipe.barriers "empty" count 3 arrivals 8
    thread.barrier_wait %full_of_stage parity %parity
    thread.sync_warp
    scf.if %is_first_lane { thread.barrier_arrive %empty_of_stage }
    ```
  }];
}

def LowerRoles : KernelPass<"lower-roles",
    "Initialise the barriers, share out the registers, and branch to each warp's role"> {
  let description = [{
    Afterwards a launch is one program for all its threads, with no pipe op left, and its schedule
    has the number of threads. No role starts before the barriers of its whole cluster are ready.

    ```mlir
    %full = pipe.barriers "full" count 1 arrivals 3
    pipe.role "consumer" warps 4 { ... }
    pipe.role "loader" warps 1 solo { ... }
    ```
    becomes
    ```mlir
    %full = thread.alloc "full" bytes 8 alignment 8
    scf.if %is_elected { thread.barrier_init %full count 3  sm90.fence barrier_init }
    thread.sync_threads 0 threads 256
    scf.if %warp_from_4 {
      sm90.set_registers 40
      scf.if %warp_below_5 { thread.role "loader" ... }
    } else {
      sm90.set_registers increase 232
      thread.role "consumer" ...
    }
    ```
  }];
}

def LegalizeOps : KernelPass<"legalize-ops", "Replace the small ops that the target lacks"> {
  let description = [{
    Afterwards the kernel's target can run every op. For sm_89, which has no async proxy,

    ```mlir
    sm90.fence async_proxy
    %one = sm90.elect
    thread.add_global %address bytes 8, %x, %y : f32, f32
    ```
    becomes
    ```mlir
    %one = arith.cmpi eq, %lane, %c0 : i32
    thread.add_global %address bytes 4, %x : f32
    thread.add_global %next bytes 4, %y : f32
    ```
  }];
}

def JoinLaunches : KernelPass<"join-launches", "Make one program of the launches that share a grid"> {
  let description = [{
    resolve-schedule marks a launch as `joined` if it needs nothing from the ones before it, and has
    the same CTAs. Afterwards the first CTAs of one grid do one part, and the next ones the other.

    ```mlir
    alg.launch { %number, %count = tile.worker of %few ... }
    alg.launch attributes {joined} { %number, %count = tile.worker of %many ... }
    ```
    becomes
    ```mlir
    alg.launch {
      %number, %count = tile.worker of %few_plus_many
      scf.for %tile = %number to %few step %count { ... }
      scf.for %tile = %number_minus_few to %many step %count { ... }
    }
    ```
  }];
}

def AllocateShared : KernelPass<"allocate-shared", "Give each shared buffer its offset"> {
  let description = [{
    Buffers lie end to end, the most strictly aligned first, and the schedule gets their total.
    Refuses a launch that needs more than an SM has.

    ```mlir
    thread.alloc "scales" bytes 256 alignment 128
    thread.alloc "a" bytes 8192 alignment 1024
    ```
    becomes
    ```mlir
    thread.alloc "scales" bytes 256 alignment 128 offset 8192
    thread.alloc "a" bytes 8192 alignment 1024 offset 0
    ```
  }];
}

def OutlineLaunches : KernelPass<"outline-launches",
    "Make each launch a function whose parameters the host computes"> {
  let description = [{
    Each `alg.launch` becomes an `thread.launch` that uses nothing from outside but its parameters:
    sizes, scalars, tensor maps, addresses and strides. Equal ones are passed once.

    ```mlir
    alg.launch {
      %number, %count = tile.worker of %work
      %address = thread.address %d alignment 16
      thread.store_global %address bytes 4, %number : i32
    }
    ```
    becomes
    ```mlir
    %address = thread.address %d alignment 16
    thread.launch "octile_fill_0_0" work %work(%address : i64) {
    ^bb0(%parameter: i64):
      %number = thread.special cta
      thread.store_global %parameter bytes 4, %number : i32
    }
    ```
  }];
}
