// A run-time value that a kernel's variants are chosen by, and the values at which they are judged.

#pragma once

#include "lowering/schedule/search/Search.h"

namespace octile::lowering {

/// The values from `first` to `last`, both included.
struct Range {
  int64_t first = 0;
  int64_t last = 0;

  bool holds(int64_t value) const { return first <= value && value <= last; }
};

/// In rising order.
using Ranges = std::vector<Range>;

/// A range in which every schedule has about as many tiles as at its end, and its share of calls.
struct Cell : Range {
  double weight = 0;
};

/// A size, such as the rows of a dense matmul. Or an index, and then the value is the caller's
/// estimate of the points that a `where` leaves of it, such as an expert's rows.
struct Sweep {
  /// Needs the kernel's launches. Fails after an error.
  static mlir::FailureOr<Sweep> find(alg::KernelOp kernel, llvm::StringRef name);

  /// They cover every value that a size can have.
  llvm::ArrayRef<Cell> cells() const;
  /// How likely the truth is to lie in each cell, given that the value lies in `ranges`.
  std::vector<double> likelihoods(llvm::ArrayRef<Range> ranges) const;
  /// The value that half of the calls in `ranges` stay under.
  int64_t median(llvm::ArrayRef<Range> ranges) const;

  /// Sets the hints of `kernel` for one value.
  void planFor(alg::KernelOp kernel, int64_t value) const;
  /// What `launch` asks of its schedule at the end of `cell`. Fails after an error.
  mlir::FailureOr<Problem> analyse(alg::LaunchOp launch, const Cell &cell) const;

  std::string name;
  bool isIndex = false;
  /// For an index: the run-time size that is its extent, if any, and the groups that share it.
  std::string extent = {};
  int64_t shares = 1;
};

/// The values that one variant serves. Its kernel keeps them in the attribute `serves`.
struct Service {
  static std::optional<Service> of(alg::KernelOp kernel);
  void attachTo(alg::KernelOp kernel) const;

  /// What a schedule of `launch` is judged on. Fails after an error.
  mlir::FailureOr<std::vector<Case>> cases(alg::LaunchOp launch) const;
  /// The condition of a `schedule` block, given that all smaller values have been served.
  std::string printCondition() const;

  Sweep sweep;
  Ranges ranges;
};

} // namespace octile::lowering
