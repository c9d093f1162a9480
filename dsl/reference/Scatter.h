// Adds up what the atomic stores of one tensor bring to each of its elements.

#pragma once

#include "dsl/reference/Stores.h"

#include <set>

namespace octile::dsl {

class Scatter {
public:
  Scatter(Run &run, unsigned tensor) : run(run), tensor(tensor) {}

  /// Adds `writes` of `store`, whose points have the numbers `points`. A point that spans a block
  /// may come several times, and counts once. It may be called from several threads at once.
  void add(const Store &store, llvm::ArrayRef<Write> writes, llvm::ArrayRef<int64_t> points);

  /// The totals, each with the old value of an output's element. A workspace starts at 0.
  std::vector<Write> totals() const;

private:
  struct Element {
    int64_t offset = 0;
    Accumulator sum;
    double count = 0;
  };

  Run &run;
  unsigned tensor;
  std::mutex mutex;
  llvm::DenseMap<int64_t, Element> elements;
  std::set<std::tuple<const Store *, int64_t, int64_t>> seen;
};

} // namespace octile::dsl
