// The sm90 dialect: what each thread of a Hopper kernel does.

#ifndef OCTILE_LOWERING_SM90_TD
#define OCTILE_LOWERING_SM90_TD

include "dsl/alg/AlgBase.td"
include "lowering/dialects/sm90/Sm90Enums.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Sm90_Dialect : Dialect {
  let name = "sm90";
  let cppNamespace = "::octile::sm90";
  let summary = "What each thread of a Hopper kernel does";
  let description = [{
    Every address, descriptor, count and parity is explicit, and most ops are one PTX instruction.
    The simulator executes this level, and the back end converts it to NVVM.

    Registers are `i1`, `i32`, `i64` and `f32`. A shared address is an `i32` in the CTA's own
    window, and a global address an `i64`. Control flow is `scf.for` and `scf.if`. Arithmetic is
    `arith`, with `math.fma`, `absf`, `sqrt`, `ceil`, `floor` and `copysign`; each of them rounds as
    IEEE 754 says, and nothing is contracted.
  }];
  let dependentDialects = ["::octile::alg::AlgDialect", "::mlir::scf::SCFDialect"];
  let useDefaultTypePrinterParser = 1;
}

class Sm90_Type<string name, string keyword> : TypeDef<Sm90_Dialect, name> {
  let mnemonic = keyword;
}

def Sm90_MapType : Sm90_Type<"Map", "map"> { let summary = "a TMA tensor map"; }

def Sm90_VariableType : Sm90_Type<"Variable", "variable"> {
  let summary = "a thread's mutable i32";
}

def Sm90_PendingType : Sm90_Type<"Pending", "pending"> {
  let summary = "the registers of a 64-row accumulator while the tensor cores own them";
  let parameters = (ins "unsigned":$columns);
  let assemblyFormat = "`<` $columns `>`";
  let extraClassDeclaration = "unsigned getRegisters() const { return getColumns() / 2; }";
}

def Sm90_Word : AnyTypeOf<[I32, F32]>;

class Sm90_Op<string mnemonic, list<Trait> traits = []> : Op<Sm90_Dialect, mnemonic, traits>;

class Sm90_NullaryOp<string mnemonic, string what> : Sm90_Op<mnemonic> {
  let summary = what;
  let assemblyFormat = "attr-dict";
}

//===----------------------------------------------------------------------===//
// The launch and its parameters
//===----------------------------------------------------------------------===//

def Sm90_LaunchOp : Sm90_Op<"launch", [IsolatedFromAbove, NoTerminator, SingleBlock]> {
  let summary = "a GPU function, and how the host launches it";
  let description = [{
    The region's arguments are the function's parameters. The host computes them as `parameters`:
    each is a `tensor_map`, an `address`, a `stride`, a `scalar`, or `i32` arithmetic on the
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

def Sm90_TensorMapOp : Sm90_Op<"tensor_map", [Pure]> {
  let summary = "a tensor map, built on the host";
  let description = [{
    Dimension `i` of the map is axis `axes[i]` of the tensor, and `axes[0]` is the contiguous one.
    `swizzle` is 0, 32, 64 or 128 bytes. Reads outside the tensor give zeros. Writes there are
    dropped, except that a row is written up to the next multiple of 16 bytes.

    Along dimension `trim`, the box's outermost that is over one element thick, the host cuts the
    box down to the tensor's extent (for dimension 0, rounded up to 16 bytes). A load then counts
    fewer bytes, and leaves the rest of the whole box's buffer undefined. `strided` is as for
    `alg.load`: the map then holds only those elements of the axis.

    ```mlir
    %map = sm90.tensor_map %a axes [1, 0] box [128, 64] swizzle 128 : <e4m3, 2>
    ```
  }];
  let arguments = (ins Alg_TensorType:$tensor, DenseI64ArrayAttr:$axes, DenseI64ArrayAttr:$box,
                       I64Attr:$swizzle, OptionalAttr<I64Attr>:$trim,
                       OptionalAttr<DenseI64ArrayAttr>:$strided);
  let results = (outs Sm90_MapType:$result);
  let assemblyFormat = [{
    $tensor `axes` $axes `box` $box `swizzle` $swizzle (`trim` $trim^)? (`strided` $strided^)?
    attr-dict `:` type($tensor)
  }];
  let hasVerifier = 1;
}

def Sm90_AddressOp : Sm90_Op<"address", [Pure]> {
  let summary = "the global address of a tensor";
  let description = [{
    The caller must make the address and every stride multiples of `alignment` bytes. In return for
    wide loads, a row may be read (never written) up to the next such multiple.
  }];
  let arguments = (ins Alg_TensorType:$tensor, I64Attr:$alignment);
  let results = (outs I64:$result);
  let assemblyFormat = "$tensor `alignment` $alignment attr-dict `:` type($tensor)";
}

def Sm90_ScalarOp : Sm90_Op<"scalar", [Pure]> {
  let summary = "the bits of a scalar that is passed by value";
  let arguments = (ins Alg_TensorType:$tensor);
  let results = (outs I32:$result);
  let assemblyFormat = "$tensor attr-dict `:` type($tensor)";
}

def Sm90_StrideOp : Sm90_Op<"stride", [Pure]> {
  let summary = "the bytes between neighbours along an axis that is not the contiguous one";
  let arguments = (ins Alg_TensorType:$tensor, I64Attr:$axis);
  let results = (outs I64:$result);
  let assemblyFormat = "$tensor `axis` $axis attr-dict `:` type($tensor)";
}

//===----------------------------------------------------------------------===//
// Threads and their registers
//===----------------------------------------------------------------------===//

def Sm90_SpecialOp : Sm90_Op<"special", [Pure]> {
  let summary = "reads a special register";
  let arguments = (ins Sm90_Special:$kind);
  let results = (outs I32:$result);
  let assemblyFormat = "$kind attr-dict";
}

def Sm90_RoleOp : Sm90_Op<"role"> {
  let summary = "names the warp, from here on, in the simulator's reports";
  let arguments = (ins StrAttr:$name);
  let assemblyFormat = "$name attr-dict";
}

def Sm90_SetRegistersOp : Sm90_Op<"set_registers"> {
  let summary = "setmaxnreg: grows or shrinks each thread's registers, across a warpgroup";
  let arguments = (ins I64Attr:$count, UnitAttr:$increase);
  let assemblyFormat = "(`increase` $increase^)? $count attr-dict";
}

def Sm90_VariableOp : Sm90_Op<"variable"> {
  let summary = "declares a register that can be assigned, such as a place in a ring";
  let arguments = (ins I32:$initial);
  let results = (outs Sm90_VariableType:$result);
  let assemblyFormat = "$initial attr-dict";
}

def Sm90_GetOp : Sm90_Op<"get", [MemoryEffects<[MemRead]>]> {
  let summary = "reads a variable";
  let arguments = (ins Sm90_VariableType:$variable);
  let results = (outs I32:$result);
  let assemblyFormat = "$variable attr-dict";
}

def Sm90_SetOp : Sm90_Op<"set"> {
  let summary = "assigns a variable";
  let arguments = (ins Sm90_VariableType:$variable, I32:$value);
  let assemblyFormat = "$variable `,` $value attr-dict";
}

def Sm90_PinOp : Sm90_Op<"pin"> {
  let summary = "passes values through, and keeps the back end from computing them any later";
  let description = [{
    Unpinned, LLVM sinks a promotion below the next `wgmma`, which costs a second partial.
  }];
  let arguments = (ins Variadic<F32>:$values);
  let results = (outs Variadic<F32>:$pinned);
  let assemblyFormat = "$values attr-dict `:` type($pinned)";
  let hasVerifier = 1;
}

def Sm90_ElectOp : Sm90_Op<"elect"> {
  let summary = "elect.sync: true in one lane of the warp, the same one each time";
  let results = (outs I1:$result);
  let assemblyFormat = "attr-dict";
}

def Sm90_ShuffleOp : Sm90_Op<"shuffle", [AllTypesMatch<["value", "result"]>]> {
  let summary = "shfl.sync over the whole warp";
  let description = "Each run of `width` lanes, a power of two, shuffles among itself.";
  let arguments = (ins Sm90_ShuffleKind:$kind, Sm90_Word:$value, I32:$lane,
                       DefaultValuedAttr<I64Attr, "32">:$width);
  let results = (outs Sm90_Word:$result);
  let assemblyFormat = "$kind $value `,` $lane (`width` $width^)? attr-dict `:` type($value)";
}

def Sm90_ReduxOp : Sm90_Op<"redux"> {
  let summary = "redux.sync: the sum or the signed maximum over the whole warp, in every lane";
  let description = [{
    ```mlir
    %count = sm90.redux sum %own
    ```
  }];
  let arguments = (ins Alg_Combiner:$combiner, I32:$value);
  let results = (outs I32:$result);
  let assemblyFormat = "$combiner $value attr-dict";
}

def Sm90_VoteAllOp : Sm90_Op<"vote_all"> {
  let summary = "vote.sync.all over the whole warp";
  let arguments = (ins I1:$value);
  let results = (outs I1:$result);
  let assemblyFormat = "$value attr-dict";
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

def Sm90_PackOp : Sm90_Op<"pack", [Pure]> {
  let summary = "cvt.rn: two numbers as e4m3, e5m2, bf16 or f16, the first in the low bits";
  let description = "FP8 saturates to its largest finite value, and leaves the top 16 bits zero.";
  let arguments = (ins Alg_Format:$format, F32:$low, F32:$high);
  let results = (outs I32:$result);
  let assemblyFormat = "$format $low `,` $high attr-dict";
  let hasVerifier = 1;
}

def Sm90_UnpackOp : Sm90_Op<"unpack", [Pure]> {
  let summary = "the inverse of `pack`; for FP8, the top 16 bits are ignored";
  let arguments = (ins Alg_Format:$format, I32:$word);
  let results = (outs F32:$low, F32:$high);
  let assemblyFormat = "$format $word attr-dict";
  let hasVerifier = 1;
}

def Sm90_ApproximateOp : Sm90_Op<"approximate", [Pure]> {
  let summary = "ex2, lg2, rcp or rsqrt as .approx.f32, or as .approx.ftz.f32 with `flush`";
  let arguments = (ins Sm90_Function:$function, F32:$value, UnitAttr:$flush);
  let results = (outs F32:$result);
  let assemblyFormat = "$function $value (`flush` $flush^)? attr-dict";
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

def Sm90_AllocOp : Sm90_Op<"alloc"> {
  let summary = "the shared address of a named buffer";
  let description = [{
    Buffers live as long as the CTA. `offset` counts from the start of dynamic shared memory, which
    is aligned to 1024 bytes.

    ```mlir
    %a = sm90.alloc "a" bytes 65536 alignment 1024 offset 0
    ```
  }];
  let arguments = (ins StrAttr:$name, I64Attr:$bytes, I64Attr:$alignment,
                       OptionalAttr<I64Attr>:$offset);
  let results = (outs I32:$result);
  let assemblyFormat = "$name `bytes` $bytes `alignment` $alignment (`offset` $offset^)? attr-dict";
}

// Accesses move 1, 2, 4, 8 or 16 naturally aligned bytes. Under 4, they are the low bits of an i32.
class Sm90_LoadOp<string mnemonic, Type address> : Sm90_Op<mnemonic, [MemoryEffects<[MemRead]>]> {
  let arguments = (ins address:$address, I64Attr:$bytes);
  let results = (outs Variadic<Sm90_Word>:$words);
  let assemblyFormat = "$address `bytes` $bytes attr-dict `:` type($words)";
  let hasVerifier = 1;
}

class Sm90_StoreOp<string mnemonic, Type address> : Sm90_Op<mnemonic> {
  let arguments = (ins address:$address, I64Attr:$bytes, Variadic<Sm90_Word>:$words);
  let assemblyFormat = "$address `bytes` $bytes `,` $words attr-dict `:` type($words)";
  let hasVerifier = 1;
}

def Sm90_LoadGlobalOp : Sm90_LoadOp<"load_global", I64> { let summary = "ld.global"; }
def Sm90_LoadSharedOp : Sm90_LoadOp<"load_shared", I32> { let summary = "ld.shared"; }
def Sm90_StoreGlobalOp : Sm90_StoreOp<"store_global", I64> { let summary = "st.global"; }
def Sm90_StoreSharedOp : Sm90_StoreOp<"store_shared", I32> { let summary = "st.shared"; }

def Sm90_AddGlobalOp : Sm90_StoreOp<"add_global", I64> {
  let summary = "red.global.add: adds each word atomically, flushing subnormal floats";
}

def Sm90_AssertOp : Sm90_Op<"assert"> {
  let summary = "trap, unless the condition holds. Only the simulator can give the message";
  let arguments = (ins I1:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict";
}

def Sm90_PrefetchOp : Sm90_Op<"prefetch"> {
  let summary = "prefetch.global.L2: brings what lies at a global address into the L2 cache";
  let arguments = (ins I64:$address);
  let assemblyFormat = "$address attr-dict";
}

def Sm90_StoreMatrixOp : Sm90_Op<"store_matrix"> {
  let summary = "stmatrix: 1, 2 or 4 matrices of 8 x 8 16-bit elements";
  let arguments = (ins I32:$address, Variadic<I32>:$words, UnitAttr:$transpose);
  let assemblyFormat = "(`transpose` $transpose^)? $address `,` $words attr-dict";
  let hasVerifier = 1;
}

def Sm90_StoreRemoteOp : Sm90_Op<"store_remote"> {
  let summary = "st.async: 1, 2 or 4 words to the shared memory of CTA `rank`, counted on its barrier";
  let arguments = (ins I32:$rank, I32:$address, I32:$barrier, Variadic<F32>:$words);
  let assemblyFormat = "`rank` $rank `address` $address `barrier` $barrier `,` $words attr-dict";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Synchronisation
//===----------------------------------------------------------------------===//

def Sm90_SyncWarpOp : Sm90_NullaryOp<"sync_warp", "bar.warp.sync over the whole warp">;

def Sm90_SyncThreadsOp : Sm90_Op<"sync_threads"> {
  let summary = "bar.sync on a named barrier";
  let arguments = (ins I64Attr:$id, I64Attr:$threads);
  let assemblyFormat = "$id `threads` $threads attr-dict";
}

def Sm90_ClusterArriveOp : Sm90_NullaryOp<"cluster_arrive", "barrier.cluster.arrive.relaxed.aligned">;
def Sm90_ClusterWaitOp : Sm90_NullaryOp<"cluster_wait", "barrier.cluster.wait.aligned">;

def Sm90_FenceOp : Sm90_Op<"fence"> {
  let summary = "orders this thread's earlier writes before the async proxy, or before the cluster";
  let arguments = (ins Sm90_FenceKind:$kind);
  let assemblyFormat = "$kind attr-dict";
}

def Sm90_BarrierInitOp : Sm90_Op<"barrier_init"> {
  let summary = "mbarrier.init";
  let arguments = (ins I32:$barrier, I64Attr:$count);
  let assemblyFormat = "$barrier `count` $count attr-dict";
}

def Sm90_BarrierArriveOp : Sm90_Op<"barrier_arrive", [AttrSizedOperandSegments]> {
  let summary = "mbarrier.arrive, here or in CTA `rank`; a local one may also expect bytes";
  let arguments = (ins I32:$barrier, Optional<I32>:$rank, Optional<I32>:$expect);
  let assemblyFormat = "$barrier (`rank` $rank^)? (`expect` $expect^)? attr-dict";
  let hasVerifier = 1;
}

def Sm90_BarrierWaitOp : Sm90_Op<"barrier_wait"> {
  let summary = "mbarrier.try_wait.parity, repeated until the phase of that parity has completed";
  let arguments = (ins I32:$barrier, I32:$parity);
  let assemblyFormat = "$barrier `parity` $parity attr-dict";
}

def Sm90_FlagRaiseOp : Sm90_Op<"flag_raise"> {
  let summary = "st.release.gpu: raises the 8-byte flag at a global address";
  let description = [{
    A flag is raised while it holds `kRaisedFlag`, and lowered while it holds anything else. So the
    memory needs no clearing, provided that each launch takes every flag that it raises.
  }];
  let arguments = (ins I64:$address);
  let assemblyFormat = "$address attr-dict";
}

def Sm90_FlagTakeOp : Sm90_Op<"flag_take"> {
  let summary = "ld.acquire.gpu, repeated by the whole warp until a flag is raised; then lowers it";
  let description = "Only a CTA with a lower number is sure to have started, and may be waited for.";
  let arguments = (ins I64:$address);
  let assemblyFormat = "$address attr-dict";
}

def Sm90_GridWaitOp : Sm90_NullaryOp<"grid_wait",
    "griddepcontrol.wait: global memory may be touched only after this, in a dependent launch">;
def Sm90_GridReleaseOp : Sm90_NullaryOp<"grid_release", "griddepcontrol.launch_dependents">;

//===----------------------------------------------------------------------===//
// cp.async. It writes through the generic proxy, so a WGMMA needs a proxy fence before it reads.
//===----------------------------------------------------------------------===//

def Sm90_CopyOp : Sm90_Op<"copy"> {
  let summary = "cp.async: starts to copy 4, 8 or 16 aligned bytes from global to shared memory";
  let description = [{
    Only the first `present` bytes are read, and the rest are zeros. With none, `source` may be
    anything. A copy of 16 bytes bypasses the L1 cache.

    ```mlir
    sm90.copy %source to %address bytes 16 present %count
    ```
  }];
  let arguments = (ins I64:$source, I32:$address, I64Attr:$bytes, I32:$present);
  let assemblyFormat = "$source `to` $address `bytes` $bytes `present` $present attr-dict";
  let hasVerifier = 1;
}

def Sm90_CopyArriveOp : Sm90_Op<"copy_arrive"> {
  let summary = "cp.async.mbarrier.arrive.noinc: arrives once the thread's earlier copies have landed";
  let description = [{
    ```mlir
    sm90.copy_arrive %full
    ```
  }];
  let arguments = (ins I32:$barrier);
  let assemblyFormat = "$barrier attr-dict";
}

def Sm90_CopyWaitOp : Sm90_NullaryOp<"copy_wait", "cp.async.wait_all">;

//===----------------------------------------------------------------------===//
// TMA. Coordinates follow the map's dimensions, and the first must fall on 16 bytes.
//===----------------------------------------------------------------------===//

def Sm90_TmaLoadOp : Sm90_Op<"tma_load", [AttrSizedOperandSegments]> {
  let summary = "copies a box to shared memory, here or in each CTA of the `multicast` mask";
  let arguments = (ins Sm90_MapType:$map, Variadic<I32>:$coordinates, I32:$address, I32:$barrier,
                       Optional<I32>:$multicast);
  let assemblyFormat = [{
    $map `[` $coordinates `]` `to` $address `barrier` $barrier (`multicast` $multicast^)? attr-dict
  }];
}

def Sm90_TmaStoreOp : Sm90_Op<"tma_store"> {
  let summary = "copies a box from shared memory, or with `add` adds it into the tensor";
  let arguments = (ins Sm90_MapType:$map, Variadic<I32>:$coordinates, I32:$address, UnitAttr:$add);
  let assemblyFormat = "(`add` $add^)? $map `[` $coordinates `]` `from` $address attr-dict";
}

def Sm90_TmaCommitOp : Sm90_NullaryOp<"tma_commit", "cp.async.bulk.commit_group">;

def Sm90_TmaWaitOp : Sm90_Op<"tma_wait"> {
  let summary = "waits until at most `pending` of the thread's groups still read shared memory";
  let arguments = (ins I64Attr:$pending);
  let assemblyFormat = "$pending attr-dict";
}

def Sm90_TmaPrefetchOp : Sm90_Op<"tma_prefetch"> {
  let summary = "brings a box into L2, or with no coordinates the map itself into its cache";
  let arguments = (ins Sm90_MapType:$map, Variadic<I32>:$coordinates);
  let assemblyFormat = "$map (`[` $coordinates^ `]`)? attr-dict";
}

//===----------------------------------------------------------------------===//
// WGMMA
//===----------------------------------------------------------------------===//

def Sm90_WgmmaSeedOp : Sm90_Op<"wgmma_seed"> {
  let summary = "hands registers to the tensor cores as an accumulator, ahead of `wgmma_fence`";
  let arguments = (ins Variadic<F32>:$values);
  let results = (outs Sm90_PendingType:$result);
  let assemblyFormat = "$values attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Sm90_WgmmaFenceOp : Sm90_NullaryOp<"wgmma_fence", "wgmma.fence">;

def Sm90_WgmmaOp : Sm90_Op<"wgmma", [OptionalTypesMatchWith<
    "the accumulator has the result's type", "result", "accumulator", "$_self">]> {
  let summary = "wgmma.mma_async: 64 rows by the result's columns, over 32 bytes of each";
  let description = [{
    Both operands are FP8, or both have the same 16-bit format, and both are K-major.
    `lhs` and `rhs` are the low words of two matrix descriptors, and `layout` is the high word of
    both. Without an accumulator the product overwrites the partial numbered `slot`. The back end
    ties that to the partial's previous contents: given fresh registers, ptxas would move the last
    promotion past this op and spill.

    ```mlir
    %p = sm90.wgmma e4m3 %a, e4m3 %b layout 0x40000040 slot 0 : <128>
    %q = sm90.wgmma e4m3 %a2, e4m3 %b2 layout 0x40000040 into %p : <128>
    ```
  }];
  let arguments = (ins Alg_Format:$lhsFormat, I32:$lhs, Alg_Format:$rhsFormat, I32:$rhs,
                       I64Attr:$layout, OptionalAttr<I64Attr>:$slot,
                       Optional<Sm90_PendingType>:$accumulator);
  let results = (outs Sm90_PendingType:$result);
  let assemblyFormat = [{
    $lhsFormat $lhs `,` $rhsFormat $rhs `layout` $layout (`slot` $slot^)? (`into` $accumulator^)?
    attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def Sm90_WgmmaCommitOp : Sm90_NullaryOp<"wgmma_commit", "wgmma.commit_group">;

def Sm90_WgmmaWaitOp : Sm90_Op<"wgmma_wait"> {
  let summary = "waits until at most `pending` of the warp's groups still run";
  let arguments = (ins I64Attr:$pending);
  let assemblyFormat = "$pending attr-dict";
}

def Sm90_WgmmaReadOp : Sm90_Op<"wgmma_read"> {
  let summary = "takes an accumulator's registers back, after the `wgmma_wait` that covers it";
  let description = "The accumulator comes from the same block: none is in flight on a back edge.";
  let arguments = (ins Sm90_PendingType:$accumulator);
  let results = (outs Variadic<F32>:$values);
  let assemblyFormat = "$accumulator attr-dict `:` type($accumulator) `->` type($values)";
  let hasVerifier = 1;
}

#endif // OCTILE_LOWERING_SM90_TD
