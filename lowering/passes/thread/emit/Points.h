// The values of a map's body at the points that one thread holds.
//
// A value is built when it is first asked for, and once for all the points on which its grains say
// that it is constant. So a row's scale takes one register for each row, not one for each point.

#pragma once

#include "lowering/analysis/Variation.h"
#include "lowering/passes/thread/emit/Thread.h"

#include "llvm/ADT/ScopedHashTable.h"

namespace octile::lowering {

/// A point is given as its distance from the thread's first one.
class Points {
public:
  /// `inputs` has the registers of each of the map's inputs, in the order of `all()`.
  Points(Thread &thread, tile::MapOp map, llvm::ArrayRef<llvm::SmallVector<mlir::Value>> inputs);

  /// Values built during this object's lifetime are dropped from the cache at its end, since those
  /// of a nested region cannot be used outside it.
  using Key = std::tuple<const void *, int64_t, int64_t>;
  using Table = llvm::ScopedHashTable<Key, mlir::Value>;
  class Nested : Table::ScopeTy {
  public:
    explicit Nested(Points &points) : Table::ScopeTy(points.built) {}
  };

  /// Makes `coordinate` run along `axis` of a tile that starts at `origin`.
  void place(mlir::Value coordinate, unsigned axis, mlir::Value origin);

  /// The largest blocks of the layout on which all `values` are constant.
  Point grainOf(mlir::ValueRange values);
  /// The first point of each such block, row by row.
  llvm::SmallVector<Point> all(Point grain = {1, 1}) const;

  mlir::Value get(mlir::Value value, Point point);
  llvm::SmallVector<mlir::Value> getAll(mlir::ValueRange values, Point point);
  void set(mlir::Value value, Point point, mlir::Value result);

  /// The neighbouring points that one access to a tensor covers.
  struct Vector {
    unsigned axis = 0;
    int64_t width = 1;

    Point shape() const { return axis == 0 ? Point{width, 1} : Point{1, width}; }
    Point step(Point point, int64_t distance) const {
      point[axis] += distance;
      return point;
    }
  };
  Vector vectorOf(mlir::Value tensor, mlir::ValueRange subscripts);

  /// Starts the loads of `body`, and leaves their words packed until they are asked for.
  void startLoads(mlir::Block *body);
  /// Brings into the L2 cache what `body` would load some tiles further down. It is the map's, or
  /// that of a sweep down the rows, which prefetches only its own.
  void prefetch(mlir::Block *body, int64_t tiles);

  Thread &thread;
  Builder &builder;
  tile::MapOp map;
  tile::LayoutAttr layout;
  Variation variation;

private:
  Key keyOf(mlir::Value value, Point point);
  Vector vectorOf(alg::LoadOp load);
  llvm::SmallVector<mlir::Value> loadWords(alg::LoadOp load, Vector vector, Point first);
  void startLoad(alg::LoadOp load, llvm::ArrayRef<Point> points,
                 llvm::SmallVectorImpl<mlir::Value> &words);
  void buildBranch(mlir::arith::SelectOp select, Point point);
  void buildLoad(alg::LoadOp load, Point point);

  Table built;
  Nested outermost{*this};
  /// What the origin is a multiple of along each axis.
  Point alignment = {0, 0};
  llvm::DenseMap<mlir::Value, Point> grains;
};

} // namespace octile::lowering
