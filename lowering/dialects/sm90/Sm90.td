// The sm90 dialect: the instructions that only Hopper has.

#ifndef OCTILE_LOWERING_SM90_TD
#define OCTILE_LOWERING_SM90_TD

include "dsl/alg/AlgBase.td"
include "lowering/dialects/sm90/Sm90Enums.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Sm90_Dialect : Dialect {
  let name = "sm90";
  let cppNamespace = "::octile::sm90";
  let summary = "The instructions that only Hopper has";
  let description = [{
    A Hopper kernel has these ops among those of the `thread` dialect, on the same registers and
    addresses. Most are one PTX instruction.
  }];
  let dependentDialects = ["::octile::thread::ThreadDialect"];
  let useDefaultTypePrinterParser = 1;
}

class Sm90_Type<string name, string keyword> : TypeDef<Sm90_Dialect, name> {
  let mnemonic = keyword;
}

def Sm90_MapType : Sm90_Type<"Map", "map"> { let summary = "a TMA tensor map"; }

def Sm90_PendingType : Sm90_Type<"Pending", "pending"> {
  let summary = "the registers of a 64-row accumulator while the tensor cores own them";
  let parameters = (ins "unsigned":$columns);
  let assemblyFormat = "`<` $columns `>`";
  let extraClassDeclaration = "unsigned getRegisters() const { return getColumns() / 2; }";
}

class Sm90_Op<string mnemonic, list<Trait> traits = []> : Op<Sm90_Dialect, mnemonic, traits>;

class Sm90_NullaryOp<string mnemonic, string what> : Sm90_Op<mnemonic> {
  let summary = what;
  let assemblyFormat = "attr-dict";
}

//===----------------------------------------------------------------------===//
// Warps and their registers
//===----------------------------------------------------------------------===//

def Sm90_SetRegistersOp : Sm90_Op<"set_registers"> {
  let summary = "setmaxnreg: grows or shrinks each thread's registers, across a warpgroup";
  let arguments = (ins I64Attr:$count, UnitAttr:$increase);
  let assemblyFormat = "(`increase` $increase^)? $count attr-dict";
}

def Sm90_ElectOp : Sm90_Op<"elect"> {
  let summary = "elect.sync: true in one lane of the warp, the same one each time";
  let results = (outs I1:$result);
  let assemblyFormat = "attr-dict";
}

def Sm90_StoreMatrixOp : Sm90_Op<"store_matrix"> {
  let summary = "stmatrix: 1, 2 or 4 matrices of 8 x 8 16-bit elements";
  let arguments = (ins I32:$address, Variadic<I32>:$words, UnitAttr:$transpose);
  let assemblyFormat = "(`transpose` $transpose^)? $address `,` $words attr-dict";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Clusters
//===----------------------------------------------------------------------===//

def Sm90_ClusterRankOp : Sm90_Op<"cluster_rank", [Pure]> {
  let summary = "%cluster_ctarank: the CTA's place in its cluster";
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Sm90_ClusterArriveOp : Sm90_NullaryOp<"cluster_arrive",
    "barrier.cluster.arrive.relaxed.aligned">;
def Sm90_ClusterWaitOp : Sm90_NullaryOp<"cluster_wait", "barrier.cluster.wait.aligned">;

def Sm90_StoreRemoteOp : Sm90_Op<"store_remote"> {
  let summary = "st.async: 1, 2 or 4 words to CTA `rank`, counted on its barrier";
  let arguments = (ins I32:$rank, I32:$address, I32:$barrier, Variadic<F32>:$words);
  let assemblyFormat = "`rank` $rank `address` $address `barrier` $barrier `,` $words attr-dict";
  let hasVerifier = 1;
}

def Sm90_ArriveRemoteOp : Sm90_Op<"arrive_remote"> {
  let summary = "mbarrier.arrive, on the barrier at the same address in CTA `rank`";
  let arguments = (ins I32:$barrier, I32:$rank);
  let assemblyFormat = "$barrier `rank` $rank attr-dict";
}

//===----------------------------------------------------------------------===//
// Synchronisation
//===----------------------------------------------------------------------===//

def Sm90_ArriveExpectingOp : Sm90_Op<"arrive_expecting"> {
  let summary = "mbarrier.arrive.expect_tx: the phase then also waits for `bytes` bytes to land";
  let arguments = (ins I32:$barrier, I32:$bytes);
  let assemblyFormat = "$barrier `bytes` $bytes attr-dict";
}

def Sm90_FenceOp : Sm90_Op<"fence"> {
  let summary = "orders this thread's earlier writes before the async proxy, or before the cluster";
  let arguments = (ins Sm90_FenceKind:$kind);
  let assemblyFormat = "$kind attr-dict";
}

def Sm90_GridWaitOp : Sm90_NullaryOp<"grid_wait",
    "griddepcontrol.wait: global memory may be touched only after this, in a dependent launch">;
def Sm90_GridReleaseOp : Sm90_NullaryOp<"grid_release", "griddepcontrol.launch_dependents">;

//===----------------------------------------------------------------------===//
// TMA. Coordinates follow the map's dimensions, and the first must fall on 16 bytes.
//===----------------------------------------------------------------------===//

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
