// The alg dialect and its type, apart from the ops so that lower dialects can name them.

#ifndef OCTILE_DSL_ALG_BASE_TD
#define OCTILE_DSL_ALG_BASE_TD

include "dsl/alg/AlgEnums.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Alg_Dialect : Dialect {
  let name = "alg";
  let cppNamespace = "::octile::alg";
  let summary = "What a kernel computes";
  let description = [{
    A kernel is one block of scalar SSA values. Each value is a function of the `alg.index` ops
    that it depends on, and stands for its result at every point of them. There are no loops and no
    temporaries: a definition that is used twice is a value with two uses.

    Numbers are `f32`, sizes and subscripts `i32`, conditions `i1`. All arithmetic is `arith` and
    `math`. A subscript's `/` is `arith.floordivsi` and a shape's is `arith.ceildivsi`.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect"];
  let useDefaultTypePrinterParser = 1;
}

def Alg_TensorType : TypeDef<Alg_Dialect, "Tensor"> {
  let mnemonic = "tensor";
  let summary = "a tensor in global memory";
  let parameters = (ins EnumParameter<Alg_Format>:$format, "unsigned":$rank);
  let assemblyFormat = "`<` $format `,` $rank `>`";
}

#endif // OCTILE_DSL_ALG_BASE_TD
