// The part of DLPack's C exchange API that the extension uses. Its layout is fixed for version 1.

#pragma once

#include <cstdint>

namespace octile::dlpack {

constexpr uint32_t kMajorVersion = 1;
constexpr const char *kCapsuleName = "dlpack_exchange_api";

// DLPack fixes the widths of its enumerations.
// NOLINTNEXTLINE(performance-enum-size)
enum class DeviceType : int32_t { None = 0, Cpu = 1, Cuda = 2 };

enum class TypeCode : uint8_t {
  Int = 0,
  UInt = 1,
  Float = 2,
  BFloat = 4,
  E4M3 = 10,
  E5M2 = 12,
  E8M0 = 14
};

struct Tensor {
  void *data;
  DeviceType deviceType;
  int32_t deviceId;
  int32_t rank;
  TypeCode code;
  uint8_t bits;
  uint16_t lanes;
  const int64_t *shape;
  /// In elements.
  const int64_t *strides;
  uint64_t byteOffset;
};

/// A function gives 0, or else sets a Python exception.
struct Exchange {
  uint32_t majorVersion;
  uint32_t minorVersion;
  const Exchange *previous;
  void *allocate;
  void *exportOwning;
  void *importOwning;
  /// The shape and the strides stay the object's own.
  int (*borrow)(void *object, Tensor *tensor);
  int (*currentStream)(DeviceType type, int32_t device, void **stream);
};

} // namespace octile::dlpack
