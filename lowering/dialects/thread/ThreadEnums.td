// Enumerations of the thread dialect.

#ifndef OCTILE_LOWERING_THREAD_ENUMS_TD
#define OCTILE_LOWERING_THREAD_ENUMS_TD

include "mlir/IR/EnumAttr.td"

let cppNamespace = "::octile::thread" in {

def Thread_Special : I32EnumAttr<"Special", "a special register", [
  I32EnumAttrCase<"Thread", 0, "thread">, // %tid.x
  I32EnumAttrCase<"Cta", 1, "cta">,       // %ctaid.x
  I32EnumAttrCase<"Ctas", 2, "ctas">]>;   // %nctaid.x

def Thread_ShuffleKind : I32EnumAttr<"ShuffleKind", "how a shuffle names its source lane", [
  I32EnumAttrCase<"Index", 0, "index">, I32EnumAttrCase<"Butterfly", 1, "butterfly">]>;

def Thread_Function : I32EnumAttr<"Function", "a function of the special function unit", [
  I32EnumAttrCase<"Exp2", 0, "exp2">, I32EnumAttrCase<"Log2", 1, "log2">,
  I32EnumAttrCase<"Reciprocal", 2, "reciprocal">, I32EnumAttrCase<"Rsqrt", 3, "rsqrt">]>;

}

#endif // OCTILE_LOWERING_THREAD_ENUMS_TD
