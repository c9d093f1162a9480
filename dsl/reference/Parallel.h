// A parallel loop, and random numbers that do not depend on its order.

#pragma once

#include "llvm/Support/Threading.h"

#include <atomic>
#include <thread>
#include <vector>

namespace octile::dsl {

/// Unlike llvm::parallelFor, it leaves no thread behind, so a host process may fork afterwards.
template <typename Body>
void forEachInParallel(int64_t count, Body body) {
  std::atomic<int64_t> next = 0;
  auto work = [&] {
    for (int64_t item = next++; item < count; item = next++)
      body(item);
  };
  int64_t threadCount =
      std::min<int64_t>(count, llvm::hardware_concurrency().compute_thread_count());
  std::vector<std::jthread> threads;
  for (int64_t thread = 1; thread < threadCount; ++thread)
    threads.emplace_back(work);
  work();
}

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
