// Conversions between FP32 and the narrow formats, in integer arithmetic.

#include "dsl/kernel/Formats.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace octile::dsl {
namespace {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr uint32_t kMagnitudeMask = 0x7fffffff;

/// Drops the low `count` bits, rounding to nearest even.
constexpr uint32_t roundOff(uint32_t bits, unsigned count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

constexpr float powerOfTwo(int exponent) {
  return std::bit_cast<float>(static_cast<uint32_t>(exponent + 127) << 23);
}

/// A format with a sign, subnormals and a narrower exponent than FP32's.
template <unsigned ExponentBits, unsigned MantissaBits, uint32_t LargestFinite>
struct Minifloat {
  static constexpr int kBias = (1 << (ExponentBits - 1)) - 1;
  static constexpr uint32_t kSign = 1U << (ExponentBits + MantissaBits);
  static constexpr uint32_t kNaNBits = kSign - 1;
  static constexpr bool kHasInfinity = LargestFinite + 1 != kNaNBits;
  static constexpr uint32_t kRebias = static_cast<uint32_t>(127 - kBias) << MantissaBits;
  /// The distance between subnormals is two to this power.
  static constexpr int kQuantum = 1 - kBias - static_cast<int>(MantissaBits);

  static float decode(uint32_t bits) {
    uint32_t code = bits & (kSign - 1);
    float magnitude = std::bit_cast<float>((code + kRebias) << (23 - MantissaBits));
    if (code < (1U << MantissaBits))
      magnitude = static_cast<float>(code) * powerOfTwo(kQuantum);
    else if (code > LargestFinite)
      magnitude = kHasInfinity && code == LargestFinite + 1 ? kInfinity : kNaN;
    return (bits & kSign) != 0 ? -magnitude : magnitude;
  }

  static uint32_t encode(float value, bool saturate) {
    if (std::isnan(value))
      return kNaNBits;
    float magnitude = std::fabs(value);
    uint32_t code = 0;
    if (magnitude < powerOfTwo(1 - kBias)) {
      // The last place of this sum is the distance between subnormals, so the FP32 addition does
      // the rounding.
      constexpr float anchor = powerOfTwo(kQuantum + 23);
      code = std::bit_cast<uint32_t>(magnitude + anchor) - std::bit_cast<uint32_t>(anchor);
    } else {
      code = roundOff(std::bit_cast<uint32_t>(magnitude), 23 - MantissaBits) - kRebias;
    }
    return (std::signbit(value) ? kSign : 0) | std::min(code, LargestFinite + (saturate ? 0 : 1));
  }
};

using E4M3 = Minifloat<4, 3, 0x7e>;
using E5M2 = Minifloat<5, 2, 0x7b>;
using F16 = Minifloat<5, 10, 0x7bff>;

} // namespace

float decode(Format format, uint32_t bits) {
  switch (format) {
  case Format::E4M3:
    return E4M3::decode(bits);
  case Format::E5M2:
    return E5M2::decode(bits);
  case Format::BF16:
    return std::bit_cast<float>(bits << 16);
  case Format::F16:
    return F16::decode(bits);
  case Format::F32:
    return std::bit_cast<float>(bits);
  case Format::I32:
  case Format::I64:
    return static_cast<float>(static_cast<int32_t>(bits));
  case Format::E8M0:
    bits &= 0xff;
    return bits == 0xff ? kNaN : std::bit_cast<float>(std::max(bits << 23, 1U << 22));
  case Format::E5M6:
    return F16::decode(bits << 4);
  }
  return kNaN;
}

uint32_t encode(Format format, float value) {
  auto bits = std::bit_cast<uint32_t>(value);
  bool isNaN = std::isnan(value);
  switch (format) {
  case Format::E4M3:
    return E4M3::encode(value, /*saturate=*/true);
  case Format::E5M2:
    return E5M2::encode(value, /*saturate=*/true);
  case Format::BF16:
    return isNaN ? 0x7fff : roundOff(bits, 16);
  case Format::F16:
    return F16::encode(value, /*saturate=*/false);
  case Format::F32:
    return bits;
  case Format::I32:
  case Format::I64:
    return isNaN ? 0
                 : static_cast<int32_t>(
                       std::clamp<double>(std::nearbyint(value), INT32_MIN, INT32_MAX));
  case Format::E8M0:
    if (std::abs(value) < 0x1.8p-127F)
      return 0;
    return isNaN ? 0xff : std::min(((bits & kMagnitudeMask) + 0x400000) >> 23, 0xfeU);
  case Format::E5M6:
    return isNaN ? 0x7ff : roundOff(F16::encode(value, /*saturate=*/false), 4);
  }
  return 0;
}

} // namespace octile::dsl
