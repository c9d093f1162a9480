// Seeded choices that are the same with every standard library.

#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <vector>

namespace octile::test {

class Dice {
public:
  explicit Dice(uint64_t seed) : engine(seed) {}

  /// Both ends included.
  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(engine() % static_cast<uint64_t>(most - least + 1));
  }
  bool oneIn(int64_t count) { return between(1, count) == 1; }
  uint64_t seed() { return engine() >> 40; }

  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  template <typename T>
  void shuffle(std::vector<T> &items) {
    for (int64_t last = std::ssize(items) - 1; last > 0; --last)
      std::swap(items[last], items[between(0, last)]);
  }

private:
  std::mt19937_64 engine;
};

} // namespace octile::test
