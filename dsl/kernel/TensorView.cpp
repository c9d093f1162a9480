// Access to the elements of a tensor in host memory.

#include "dsl/kernel/TensorView.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

namespace octile::dsl {

template <typename Word>
static Word load(const std::byte *address) {
  Word word;
  std::memcpy(&word, address, sizeof word);
  return word;
}

template <typename Word>
static void store(std::byte *address, int64_t bits) {
  auto word = static_cast<Word>(bits);
  std::memcpy(address, &word, sizeof word);
}

int64_t TensorView::elementCount() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::vector<int64_t> TensorView::subscriptsOf(int64_t number) const {
  std::vector<int64_t> subscripts(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; number /= shape[axis])
    subscripts[axis] = number % shape[axis];
  return subscripts;
}

int64_t TensorView::bitOffset(std::span<const int64_t> subscripts) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis < subscripts.size(); ++axis)
    offset += subscripts[axis] * bitStride(axis);
  return offset;
}

uint32_t TensorView::read(int64_t offset) const {
  const std::byte *address = data + (offset >> 3);
  switch (bitWidth(format)) {
  case 8:
    return load<uint8_t>(address);
  case 12:
    return (load<uint16_t>(address) >> (offset & 7)) & 0xfff;
  case 16:
    return load<uint16_t>(address);
  case 64:
    return std::clamp<int64_t>(load<int64_t>(address), INT32_MIN, INT32_MAX);
  default:
    return load<uint32_t>(address);
  }
}

void TensorView::write(int64_t offset, uint32_t bits) const {
  std::byte *address = data + (offset >> 3);
  switch (bitWidth(format)) {
  case 8:
    return store<uint8_t>(address, bits);
  case 12: {
    int64_t shift = offset & 7;
    return store<uint16_t>(address, (load<uint16_t>(address) & ~(0xfffU << shift)) | bits << shift);
  }
  case 16:
    return store<uint16_t>(address, bits);
  case 64:
    return store<int64_t>(address, static_cast<int32_t>(bits));
  default:
    return store<uint32_t>(address, bits);
  }
}

} // namespace octile::dsl
