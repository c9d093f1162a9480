// What a launch asks of its schedule: the axes of its tiles, and what lies along them.

#pragma once

#include "lowering/analysis/Work.h"

#include <array>

namespace octile::lowering {

struct Axis {
  /// Null if the launch has too few indices. The axis is then one point long.
  mlir::Value index;
  llvm::StringRef name;
  /// The extent, if it is known now.
  std::optional<int64_t> fixed;
  /// The number of points to plan for.
  int64_t typical = 1;
  /// Registers must hold whole blocks of this size: a reduction or a store covers one.
  int64_t block = 1;
  /// If not 0, a tile must lie inside one block of this size: an operand changes between them.
  int64_t within = 0;
  /// How many different operands the other axis has along this one, such as experts' weights.
  int64_t experts = 1;
  /// How many groups have the same operands along this axis, as heads have the same activations.
  int64_t sharers = 1;
  /// The neighbouring points that one memory access of a thread should cover.
  int64_t vector = 1;
  /// A reduction runs from one end to the other.
  bool swept = false;
  /// Conditions cut the start or the end, by amounts that only the device knows.
  bool cutStart = false;
  bool cutEnd = false;
  /// A condition of all the stores depends on it.
  bool conditioned = false;
  /// An operand's rows along it do not lie next to each other, so threads gather them.
  bool gathered = false;
  /// A scale has an entry for each of its points, and those do not lie next to each other.
  bool hasStridedScales = false;
  /// For each element of K in one row along it, the bytes that are copied into a stage, and those
  /// of them that converters read.
  int64_t copiedBytes = 0;
  int64_t sourceBytes = 0;
  /// What converters make of such an element: its bytes, and their instructions.
  int64_t computedBytes = 0;
  int64_t instructions = 0;
  /// Whether they reduce blocks of a row, and whether they wait for loads of their own.
  bool reducesBlocks = false;
  bool loadsMore = false;
};

/// A scale's grains along K, the rows and the columns.
using ScaleGrains = std::array<int64_t, 3>;

struct Problem {
  /// The launch with its columns along the outputs' rows in memory. Fails after an error.
  static mlir::FailureOr<Problem> analyse(alg::LaunchOp launch);

  /// The same launch with rows and columns exchanged.
  Problem swapped() const;

  bool isMatmul() const { return !contracts.empty(); }
  bool multipliesFp8() const;
  /// Whether the launch computes an operand.
  bool computes() const { return !computed[0].empty() || !computed[1].empty(); }
  /// The axis along which the larger operand lies.
  unsigned longAxis() const { return axes[0].typical > axes[1].typical ? 0 : 1; }
  /// Whether an operand changes along the other's axis, as weights do when each row names its
  /// expert.
  bool hasExperts() const { return axes[0].experts > 1 || axes[1].experts > 1; }
  /// Whether the first or the last k-block holds elements that are outside the summed range.
  bool needsMask() const;
  /// Whether only the device can tell how many tiles each group has.
  bool hasRaggedGroups() const;
  /// How many of some rows of a tile, or of a block, are in registers at once.
  int64_t heldRows(int64_t rows) const { return walksRows ? 1 : rows; }

  alg::LaunchOp launch;
  std::array<Axis, 2> axes;
  Axis sum;
  /// The other indices, such as experts. A tile has one value of each.
  llvm::SmallVector<mlir::Value> groups;
  int64_t typicalGroups = 1;

  llvm::SmallVector<alg::StoreOp> stores;
  /// The conditions that all stores share.
  llvm::SmallVector<mlir::Value> conditions;
  /// Those of them that load whether a whole group of a matmul is wanted.
  llvm::SmallVector<mlir::Value> groupConditions;

  /// Those of the K loop, and those that each have a short loop behind it.
  llvm::SmallVector<alg::ContractOp> contracts;
  llvm::SmallVector<alg::ContractOp> shortSums;
  /// The mean bytes of an element that the K loop multiplies.
  double elementBytes = 1;
  /// The distinct loads that it copies along the rows, and along the columns. Each is an operand,
  /// or what one is computed from.
  std::array<llvm::SmallSetVector<mlir::Value, 2>, 2> operands;
  /// The operands that it computes along each, and then the scales that come with them.
  std::array<llvm::SmallSetVector<mlir::Value, 2>, 2> computed;
  llvm::SmallMapVector<mlir::Value, ScaleGrains, 4> scales;

  /// The bytes that each point reads and writes, apart from a matmul's operands.
  double bytesRead = 0;
  double bytesWritten = 0;
  /// The share of the points that is visited, where each group reduces only its own range.
  double visited = 1;
  /// The most registers that each point takes, in a launch without a matmul.
  double registers = 0;
  /// Whether such a launch reduces along its columns what it loads once for all its rows. Its
  /// instructions then decide its time.
  bool isPairwise = false;
  /// Whether it walks down a tile, with one whole row in registers and a total for each column.
  bool walksRows = false;
  Work work;
};

/// Marks a launch that reads an operand from a workspace, though it could compute it.
void markUnfused(alg::LaunchOp launch);
bool isUnfused(alg::LaunchOp launch);

} // namespace octile::lowering
