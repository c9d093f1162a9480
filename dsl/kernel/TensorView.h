// A tensor in host memory that someone else owns.

#pragma once

#include "dsl/kernel/Formats.h"

#include <cstddef>
#include <span>
#include <vector>

namespace octile::dsl {

struct TensorView {
  std::byte *data = nullptr;
  Format format = Format::F32;
  std::vector<int64_t> shape;
  /// In bytes, one for each axis.
  std::vector<int64_t> strides;
  /// Matters for e5m6 alone: elements are packed along this axis, and its stride is not read.
  int major = 0;

  int64_t elementCount() const;
  /// Of the element with that number in row-major order.
  std::vector<int64_t> subscriptsOf(int64_t number) const;

  /// How many bits past `data` the next element along an axis lies.
  int64_t bitStride(size_t axis) const {
    return format == Format::E5M6 && axis == static_cast<size_t>(major) ? bitWidth(format)
                                                                        : 8 * strides[axis];
  }
  int64_t bitOffset(std::span<const int64_t> subscripts) const;

  /// The bits of the element at an offset that `bitOffset` gave. An i64 is read and written as the
  /// i32 that a kernel sees.
  uint32_t read(int64_t offset) const;
  void write(int64_t offset, uint32_t bits) const;
};

} // namespace octile::dsl
