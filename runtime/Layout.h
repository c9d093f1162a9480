// Number formats, and where the elements of a tensor lie in memory.

#pragma once

#include "octile/runtime.h"
#include "runtime/Manifest.h"

#include <array>
#include <span>
#include <string_view>

namespace octile::runtime {

/// Each Format's name in a spec. octile_format has the same order.
constexpr std::array<std::string_view, 9> kFormatNames = {"e4m3", "e5m2", "bf16", "f16", "f32",
                                                          "i32",  "e8m0", "e5m6", "i64"};

/// TMA needs addresses and strides that are multiples of this many bytes.
constexpr int kTmaAlignment = 16;

constexpr std::string_view formatName(Format format) {
  return kFormatNames[static_cast<size_t>(format)];
}

/// Zero for e5m6, whose elements have no address of their own.
constexpr int elementBytes(Format format) {
  constexpr std::array<int, kFormatNames.size()> kBytes = {1, 1, 2, 2, 4, 4, 1, 0, 8};
  return kBytes[static_cast<size_t>(format)];
}

constexpr int64_t roundUp(int64_t value, int64_t step) { return (value + step - 1) / step * step; }

/// The bytes of `count` contiguous elements.
constexpr int64_t rowBytes(Format format, int64_t count) {
  return format == Format::E5M6 ? roundUp(count, 8) / 8 * 12 : count * elementBytes(format);
}

inline std::span<const int64_t> shapeOf(const octile_tensor &view) {
  return {view.shape, static_cast<size_t>(view.rank)};
}

bool isEmpty(const octile_tensor &view);

/// Such as "[128, 7168]".
std::string printShape(std::span<const int64_t> shape);

/// A tensor with no address yet: `major` innermost, the other axes in row-major order, and each row
/// padded to a multiple of `pitch` bytes.
octile_tensor layOut(Format format, std::span<const int64_t> shape, int major, int pitch);

/// The bytes from the first element to the end of the last row, with that row's padding.
int64_t storageBytes(const octile_tensor &view);

} // namespace octile::runtime
