// The sm89 dialect: the tensor cores of a GPU without WGMMA.

#ifndef OCTILE_LOWERING_SM89_TD
#define OCTILE_LOWERING_SM89_TD

include "dsl/alg/AlgBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Sm89_Dialect : Dialect {
  let name = "sm89";
  let cppNamespace = "::octile::sm89";
  let summary = "The tensor cores of a GPU without WGMMA";
  let description = [{
    An Ada kernel has these ops among those of the `thread` dialect. Each is one instruction, and
    all but `fence` are for the whole warp.
  }];
  let dependentDialects = ["::octile::thread::ThreadDialect"];
}

def Sm89_LoadMatrixOp : Op<Sm89_Dialect, "load_matrix", [MemoryEffects<[MemRead]>]> {
  let summary = "ldmatrix.x4: four matrices of 8 rows by 16 bytes, from shared memory";
  let description = [{
    Lane `8 * i + r` gives the address of row `r` of matrix `i`. Lane `4 * r + c` gets word `c` of
    that row, as its result `i`.

    ```mlir
    %a:4 = sm89.load_matrix %address : i32, i32, i32, i32
    ```
  }];
  let arguments = (ins I32:$address);
  let results = (outs Variadic<I32>:$words);
  let assemblyFormat = "$address attr-dict `:` type($words)";
  let hasVerifier = 1;
}

def Sm89_MmaOp : Op<Sm89_Dialect, "mma", [AttrSizedOperandSegments]> {
  let summary = "mma.sync: adds the product of 16 rows by 8 columns, over 32 bytes of each";
  let description = [{
    Both operands are FP8, or both have the same 16-bit format. Each of their words is a matrix as
    `load_matrix` gives it. Those of `lhs` are the upper and the lower rows of the first 16 bytes,
    and then of the second. Lane `4 * r + c` has the sums of columns `2 * c` and `2 * c + 1`, in
    row `r` and then in row `r + 8`.

    ```mlir
    %d:4 = sm89.mma e4m3 (%a#0, %a#1, %a#2, %a#3), e4m3 (%b#0, %b#1) into (%c0, %c1, %c2, %c3)
        : f32, f32, f32, f32
    ```
  }];
  let arguments = (ins Alg_Format:$lhsFormat, Variadic<I32>:$lhs, Alg_Format:$rhsFormat,
                       Variadic<I32>:$rhs, Variadic<F32>:$accumulator);
  let results = (outs Variadic<F32>:$sums);
  let assemblyFormat = [{
    $lhsFormat ` ` `(` $lhs `)` `,` $rhsFormat ` ` `(` $rhs `)` `into` ` ` `(` $accumulator `)`
    attr-dict `:` type($sums)
  }];
  let hasVerifier = 1;
}

def Sm89_KeepOrderOp : Op<Sm89_Dialect, "keep_order"> {
  let summary = "keeps ptxas from moving any instruction past this point";
  let description = [{
    No wait follows an `mma`, so ptxas would start later products, and their loads, until it spills.

    ```mlir
    sm89.keep_order
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Sm89_FenceOp : Op<Sm89_Dialect, "fence"> {
  let summary = "membar.cta: orders this thread's earlier stores before its later arrivals";
  let description = [{
    `thread.copy_arrive` promises only that copies have landed, so a store among them needs this.

    ```mlir
    sm89.fence
    ```
  }];
  let assemblyFormat = "attr-dict";
}

#endif // OCTILE_LOWERING_SM89_TD
