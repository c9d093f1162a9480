// Enumerations of the tile dialect.

#ifndef OCTILE_LOWERING_TILE_ENUMS_TD
#define OCTILE_LOWERING_TILE_ENUMS_TD

include "mlir/IR/EnumAttr.td"

def Tile_Owner : I32EnumAttr<"Owner", "what a digit of a coordinate selects", [
  I32EnumAttrCase<"Register", 0, "register">, I32EnumAttrCase<"Lane", 1, "lane">,
  I32EnumAttrCase<"Warp", 2, "warp">]> {
  let cppNamespace = "::octile::tile";
}

#endif // OCTILE_LOWERING_TILE_ENUMS_TD
