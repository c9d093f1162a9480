// Wraps a few lines of hand-written thread-level IR in a kernel, and simulates it.

#pragma once

#include "dsl/kernel/Formats.h"

#include <deque>
#include <functional>
#include <string>
#include <vector>

namespace octile::test {

using dsl::Format;

/// A row-major argument. The IR has its address as `%name`, and its tensor map as `%name_map`.
struct Matrix {
  std::string name;
  std::string access = "input";
  Format format = Format::I32;
  int rows = 1;
  int columns = 32;
  /// The rows and columns of the map's box; with none, there is no map.
  int boxRows = 0;
  int boxColumns = 0;
  int swizzle = 0;
  std::vector<std::byte> bytes = {};

  int64_t pitch() const;
  float at(int row, int column) const;
  void fill(const std::function<float(int row, int column)> &valueAt);
};

/// The IR can use:
///   %c0, %c1, ...                  i32 constants
///   %thread, %warp, %cta, %rank    i32 numbers
///   %first, %isLoader, %isRank0    whether this is thread 0, warp 0, or the cluster's CTA 0
///   %buffer, %barrier, %other      shared addresses: 16 KiB, and two mbarriers
///   %name_own                      the address of the thread's own word in the first row of a
///   matrix
/// Warp 0 has the role "loader", and the other warps "consumer".
struct Snippet {
  int warps = 1;
  int cluster = 1;
  int clusters = 1;
  bool dependent = false;
  /// Unless it is 0, both barriers start with this count, visible to the whole cluster.
  int arrivals = 0;
  std::function<bool(double)> progress = {};
  std::deque<Matrix> matrices = {};
  /// What the runs so far have lost to them, in cycles.
  int64_t bankConflicts = 0;

  /// Adds an argument that holds zeros.
  Matrix &add(Matrix matrix);

  /// Returns a line such as "error at thread.load_shared: ..." for each diagnostic. An op with a
  /// location of its own is named by that, as in "error at dense.oct:4: ...".
  std::string run(const std::string &body, uint64_t seed = 0);

  /// What the simulator says to the shapes alone.
  std::string checkLimits();
};

} // namespace octile::test
