// Runs a kernel on seeded data, in the simulator or on the GPU, and checks the result.

#pragma once

#include "tests/unit/kernels/Build.h"

namespace octile::test {

enum class Device : uint8_t { Simulator, Gpu };

/// Why there is no GPU that runs `target`; empty if there is one.
std::string whyNoGpu(std::string_view target = "sm_90a");

/// Each method throws a std::runtime_error that says what went wrong.
class Trial {
public:
  /// The seed decides the layouts, the data, the interleaving and the number of SMs.
  Trial(Build &build, const Sizes &sizes, uint64_t seed);

  /// The tensors after a run, which may change no byte but the outputs' elements. A GPU that hangs
  /// or faults ends the process, since nothing more could run on it.
  Tensors run(Device device);

  /// Runs, and compares the outputs with the reference.
  void check(Device device);

  void requireSameBits(Tensors result, Tensors expected) const;

  /// Launches this many times on the GPU, each from the same inputs, and compares the bits.
  void requireRepeats(int count);

  Tensors inputs;

private:
  Trial(Build &build, const Sizes &sizes, Dice dice);

  void launch(Tensors &tensors, int count, const std::function<void()> &afterEach);

  Build &build;
  std::string title;
  uint64_t interleaving;
  /// 0 is the whole device.
  int sms;
};

/// Runs `body` for `count` numbers from `first` on, on all cores. What it throws fails the test.
void forEachInParallel(int64_t count, const std::function<void(int64_t)> &body, int64_t first = 0);

} // namespace octile::test
