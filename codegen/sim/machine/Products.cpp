#include "codegen/sim/machine/Products.h"

#include "dsl/kernel/Vectorised.h"

#include <array>
#include <cstring>
#include <vector>

namespace octile::sim {
namespace {

/// The values of `count` elements, by a table of all the format's codes.
template <dsl::Format format, typename Code>
void decodeAll(const std::byte *bytes, size_t count, float *values) {
  static const std::vector<float> table = [] {
    std::vector<float> all(size_t{1} << dsl::bitWidth(format));
    for (uint32_t code = 0; code < all.size(); ++code)
      all[code] = dsl::decode(format, code);
    return all;
  }();
  for (size_t place = 0; place < count; ++place) {
    Code code;
    std::memcpy(&code, bytes + place * sizeof(Code), sizeof(Code));
    values[place] = table[code];
  }
}

} // namespace

void decodeElements(dsl::Format format, const std::byte *bytes, size_t count, float *values) {
  using enum dsl::Format;
  switch (format) {
  case E4M3:
    return decodeAll<E4M3, uint8_t>(bytes, count, values);
  case E5M2:
    return decodeAll<E5M2, uint8_t>(bytes, count, values);
  case BF16:
    return decodeAll<BF16, uint16_t>(bytes, count, values);
  default:
    return decodeAll<F16, uint16_t>(bytes, count, values);
  }
}

// A product of two elements is exact within FP32's range, so the bits are the same with and without
// FMA.
OCTILE_VECTORISED void addProducts(float *sums, unsigned columns, size_t depth, const float *lhs,
                                   const float *rhs) {
  using Column = float __attribute__((vector_size(kProductRows * sizeof(float))));
  constexpr size_t kBlock = 4;

  std::array<std::array<float, kProductRows>, kMostDepth> transposed;
  for (size_t row = 0; row < kProductRows; ++row)
    for (size_t k = 0; k < depth; ++k)
      transposed[k][row] = lhs[row * depth + k];

  for (size_t first = 0; first < columns; first += kBlock) {
    std::array<Column, kBlock> block;
    std::memcpy(&block, sums + first * kProductRows, sizeof(block));
    for (size_t k = 0; k < depth; ++k) {
      Column factors;
      std::memcpy(&factors, &transposed[k], sizeof(factors));
      for (size_t n = 0; n < kBlock; ++n)
        block[n] += factors * rhs[(first + n) * depth + k];
    }
    std::memcpy(sums + first * kProductRows, &block, sizeof(block));
  }
}

} // namespace octile::sim
