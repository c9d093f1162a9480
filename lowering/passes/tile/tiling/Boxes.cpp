#include "lowering/passes/tile/tiling/Boxes.h"

#include "lowering/analysis/Variation.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;

bool formsBoxes(tile::MapOp map, Value tensor, ValueRange subscripts) {
  alg::TensorOp declaration = alg::declarationOf(tensor);
  uint64_t major = declaration.getMajor();
  Variation variation;
  std::optional<unsigned> rows = variation.findSubscript(subscripts, map.getCoordinate(kRows));
  // A loaded offset could be negative, which a TMA store does not clip.
  if (!rows || rows == major ||
      variation.findSubscript(subscripts, map.getCoordinate(kColumns)) != major ||
      llvm::is_contained({alg::Format::E5M6, alg::Format::I64}, declaration.getFormat()) ||
      subscripts.size() > gpu::kTmaMaxRank || !findInSlice<alg::LoadOp>(subscripts).empty())
    return false;

  // Rows of an odd fixed length are left to the threads, so that the caller need not pad them.
  int64_t multiple = getConstantIntValue(declaration.getShape()[major]).value_or(0);
  for (int64_t part : {knownMultiple(subscripts[major], map.getCoordinate(kColumns)),
                       knownMultiple(map.getColumn()), map.getShape()[kColumns]})
    multiple = std::gcd(multiple, part);
  return multiple * alg::bitWidth(declaration.getFormat()) / 8 % gpu::kVectorBytes == 0;
}

SmallVector<int64_t> boxOf(tile::MapOp map, ValueRange subscripts, int64_t rows, int64_t columns) {
  Variation variation;
  return llvm::map_to_vector(subscripts, [&](Value subscript) -> int64_t {
    if (variation.grain(subscript, map.getCoordinate(kColumns)) != 0)
      return columns;
    return variation.grain(subscript, map.getCoordinate(kRows)) != 0 ? rows : 1;
  });
}

SmallVector<Value> subscriptsAt(Builder &builder, tile::MapOp map, ValueRange subscripts, Value row,
                                Value column) {
  IRMapping point;
  point.map(map.getCoordinate(kRows), row);
  point.map(map.getCoordinate(kColumns), column);
  return llvm::map_to_vector(subscripts, [&](Value subscript) {
    return instantiate(builder, subscript, map.getRegion(), point);
  });
}

} // namespace octile::lowering
