// A thread's place in its CTA and in a layout.

#pragma once

#include "lowering/dialects/pipe/Pipe.h"
#include "lowering/dialects/sm90/Sm90.h"
#include "lowering/support/Builder.h"

namespace octile::lowering {

/// A row and a column, or a number of each.
using Point = std::array<int64_t, 2>;

Int buildLane(Builder &builder);
/// A value that is the same in all lanes, in a form that tells ptxas so.
Int makeUniform(Builder &builder, mlir::Value value);
/// The same value, of which the back end knows nothing: it cannot hoist what is computed from it.
Int makeOpaque(Builder &builder, mlir::Value value);
Int buildWarp(Builder &builder);

/// Builds `body` for one lane of the warp, the same one each time.
void inOneLane(Builder &builder, llvm::function_ref<void()> body);

/// A layout writes each coordinate as a mixed-radix number, whose digits belong to registers, lanes
/// or warps. This sorts the digits of a lane's or a warp's number into those that select a place
/// within a block and those that select the block.
class DigitSplit {
public:
  /// Each extent of `block` must be one that `layout` aligns.
  DigitSplit(tile::LayoutAttr layout, tile::Owner owner, Point block);

  /// Some of the digits, which read as a number from 0 up to `count`.
  struct Part {
    Int of(Builder &builder, Int number) const;
    /// The bits of the number that these digits take, if they are powers of two.
    int64_t mask() const;

    int64_t count = 1;
    /// The stride and the size of each.
    llvm::SmallVector<std::pair<int64_t, int64_t>, 2> fields;
  };

  Part inside;
  Part outside;
};

/// A thread of the role that has a CTA's first warps, or of the converters. Each of those works
/// alone, so its warp's number plays no part.
class Thread {
public:
  /// Builds at the start of `role`.
  Thread(Builder &builder, pipe::RoleOp role);

  /// How far along `axis` of a tile this thread's first register lies.
  Int offsetIn(tile::LayoutAttr layout, unsigned axis) const;
  /// Whether this is the first of the threads that share a block.
  Int leads(tile::LayoutAttr layout, Point block) const;

  /// Waits for all the role's threads.
  void synchronize() const;
  /// A shared buffer of at least `bytes`, the same one each time.
  Int scratch(int64_t bytes);

  Builder &builder;
  pipe::RoleOp role;
  Int lane;
  Int warp;

private:
  thread::AllocOp buffer;
};

} // namespace octile::lowering
