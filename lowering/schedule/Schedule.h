// A schedule: how one launch is laid over the hardware. docs/schedules.md describes the directives.

#pragma once

#include "dsl/alg/Alg.h"
#include "lowering/target/Target.h"

namespace octile::lowering {

/// Every choice is an integer, so that directives, attributes and the search can treat them alike.
/// An axis is tile::kRows or tile::kColumns, after any swap.
struct Schedule {
  /// Whether rows and columns are exchanged, so that the outputs' rows run down the tile.
  int64_t swap = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  /// The CTAs that the code must fit on one SM.
  int64_t occupancy = 1;

  /// The warps of a launch without a matmul.
  int64_t warps = 0;
  /// How many times over its grid may fill the device.
  int64_t waves = 1;
  /// Whether it takes a tile's rows one at a time. `insert-workspaces` has decided that.
  int64_t walk = 0;

  int64_t consumers = 0;
  /// The columns of one fragment.
  int64_t chunk = 0;
  int64_t stages = 0;
  /// The summed elements between promotions, or kNever.
  int64_t promote = 0;
  int64_t partials = 1;
  int64_t unroll = 1;
  /// The CTAs along `clusterAxis` that share an operand.
  int64_t cluster = 1;
  int64_t clusterAxis = 0;
  /// The CTAs that share one tile's K loop.
  int64_t split = 1;
  /// Whether the workers share out the k-blocks of the last wave's tiles, which is stream-K.
  int64_t stream = 0;
  /// Workers walk `order` tiles along `orderAxis`, or with 0 all, before they step along the other.
  int64_t order = 0;
  int64_t orderAxis = 1;
  /// The warps that issue TMA copies.
  int64_t loaders = 1;
  /// The k-blocks of the larger operand to bring into L2 while the previous kernel ends.
  int64_t prefetch = 0;
  /// Whether cp.async copies the f32 scales that TMA cannot, so that no warp waits for their loads.
  int64_t async = 0;
  int64_t staged = 1;
  int64_t overlap = 0;
  /// The columns that each tile takes of those that are left over at the end.
  int64_t spread = 0;
  /// Whether a consumer sits a tile out when none of its rows is wanted.
  int64_t skip = 0;
  /// Whether what the epilogue reads is brought into L2 during the K loop.
  int64_t preload = 0;
  /// Whether a warpgroup of converters computes operands. `fuse-operands` has decided that.
  int64_t fuse = 0;

  // What follows from the above, or from the compiler's options.

  /// The shared bytes that each warp has for staging outputs.
  int64_t stagingBytes = 0;
  /// The registers of a consumer's and of a producer's thread, or 0 if they get equal shares.
  int64_t consumerRegisters = 0;
  int64_t producerRegisters = 0;
  int64_t dependent = 0;
  /// The SMs of the device that the launch is planned for.
  int64_t sms = 0;
  /// That of the kernel, which holds it. No attribute of the launch does.
  const Target *target = &kHopper;
  /// The axis along which the larger operand lies.
  int64_t longAxis = 1;
  /// A CTA's totals, known once its roles have been lowered and its buffers placed.
  int64_t threads = 0;
  int64_t sharedBytes = 0;

  static constexpr int64_t kNever = 0;
  /// Stream-K collects deposits one after another, so it cuts a tile into at most this many runs.
  static constexpr int64_t kMostRuns = 7;
  /// It measures runs in pieces of a K loop. A piece is one k-block, unless the loop is very long,
  /// is promoted less often, or has a length that only the device knows.
  static constexpr int64_t kMostPieces = 128, kPiecesOfUnknownSum = 32;
  /// A run must be this many pieces long, and this many shorter than a K loop.
  static constexpr int64_t kDepositPieces = 2;

  int64_t extent(unsigned axis) const { return axis == 0 ? rows : columns; }
  /// The CTAs of a cluster that lie side by side along `axis`.
  int64_t clusterAlong(unsigned axis) const { return axis == clusterAxis ? cluster : 1; }
  int64_t clusterSize() const { return cluster * split; }
  /// The shape of what one tile.map covers.
  int64_t mapExtent(unsigned axis) const;
  /// Whether a k-block has several promotions.
  bool promotesWithinStep() const;
  /// The warps that compute, as opposed to load.
  int64_t computeWarps() const;

  /// The schedule of the launch that is, or holds, `op`.
  static Schedule of(mlir::Operation *op);
  void attachTo(alg::LaunchOp launch) const;
};

using Field = int64_t Schedule::*;

} // namespace octile::lowering
