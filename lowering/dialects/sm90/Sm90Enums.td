// Enumerations of the sm90 dialect.

#ifndef OCTILE_LOWERING_SM90_ENUMS_TD
#define OCTILE_LOWERING_SM90_ENUMS_TD

include "mlir/IR/EnumAttr.td"

let cppNamespace = "::octile::sm90" in {

def Sm90_FenceKind : I32EnumAttr<"FenceKind", "what a fence orders", [
  I32EnumAttrCase<"AsyncProxy", 0, "async_proxy">,     // fence.proxy.async.shared::cta
  I32EnumAttrCase<"BarrierInit", 1, "barrier_init">]>; // fence.mbarrier_init.release.cluster

}

#endif // OCTILE_LOWERING_SM90_ENUMS_TD
