// Encodes tensor maps, and remembers recent ones. An encoding depends on nothing but its
// description, so an entry stays right even after its memory is freed.

#include "runtime/MapCache.h"

#include <memory>

namespace octile::runtime {
namespace {

struct Entry {
  cuda::EncodedMap encoded;
  TensorMap map;
};

constexpr int kSlotBits = 9;
using Cache = std::array<Entry, size_t{1} << kSlotBits>;

} // namespace

static size_t slotOf(const TensorMap &map) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  uint64_t hash = map.address * kGoldenRatio;
  for (int i = 0; i < map.rank; ++i)
    hash = (hash + (map.extents[i] << 9) + map.box[i]) * kGoldenRatio;
  return hash >> (64 - kSlotBits);
}

/// The type matters only to a store that adds; other copies just move bytes.
static cuda::MapType typeOf(Format format) {
  switch (format) {
  case Format::BF16:
    return cuda::MapType::BF16;
  case Format::F16:
    return cuda::MapType::F16;
  case Format::F32:
    return cuda::MapType::F32;
  case Format::I32:
    return cuda::MapType::I32;
  default:
    return cuda::MapType::U8;
  }
}

static cuda::MapSwizzle swizzleOf(int bytes) {
  switch (bytes) {
  case 32:
    return cuda::MapSwizzle::Bytes32;
  case 64:
    return cuda::MapSwizzle::Bytes64;
  case 128:
    return cuda::MapSwizzle::Bytes128;
  default:
    return cuda::MapSwizzle::None;
  }
}

const cuda::EncodedMap &encodeMap(const TensorMap &map, const std::string &tensor) {
  static thread_local const std::unique_ptr<Cache> cache = std::make_unique<Cache>();
  Entry &entry = (*cache)[slotOf(map)];
  if (entry.map == map)
    return entry.encoded;

  entry.map = {};
  constexpr std::array<uint32_t, kMaxMapRank> kEveryElement = {1, 1, 1, 1, 1};
  cuda::Result result = cuda::driver().encodeMap(
      &entry.encoded, typeOf(map.format), map.rank, cuda::pointerTo(map.address),
      map.extents.data(), &map.strides[1], map.box.data(), kEveryElement.data(),
      cuda::MapInterleave::None, swizzleOf(map.swizzle), cuda::MapPromotion::Bytes256,
      cuda::MapFill::Zero);
  if (result != cuda::kSuccess) {
    auto print = [&](const auto &values) {
      return printShape(std::vector<int64_t>(values.begin(), values.begin() + map.rank));
    };
    fail(OCTILE_DRIVER_ERROR, "could not build a tensor map over '", tensor, "' with extents ",
         print(map.extents), ", strides ", print(map.strides), " and box ", print(map.box), ": ",
         cuda::describe(result));
  }
  entry.map = map;
  return entry.encoded;
}

} // namespace octile::runtime
