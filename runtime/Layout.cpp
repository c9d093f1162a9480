// Number formats, and where the elements of a tensor lie in memory.

#include "runtime/Layout.h"

#include "runtime/Error.h"

#include <algorithm>

namespace octile::runtime {

static_assert(static_cast<int>(Format::I64) == OCTILE_I64 && kFormatNames.size() == OCTILE_I64 + 1);

bool isEmpty(const octile_tensor &view) {
  return std::ranges::any_of(shapeOf(view), [](int64_t extent) { return extent == 0; });
}

std::string printShape(std::span<const int64_t> shape) { return "[" + join(shape, ", ") + "]"; }

octile_tensor layOut(Format format, std::span<const int64_t> shape, int major, int pitch) {
  octile_tensor view{};
  view.format = static_cast<int32_t>(format);
  view.rank = static_cast<int32_t>(shape.size());
  if (shape.empty())
    return view;
  std::ranges::copy(shape, view.shape);
  view.strides[major] = elementBytes(format);
  int64_t stride = roundUp(rowBytes(format, shape[major]), pitch);
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    if (axis == major)
      continue;
    view.strides[axis] = stride;
    constexpr int64_t kLargest = int64_t{1} << 56;
    if (__builtin_mul_overflow(stride, shape[axis], &stride) || stride > kLargest)
      fail(OCTILE_INVALID_ARGUMENT, "a tensor of shape ", printShape(shape), " is too large");
  }
  return view;
}

int64_t storageBytes(const octile_tensor &view) {
  if (isEmpty(view))
    return 0;
  auto format = static_cast<Format>(view.format);
  int64_t bytes = rowBytes(format, 1);
  for (int axis = 0; axis < view.rank; ++axis) {
    bool contiguous = view.strides[axis] == elementBytes(format);
    int64_t extent = view.shape[axis];
    bytes = std::max(bytes, contiguous ? rowBytes(format, extent) : extent * view.strides[axis]);
  }
  return bytes;
}

} // namespace octile::runtime
