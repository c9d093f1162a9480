// Random numbers that do not depend on the order in which threads draw them.

#pragma once

#include <cstdint>

namespace octile::dsl {

/// A random number that is a function of the seed and of the keys that were mixed into it.
class Dice {
public:
  explicit Dice(uint64_t seed) : state(seed) {}

  /// Mixes in a key with the finaliser of SplitMix64.
  Dice operator[](uint64_t key) const {
    uint64_t bits = state + ((key + 1) * 0x9e3779b97f4a7c15);
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return Dice(bits ^ (bits >> 31));
  }

  /// Above 0, and at most 1.
  double uniform() const { return static_cast<double>((state >> 11) + 1) * 0x1p-53; }
  /// From 0 up to `limit`, or 0 if there is no such number.
  int64_t below(int64_t limit) const { return limit > 0 ? static_cast<int64_t>(state % limit) : 0; }

private:
  uint64_t state;
};

} // namespace octile::dsl
