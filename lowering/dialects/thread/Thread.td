// The thread dialect: what each thread of a kernel does, in the ops that every target has.

#ifndef OCTILE_LOWERING_THREAD_TD
#define OCTILE_LOWERING_THREAD_TD

include "dsl/alg/AlgBase.td"
include "lowering/dialects/thread/ThreadEnums.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Thread_Dialect : Dialect {
  let name = "thread";
  let cppNamespace = "::octile::thread";
  let summary = "What each thread of a kernel does, in the ops that every target has";
  let description = [{
    Every address, descriptor, count and parity is explicit, and most ops are one PTX instruction.
    The simulator executes this level, and the back end converts it to NVVM. The `sm90` and `sm89`
    dialects add the instructions of one target each.

    Registers are `i1`, `i32`, `i64` and `f32`. A shared address is an `i32` in the CTA's own
    window, and a global address an `i64`. Control flow is `scf.for` and `scf.if`. Arithmetic is
    `arith`, with `math.fma`, `absf`, `sqrt`, `ceil`, `floor` and `copysign`; each of them rounds as
    IEEE 754 says, and nothing is contracted.
  }];
  let dependentDialects = ["::octile::alg::AlgDialect", "::mlir::scf::SCFDialect"];
  let useDefaultTypePrinterParser = 1;
}

def Thread_VariableType : TypeDef<Thread_Dialect, "Variable"> {
  let mnemonic = "variable";
  let summary = "a thread's mutable i32";
}

def Thread_Word : AnyTypeOf<[I32, F32]>;

class Thread_Op<string mnemonic, list<Trait> traits = []> : Op<Thread_Dialect, mnemonic, traits>;

class Thread_NullaryOp<string mnemonic, string what> : Thread_Op<mnemonic> {
  let summary = what;
  let assemblyFormat = "attr-dict";
}

//===----------------------------------------------------------------------===//
// The launch and its parameters
//===----------------------------------------------------------------------===//

def Thread_LaunchOp : Thread_Op<"launch", [IsolatedFromAbove, NoTerminator, SingleBlock]> {
  let summary = "a GPU function, and how the host launches it";
  let description = [{
    The region's arguments are the function's parameters. The host computes them as `parameters`:
    each is an `address`, a `stride`, a `scalar`, an `sm90.tensor_map`, or `i32` arithmetic on the
    kernel's sizes.

    The grid has `min(work, waves * resident)` clusters of `cluster` CTAs, where `resident` is the
    number of clusters that the device holds at once. No work means no launch. The function must fit
    `occupancy` CTAs on an SM, which bounds its registers. A `dependent` function may start while
    the stream's previous kernel still runs.
  }];
  let arguments = (ins StrAttr:$name, I32:$work, Variadic<AnyType>:$parameters, I64Attr:$threads,
                       I64Attr:$cluster, I64Attr:$sharedBytes, I64Attr:$occupancy, I64Attr:$waves,
                       UnitAttr:$dependent);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $name `work` $work (`(` $parameters^ `:` type($parameters) `)`)? attr-dict-with-keyword $region
  }];
  let hasVerifier = 1;
}

def Thread_AddressOp : Thread_Op<"address", [Pure]> {
  let summary = "the global address of a tensor";
  let description = [{
    The caller must make the address and every stride multiples of `alignment` bytes. In return for
    wide loads, a row may be read (never written) up to the next such multiple.
  }];
  let arguments = (ins Alg_TensorType:$tensor, I64Attr:$alignment);
  let results = (outs I64:$result);
  let assemblyFormat = "$tensor `alignment` $alignment attr-dict `:` type($tensor)";
}

def Thread_ScalarOp : Thread_Op<"scalar", [Pure]> {
  let summary = "the bits of a scalar that is passed by value";
  let arguments = (ins Alg_TensorType:$tensor);
  let results = (outs I32:$result);
  let assemblyFormat = "$tensor attr-dict `:` type($tensor)";
}

def Thread_StrideOp : Thread_Op<"stride", [Pure]> {
  let summary = "the bytes between neighbours along an axis that is not the contiguous one";
  let arguments = (ins Alg_TensorType:$tensor, I64Attr:$axis);
  let results = (outs I64:$result);
  let assemblyFormat = "$tensor `axis` $axis attr-dict `:` type($tensor)";
}

//===----------------------------------------------------------------------===//
// Threads and their registers
//===----------------------------------------------------------------------===//

def Thread_SpecialOp : Thread_Op<"special", [Pure]> {
  let summary = "reads a special register";
  let arguments = (ins Thread_Special:$kind);
  let results = (outs I32:$result);
  let assemblyFormat = "$kind attr-dict";
}

def Thread_RoleOp : Thread_Op<"role"> {
  let summary = "names the warp, from here on, in the simulator's reports";
  let arguments = (ins StrAttr:$name);
  let assemblyFormat = "$name attr-dict";
}

def Thread_VariableOp : Thread_Op<"variable"> {
  let summary = "declares a register that can be assigned, such as a place in a ring";
  let arguments = (ins I32:$initial);
  let results = (outs Thread_VariableType:$result);
  let assemblyFormat = "$initial attr-dict";
}

def Thread_GetOp : Thread_Op<"get", [MemoryEffects<[MemRead]>]> {
  let summary = "reads a variable";
  let arguments = (ins Thread_VariableType:$variable);
  let results = (outs I32:$result);
  let assemblyFormat = "$variable attr-dict";
}

def Thread_SetOp : Thread_Op<"set"> {
  let summary = "assigns a variable";
  let arguments = (ins Thread_VariableType:$variable, I32:$value);
  let assemblyFormat = "$variable `,` $value attr-dict";
}

def Thread_PinOp : Thread_Op<"pin"> {
  let summary = "passes values through, and keeps the back end from computing them any later";
  let description = [{
    Unpinned, LLVM sinks a promotion below the next `wgmma`, which costs a second partial.
  }];
  let arguments = (ins Variadic<F32>:$values);
  let results = (outs Variadic<F32>:$pinned);
  let assemblyFormat = "$values attr-dict `:` type($pinned)";
  let hasVerifier = 1;
}

def Thread_ShuffleOp : Thread_Op<"shuffle", [AllTypesMatch<["value", "result"]>]> {
  let summary = "shfl.sync over the whole warp";
  let description = "Each run of `width` lanes, a power of two, shuffles among itself.";
  let arguments = (ins Thread_ShuffleKind:$kind, Thread_Word:$value, I32:$lane,
                       DefaultValuedAttr<I64Attr, "32">:$width);
  let results = (outs Thread_Word:$result);
  let assemblyFormat = "$kind $value `,` $lane (`width` $width^)? attr-dict `:` type($value)";
}

def Thread_ReduxOp : Thread_Op<"redux"> {
  let summary = "redux.sync: the sum or the signed maximum over the whole warp, in every lane";
  let description = [{
    ```mlir
    %count = thread.redux sum %own
    ```
  }];
  let arguments = (ins Alg_Combiner:$combiner, I32:$value);
  let results = (outs I32:$result);
  let assemblyFormat = "$combiner $value attr-dict";
}

def Thread_VoteAllOp : Thread_Op<"vote_all"> {
  let summary = "vote.sync.all over the whole warp";
  let arguments = (ins I1:$value);
  let results = (outs I1:$result);
  let assemblyFormat = "$value attr-dict";
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

def Thread_PackOp : Thread_Op<"pack", [Pure]> {
  let summary = "cvt.rn: two numbers as e4m3, e5m2, bf16 or f16, the first in the low bits";
  let description = "FP8 saturates to its largest finite value, and leaves the top 16 bits zero.";
  let arguments = (ins Alg_Format:$format, F32:$low, F32:$high);
  let results = (outs I32:$result);
  let assemblyFormat = "$format $low `,` $high attr-dict";
  let hasVerifier = 1;
}

def Thread_UnpackOp : Thread_Op<"unpack", [Pure]> {
  let summary = "the inverse of `pack`; for FP8, the top 16 bits are ignored";
  let arguments = (ins Alg_Format:$format, I32:$word);
  let results = (outs F32:$low, F32:$high);
  let assemblyFormat = "$format $word attr-dict";
  let hasVerifier = 1;
}

def Thread_ApproximateOp : Thread_Op<"approximate", [Pure]> {
  let summary = "ex2, lg2, rcp or rsqrt as .approx.f32, or as .approx.ftz.f32 with `flush`";
  let arguments = (ins Thread_Function:$function, F32:$value, UnitAttr:$flush);
  let results = (outs F32:$result);
  let assemblyFormat = "$function $value (`flush` $flush^)? attr-dict";
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

def Thread_AllocOp : Thread_Op<"alloc"> {
  let summary = "the shared address of a named buffer";
  let description = [{
    Buffers live as long as the CTA. `offset` counts from the start of dynamic shared memory, which
    is aligned to 1024 bytes.

    ```mlir
    %a = thread.alloc "a" bytes 65536 alignment 1024 offset 0
    ```
  }];
  let arguments = (ins StrAttr:$name, I64Attr:$bytes, I64Attr:$alignment,
                       OptionalAttr<I64Attr>:$offset);
  let results = (outs I32:$result);
  let assemblyFormat = "$name `bytes` $bytes `alignment` $alignment (`offset` $offset^)? attr-dict";
}

// Accesses move 1, 2, 4, 8 or 16 naturally aligned bytes. Under 4, they are the low bits of an i32.
class Thread_LoadOp<string mnemonic, Type address>
    : Thread_Op<mnemonic, [MemoryEffects<[MemRead]>]> {
  let arguments = (ins address:$address, I64Attr:$bytes);
  let results = (outs Variadic<Thread_Word>:$words);
  let assemblyFormat = "$address `bytes` $bytes attr-dict `:` type($words)";
  let hasVerifier = 1;
}

class Thread_StoreOp<string mnemonic, Type address> : Thread_Op<mnemonic> {
  let arguments = (ins address:$address, I64Attr:$bytes, Variadic<Thread_Word>:$words);
  let assemblyFormat = "$address `bytes` $bytes `,` $words attr-dict `:` type($words)";
  let hasVerifier = 1;
}

def Thread_LoadGlobalOp : Thread_LoadOp<"load_global", I64> { let summary = "ld.global"; }
def Thread_LoadSharedOp : Thread_LoadOp<"load_shared", I32> { let summary = "ld.shared"; }
def Thread_StoreGlobalOp : Thread_StoreOp<"store_global", I64> { let summary = "st.global"; }
def Thread_StoreSharedOp : Thread_StoreOp<"store_shared", I32> { let summary = "st.shared"; }

def Thread_AddGlobalOp : Thread_StoreOp<"add_global", I64> {
  let summary = "red.global.add: adds each word atomically, flushing subnormal floats";
}

def Thread_AssertOp : Thread_Op<"assert"> {
  let summary = "trap, unless the condition holds. Only the simulator can give the message";
  let arguments = (ins I1:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict";
}

def Thread_PrefetchOp : Thread_Op<"prefetch"> {
  let summary = "prefetch.global.L2: brings what lies at a global address into the L2 cache";
  let arguments = (ins I64:$address);
  let assemblyFormat = "$address attr-dict";
}

//===----------------------------------------------------------------------===//
// Synchronisation
//===----------------------------------------------------------------------===//

def Thread_SyncWarpOp : Thread_NullaryOp<"sync_warp", "bar.warp.sync over the whole warp">;

def Thread_SyncThreadsOp : Thread_Op<"sync_threads"> {
  let summary = "bar.sync on a named barrier";
  let arguments = (ins I64Attr:$id, I64Attr:$threads);
  let assemblyFormat = "$id `threads` $threads attr-dict";
}

def Thread_BarrierInitOp : Thread_Op<"barrier_init"> {
  let summary = "mbarrier.init";
  let arguments = (ins I32:$barrier, I64Attr:$count);
  let assemblyFormat = "$barrier `count` $count attr-dict";
}

def Thread_BarrierArriveOp : Thread_Op<"barrier_arrive"> {
  let summary = "mbarrier.arrive";
  let arguments = (ins I32:$barrier);
  let assemblyFormat = "$barrier attr-dict";
}

def Thread_BarrierWaitOp : Thread_Op<"barrier_wait"> {
  let summary = "waits until an mbarrier's phase of that parity has completed";
  let arguments = (ins I32:$barrier, I32:$parity);
  let assemblyFormat = "$barrier `parity` $parity attr-dict";
}

def Thread_FlagRaiseOp : Thread_Op<"flag_raise"> {
  let summary = "st.release.gpu: raises the 8-byte flag at a global address";
  let description = [{
    A flag is raised while it holds `kRaisedFlag`, and lowered while it holds anything else. So the
    memory needs no clearing, provided that each launch takes every flag that it raises.
  }];
  let arguments = (ins I64:$address);
  let assemblyFormat = "$address attr-dict";
}

def Thread_FlagTakeOp : Thread_Op<"flag_take"> {
  let summary = "ld.acquire.gpu, repeated by the whole warp until a flag is raised; then lowers it";
  let description = "Only a CTA with a lower number is sure to have started, so wait for no other.";
  let arguments = (ins I64:$address);
  let assemblyFormat = "$address attr-dict";
}

//===----------------------------------------------------------------------===//
// cp.async. It writes through the generic proxy, so a WGMMA needs a proxy fence before it reads.
//===----------------------------------------------------------------------===//

def Thread_CopyOp : Thread_Op<"copy"> {
  let summary = "cp.async: starts to copy 4, 8 or 16 aligned bytes from global to shared memory";
  let description = [{
    Only the first `present` bytes are read, and the rest are zeros. With none, `source` may be
    anything. A copy of 16 bytes bypasses the L1 cache.

    ```mlir
    thread.copy %source to %address bytes 16 present %count
    ```
  }];
  let arguments = (ins I64:$source, I32:$address, I64Attr:$bytes, I32:$present);
  let assemblyFormat = "$source `to` $address `bytes` $bytes `present` $present attr-dict";
  let hasVerifier = 1;
}

def Thread_CopyArriveOp : Thread_Op<"copy_arrive"> {
  let summary = "cp.async.mbarrier.arrive.noinc: arrives when the thread's earlier copies land";
  let description = [{
    ```mlir
    thread.copy_arrive %full
    ```
  }];
  let arguments = (ins I32:$barrier);
  let assemblyFormat = "$barrier attr-dict";
}

def Thread_CopyWaitOp : Thread_NullaryOp<"copy_wait", "cp.async.wait_all">;

#endif // OCTILE_LOWERING_THREAD_TD
