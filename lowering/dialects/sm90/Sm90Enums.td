// Enumerations of the sm90 dialect.

#ifndef OCTILE_LOWERING_SM90_ENUMS_TD
#define OCTILE_LOWERING_SM90_ENUMS_TD

include "mlir/IR/EnumAttr.td"

let cppNamespace = "::octile::sm90" in {

def Sm90_Special : I32EnumAttr<"Special", "a special register", [
  I32EnumAttrCase<"Thread", 0, "thread">, // %tid.x
  I32EnumAttrCase<"Cta", 1, "cta">,       // %ctaid.x
  I32EnumAttrCase<"Ctas", 2, "ctas">,     // %nctaid.x
  I32EnumAttrCase<"Rank", 3, "rank">]>;   // %cluster_ctarank

def Sm90_ShuffleKind : I32EnumAttr<"ShuffleKind", "how a shuffle names its source lane", [
  I32EnumAttrCase<"Index", 0, "index">, I32EnumAttrCase<"Butterfly", 1, "butterfly">]>;

def Sm90_FenceKind : I32EnumAttr<"FenceKind", "what a fence orders", [
  I32EnumAttrCase<"AsyncProxy", 0, "async_proxy">,     // fence.proxy.async.shared::cta
  I32EnumAttrCase<"BarrierInit", 1, "barrier_init">]>; // fence.mbarrier_init.release.cluster

def Sm90_Function : I32EnumAttr<"Function", "a function of the special function unit", [
  I32EnumAttrCase<"Exp2", 0, "exp2">, I32EnumAttrCase<"Log2", 1, "log2">,
  I32EnumAttrCase<"Reciprocal", 2, "reciprocal">, I32EnumAttrCase<"Rsqrt", 3, "rsqrt">]>;

}

#endif // OCTILE_LOWERING_SM90_ENUMS_TD
