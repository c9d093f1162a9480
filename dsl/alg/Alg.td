// The ops of the alg dialect.

#ifndef OCTILE_DSL_ALG_TD
#define OCTILE_DSL_ALG_TD

include "dsl/alg/AlgBase.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Alg_Op<string mnemonic, list<Trait> traits = []> : Op<Alg_Dialect, mnemonic, traits>;

// An op whose result is printed under the name that the spec gave it.
class Alg_NamedOp<string mnemonic, list<Trait> traits = []>
    : Alg_Op<mnemonic, traits # [DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let extraClassDefinition = [{
    void $cppClass::getAsmResultNames(::mlir::OpAsmSetValueNameFn setName) {
      setName(getResult(), getName());
    }
  }];
}

def Alg_Element : AnyTypeOf<[F32, I32]>;

//===----------------------------------------------------------------------===//
// Declarations
//===----------------------------------------------------------------------===//

def Alg_KernelOp : Alg_Op<"kernel", [IsolatedFromAbove, NoTerminator, SingleBlock, NoRegionArguments]> {
  let summary = "one kernel under one schedule";
  let description = [{
    A spec with several `schedule ... when` blocks becomes several kernels of one name, in the order
    in which their conditions are tried. `hints` gives the typical value of a run-time size, or the
    typical number of points that a `where` leaves of an index. Hints steer the schedule alone.
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<DictionaryAttr>:$hints);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$name (`hints` $hints^)? attr-dict-with-keyword $region";
}

def Alg_SizeOp : Alg_NamedOp<"size", [HasParent<"KernelOp">]> {
  let summary = "a size of the kernel";
  let description = [{
    A size that the user has fixed keeps its declaration, for the manifest, but its uses take an
    `arith.constant`.

    ```mlir
    %M = alg.size "M"
    %N = alg.size "N" = 4096
    ```
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<I64Attr>:$fixed);
  let results = (outs I32:$result);
  let assemblyFormat = "$name (`=` $fixed^)? attr-dict";
}

def Alg_TensorOp : Alg_NamedOp<"tensor", [HasParent<"KernelOp">]> {
  let summary = "an argument of the kernel";
  let description = [{
    Axis `major` is contiguous, and the other strides are run-time values. `multiple` divides
    every element of an `i32` tensor, and a load of any other value stops the kernel. An output may
    be the same memory as one of the inputs that `in_place` names. Every element of a `whole` output
    is written. A `copy` is a workspace that holds one value at every point, and is stored right
    behind that value. A `partial` workspace is written only where its elements are wanted. The
    others may be read, but hold anything. A scalar `by_value` is a parameter of each launch, and
    not in device memory.

    ```mlir
    %sa = alg.tensor input "sa" [%M, %blocks] major 0 : <f32, 2>
    ```
  }];
  let arguments = (ins Alg_Access:$access, StrAttr:$name, Variadic<I32>:$shape, I64Attr:$major,
                       DefaultValuedAttr<I64Attr, "1">:$multiple,
                       OptionalAttr<StrArrayAttr>:$in_place, UnitAttr:$whole, UnitAttr:$copy,
                       UnitAttr:$by_value, UnitAttr:$partial);
  let results = (outs Alg_TensorType:$result);
  let assemblyFormat = [{
    $access $name `[` $shape `]` `major` $major (`multiple` $multiple^)?
    (`in_place` $in_place^)? (`whole` $whole^)? (`copy` $copy^)? (`by_value` $by_value^)?
    (`partial` $partial^)? attr-dict `:` type($result)
  }];
  let builders = [OpBuilder<(ins "Format":$format, "Access":$access, "::llvm::StringRef":$name,
                                 "::mlir::ValueRange":$shape, "uint64_t":$major), [{
    build($_builder, $_state, TensorType::get($_builder.getContext(), format, shape.size()), access,
          name, shape, major, /*multiple=*/1, /*in_place=*/nullptr);
  }]>];
  let extraClassDeclaration = [{
    bool isWorkspace() { return getAccess() == Access::Workspace; }
    Format getFormat() { return getType().getFormat(); }
    unsigned getRank() { return getType().getRank(); }
  }];
  let hasVerifier = 1;
}

def Alg_IndexOp : Alg_NamedOp<"index", [NoMemoryEffect]> {
  let summary = "an index that takes every value from 0 up to its extent";
  let description = [{
    Schedules and hints go by its name.

    ```mlir
    %m = alg.index "m" to %M
    ```
  }];
  let arguments = (ins StrAttr:$name, I32:$extent);
  let results = (outs I32:$result);
  let assemblyFormat = "$name `to` $extent attr-dict";
}

def Alg_WhenOp : Alg_Op<"when", [HasParent<"KernelOp">]> {
  let summary = "the condition on sizes under which this kernel's schedule is used";
  let arguments = (ins I1:$condition);
  let assemblyFormat = "$condition attr-dict";
}

def Alg_DivisorOp : Alg_Op<"divisor", [HasParent<"KernelOp">]> {
  let summary = "an expression of sizes that the kernel divides by";
  let description = [{
    A GPU does not report a division by zero, so the runtime checks this value before it launches.
  }];
  let arguments = (ins I32:$value);
  let assemblyFormat = "$value attr-dict";
}

def Alg_DirectiveOp : Alg_Op<"directive", [HasParent<"KernelOp">]> {
  let summary = "one line of a schedule, as the user wrote it";
  let description = [{
    A line is a name and a list of items. Each item is a word, a number or both; a missing word is
    empty and a missing number is -1. Their meaning is checked when the schedule is resolved.

    ```mlir
    alg.directive "tile" ["m", "n"] [128, 256]    // tile m 128, n 256
    alg.directive "stages" [""] [5]               // stages 5
    alg.directive "promote" ["never"] [-1]        // promote never
    ```
  }];
  let arguments = (ins StrAttr:$name, StrArrayAttr:$words, DenseI64ArrayAttr:$numbers);
  let assemblyFormat = "$name $words $numbers attr-dict";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Computation
//===----------------------------------------------------------------------===//

def Alg_LoadOp : Alg_Op<"load", [Pure]> {
  let summary = "one element of a tensor, as an f32 or, if it is a whole number, an i32";
  let description = [{
    Every subscript is clamped to its axis, except that the load gives 0 if one that has a bit in
    `padded` is outside it. With `strided [axis, step, first]`, subscript `i` of that axis names its
    element `first + i * step`. Only the operands of a contraction are strided. A load that gives 0
    for its padding reads no memory.

    An `old` load gives what an `accumulate` tensor held before the kernel. Any other load of an output
    gives what the stores ahead of it have left.

    ```mlir
    %x = alg.load %sa[%m, %block] : <f32, 2> -> f32
    ```
  }];
  let arguments = (ins Alg_TensorType:$tensor, Variadic<I32>:$subscripts,
                       DefaultValuedAttr<I32Attr, "0">:$padded, UnitAttr:$old,
                       OptionalAttr<DenseI64ArrayAttr>:$strided);
  let results = (outs Alg_Element:$result);
  let assemblyFormat = [{
    (`old` $old^)? $tensor `[` $subscripts `]` (`padded` $padded^)? (`strided` $strided^)? attr-dict
    `:` type($tensor) `->` type($result)
  }];
  let builders = [OpBuilder<(ins "::mlir::Value":$tensor, "::mlir::ValueRange":$subscripts,
                                 CArg<"unsigned", "0">:$padded)>];
  let extraClassDeclaration = [{
    bool isPadded(size_t axis) { return (getPadded() >> axis & 1) != 0; }
  }];
  let hasVerifier = 1;
}

def Alg_RoundOp : Alg_Op<"round", [Pure]> {
  let summary = "the value that an element of the given format would hold";
  let description = [{
    A definition that reads an output sees what was stored there, so a quantiser divides by the
    very scale that it writes.

    ```mlir
    %stored = alg.round %scale to e8m0
    ```
  }];
  let arguments = (ins F32:$value, Alg_Format:$format);
  let results = (outs F32:$result);
  let assemblyFormat = "$value `to` $format attr-dict";
}

def Alg_ReduceOp : Alg_Op<"reduce", [Pure, AttrSizedOperandSegments, AllTypesMatch<["value", "result"]>]> {
  let summary = "the sum or the maximum of a value over some indices";
  let description = [{
    At a point P, combines `value` over every point that differs from P only in the indices `over`,
    gives each key in `within` the value that it has at P, and meets every condition. The result
    depends on an index of `over` only through the keys.

    The type is f32 unless it is written. An i32 sum wraps. The maximum of no point is the lowest
    finite value of the type.

    ```mlir
    %total = alg.reduce sum %product over(%k) where(%begun, %not_ended)
    %block = arith.floordivsi %k, %c128 : i32
    %amax = alg.reduce max %magnitude over(%k) within(%block)
    %begin = alg.reduce sum %count over(%f) where(%is_earlier) : i32
    ```
  }];
  let arguments = (ins Alg_Combiner:$combiner, Alg_Element:$value, Variadic<I32>:$over,
                       Variadic<I32>:$within, Variadic<I1>:$conditions);
  let results = (outs Alg_Element:$result);
  let assemblyFormat = [{
    $combiner $value `over` `(` $over `)` (`within` `(` $within^ `)`)?
    (`where` `(` $conditions^ `)`)? attr-dict `` custom<TypeUnlessF32>(type($value))
  }];
  let hasVerifier = 1;
}

def Alg_FoldOp : Alg_Op<"fold", [Pure, AllTypesMatch<["value", "result"]>]> {
  let summary = "a reduction that each point does by itself, one step after another";
  let description = [{
    Combines `value` over all the values of the index `over`, from 0 up. Only folds run along that
    index, so it is no axis of a tile.

    ```mlir
    %y = alg.fold sum %weighted over %j : f32
    ```
  }];
  let arguments = (ins Alg_Combiner:$combiner, Alg_Element:$value, I32:$over);
  let results = (outs Alg_Element:$result);
  let assemblyFormat = "$combiner $value `over` $over attr-dict `:` type($value)";
  let hasVerifier = 1;
}

def Alg_ContractOp : Alg_Op<"contract", [Pure, AttrSizedOperandSegments]> {
  let summary = "a sum of products that the tensor cores can take";
  let description = [{
    The sum over one index of `lhs * rhs` times all the `scales`. Each scale is constant on blocks
    of that index. An operand is a load that is contiguous along it, or an `alg.round`, which the
    matmul's own launch then computes. Both operands are FP8, or both have the same 16-bit format.

    ```mlir
    %total = alg.contract %a, %b over %k scales(%sa, %sb)
    ```
  }];
  let arguments = (ins F32:$lhs, F32:$rhs, I32:$over, Variadic<F32>:$scales,
                       Variadic<I1>:$conditions);
  let results = (outs F32:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs `over` $over (`scales` `(` $scales^ `)`)? (`where` `(` $conditions^ `)`)? attr-dict
  }];
  let hasVerifier = 1;
}

def Alg_StoreOp : Alg_Op<"store", [AttrSizedOperandSegments]> {
  let summary = "writes an output at every point that meets the conditions";
  let description = [{
    Converts `value` to the tensor's format, after adding the element's old value if the tensor's
    access is `accumulate`. Points that share an element write it once. A point whose subscript
    falls outside its axis writes nothing. Each condition is one comparison. A store into
    a workspace comes after the earlier ones into it.

    An `atomic` store adds once for each value of its `points`, even where several share an
    element. Their order is open.

    ```mlir
    alg.store %total, %d[%m, %n] where(%begun, %not_ended) : f32, <bf16, 2>
    alg.store atomic %x, %y[%position] each(%t) : f32, <f32, 1>
    ```
  }];
  let arguments = (ins Alg_Element:$value, Alg_TensorType:$tensor, Variadic<I32>:$subscripts,
                       Variadic<I1>:$conditions, UnitAttr:$atomic, Variadic<I32>:$points);
  let assemblyFormat = [{
    (`atomic` $atomic^)? $value `,` $tensor `[` $subscripts `]` (`each` `(` $points^ `)`)?
    (`where` `(` $conditions^ `)`)? attr-dict `:` type($value) `,` type($tensor)
  }];
  let builders = [OpBuilder<(ins "::mlir::Value":$value, "::mlir::Value":$tensor,
                                 "::mlir::ValueRange":$subscripts,
                                 "::mlir::ValueRange":$conditions), [{
    build($_builder, $_state, value, tensor, subscripts, conditions, false, {});
  }]>];
  let hasVerifier = 1;
}

def Alg_LaunchOp : Alg_Op<"launch", [HasParent<"KernelOp">, NoTerminator, SingleBlock, NoRegionArguments]> {
  let summary = "the part of a kernel that one grid of CTAs computes";
  let description = [{
    Launches run in order and pass values on through tensors. What stays outside them depends on
    sizes alone, so the host can compute it.
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
}

#endif // OCTILE_DSL_ALG_TD
