// The arithmetic of register layouts.

#include "lowering/dialects/tile/Tile.h"
#include "lowering/target/Gpu.h"

#include <numeric>

using namespace mlir;

namespace octile::tile {

static int64_t countOwned(ArrayRef<DigitAttr> digits, Owner owner) {
  int64_t count = 1;
  for (DigitAttr digit : digits)
    count *= digit.getOwner() == owner ? digit.getSize() : 1;
  return count;
}

LogicalResult LayoutAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<DigitAttr> rows, ArrayRef<DigitAttr> columns) {
  if (countOwned(rows, Owner::Lane) * countOwned(columns, Owner::Lane) != gpu::kLanes)
    return emitError() << "a layout must use each of the 32 lanes once";
  return success();
}

LayoutAttr LayoutAttr::of(FragmentType fragment) {
  MLIRContext *context = fragment.getContext();
  auto digit = [&](int64_t size, Owner owner) { return DigitAttr::get(context, size, owner); };
  return get(context,
             {digit(8, Owner::Lane), digit(2, Owner::Register),
              digit(fragment.getRows() / gpu::kWarpRows, Owner::Warp)},
             {digit(2, Owner::Register), digit(4, Owner::Lane),
              digit(fragment.getColumns() / gpu::kMmaColumnStep, Owner::Register)});
}

int64_t LayoutAttr::getExtent(unsigned axis) const { return alignBlock(axis, 0); }

int64_t LayoutAttr::getSpread(unsigned axis, Owner owner, int64_t block) const {
  int64_t spread = 1;
  for (DigitAttr digit : getDigits(axis)) {
    int64_t part = std::gcd(block, digit.getSize());
    spread *= digit.getOwner() == owner ? part : 1;
    block /= part;
  }
  return spread;
}

SmallVector<int64_t> LayoutAttr::getRegisterOffsets(unsigned axis) const {
  SmallVector<int64_t> offsets = {0};
  int64_t stride = 1;
  for (DigitAttr digit : getDigits(axis)) {
    if (digit.getOwner() == Owner::Register) {
      SmallVector<int64_t> lower = offsets;
      for (int64_t value = 1; value < digit.getSize(); ++value)
        for (int64_t offset : lower)
          offsets.push_back(offset + value * stride);
    }
    stride *= digit.getSize();
  }
  return offsets;
}

int64_t LayoutAttr::alignBlock(unsigned axis, int64_t block) const {
  int64_t aligned = 1;
  for (DigitAttr digit : getDigits(axis)) {
    int64_t part = std::gcd(block / aligned, digit.getSize());
    aligned *= part;
    if (part != digit.getSize())
      break;
  }
  return aligned;
}

} // namespace octile::tile
