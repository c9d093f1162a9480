// The reference: what a kernel should compute, in FP64, and whether a device has computed it.
//
// Throughout, `sizes` follows Kernel::sizes and a list of tensors follows Kernel::tensors. Each
// view must have the format and the shape that the kernel declares, and may have any strides.

#pragma once

#include "dsl/kernel/Kernel.h"
#include "dsl/kernel/TensorView.h"

namespace octile::dsl {

/// Fills the inputs, and the outputs that the kernel adds into, with values that suit their uses:
/// Gaussian data, scales that differ widely between blocks, valid counts, ranges and offsets, and
/// positions of which some collide and some are out of range.
/// The values depend on the seed and not on the strides.
void fillRandom(const Kernel &kernel, std::span<const int64_t> sizes,
                std::span<const TensorView> tensors, uint64_t seed);

/// Runs the kernel in FP64 and writes its outputs.
void evaluate(const Kernel &kernel, std::span<const int64_t> sizes,
              std::span<const TensorView> tensors);

struct CheckOptions {
  /// The most products that the tensor cores add up before the sum moves to FP32. 0 is all of them.
  int64_t promoteEvery = 128;
  /// False for a device that adds those products in FP32, as the simulator does. That tightens the
  /// bound about a hundredfold.
  bool truncates = true;
  /// Past this many multiply-adds in one output, a seeded sample of its tiles is compared.
  double workLimit = 2e11;
  uint64_t seed = 0;
};

/// How one output compares with the reference.
struct OutputReport {
  std::string name;
  /// Elements that the kernel must write, how many were compared, and how many of those are wrong.
  int64_t written = 0, compared = 0, wrong = 0;
  /// Elements that the kernel must leave alone, but changed.
  int64_t stray = 0;
  /// The L2 norm of the error over that of the reference, before its rounding to the output.
  double relativeError = 0;

  struct Element {
    std::vector<int64_t> subscripts;
    double actual = 0, expected = 0;
    /// How far from `expected` a right result may lie, on the side where `actual` is.
    double bound = 0;
  };
  /// The compared element that uses most of its bound, and the first stray one.
  Element worst, firstStray;

  bool passed() const { return wrong == 0 && stray == 0; }
};

struct Report {
  std::vector<OutputReport> outputs;

  bool passed() const { return std::ranges::all_of(outputs, &OutputReport::passed); }
  /// A line or two for each output, for people.
  std::string str() const;
};

/// Compares what a device left in `after` with the reference, element by element, within a bound
/// that follows from the kernel's arithmetic. `before` holds the tensors as they were at the
/// launch. The inputs in `after` are not read.
Report check(const Kernel &kernel, std::span<const int64_t> sizes,
             std::span<const TensorView> before, std::span<const TensorView> after,
             const CheckOptions &options = {});

} // namespace octile::dsl
