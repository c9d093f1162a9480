// One launch of one function, in the driver's terms.

#pragma once

#include "runtime/Driver.h"
#include "runtime/Plan.h"

namespace octile::runtime {

/// A launch's shape, with the attributes that it points to.
class Config {
public:
  Config(const Launch &launch, int64_t clusters);
  Config(const Config &) = delete;
  Config &operator=(const Config &) = delete;

  void add(const cuda::LaunchAttribute &attribute) {
    attributes[config.attributeCount++] = attribute;
  }

  cuda::LaunchConfig config{};

private:
  std::array<cuda::LaunchAttribute, 2> attributes;
};

/// Of any parameter but a tensor map.
inline int64_t numberOf(const ParameterValue &value) {
  const auto *wide = std::get_if<int64_t>(&value);
  return wide ? *wide : std::get<int32_t>(value);
}

/// The values of a launch's parameters, in order.
class Parameters {
public:
  /// `tensor` is the name to give if the driver refuses the map.
  void add(const TensorMap &map, const std::string &tensor);
  /// The host is little-endian, so this also serves for 32 bits.
  void add(int64_t value) { next().words[0] = value; }

  void **data() { return pointers.data(); }

private:
  cuda::EncodedMap &next() {
    pointers[count] = &slots[count];
    return slots[count++];
  }

  std::array<cuda::EncodedMap, kMaxParameters> slots;
  std::array<void *, kMaxParameters> pointers;
  size_t count = 0;
};

/// All of a launch but its parameters and its stream.
struct Grid {
  void queue(Parameters &parameters, cuda::Stream stream) const;

  const Launch &launch;
  cuda::Function function;
  /// Zero if there is no work, and then it must not be queued.
  int64_t clusters;
  /// Whether it may start while the stream's previous kernel still runs.
  bool dependent;
};

} // namespace octile::runtime
