// Enumerations of the alg dialect.

#ifndef OCTILE_DSL_ALG_ENUMS_TD
#define OCTILE_DSL_ALG_ENUMS_TD

include "mlir/IR/EnumAttr.td"

let cppNamespace = "::octile::alg" in {

def Alg_Format : I32EnumAttr<"Format", "how an element is stored", [
  I32EnumAttrCase<"E4M3", 0, "e4m3">, I32EnumAttrCase<"E5M2", 1, "e5m2">,
  I32EnumAttrCase<"BF16", 2, "bf16">, I32EnumAttrCase<"F16", 3, "f16">,
  I32EnumAttrCase<"F32", 4, "f32">, I32EnumAttrCase<"I32", 5, "i32">,
  I32EnumAttrCase<"E8M0", 6, "e8m0">, I32EnumAttrCase<"E5M6", 7, "e5m6">,
  I32EnumAttrCase<"I64", 8, "i64">]>;

def Alg_Access : I32EnumAttr<"Access", "who provides a tensor, and what the kernel does to it", [
  I32EnumAttrCase<"Input", 0, "input">, I32EnumAttrCase<"Output", 1, "output">,
  I32EnumAttrCase<"Accumulate", 2, "accumulate">, I32EnumAttrCase<"Workspace", 3, "workspace">]>;

def Alg_Combiner : I32EnumAttr<"Combiner", "how a reduction combines two values", [
  I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Max", 1, "max">]>;

}

#endif // OCTILE_DSL_ALG_ENUMS_TD
