// The totals of a `+=` at loaded positions.

#include "dsl/reference/Scatter.h"

namespace octile::dsl {

void Scatter::add(const Store &store, llvm::ArrayRef<Write> writes,
                  llvm::ArrayRef<int64_t> points) {
  bool hasBlocks = !includes(indicesOf(store.points), indicesOf(store.subscripts));
  std::scoped_lock lock(mutex);
  for (auto [write, point] : llvm::zip_equal(writes, points)) {
    if (hasBlocks && !seen.emplace(&store, write.number, point).second)
      continue;
    Element fresh{write.offset, Accumulator(Op::Sum, store.value->type)};
    Element &element = elements.try_emplace(write.number, fresh).first->second;
    element.sum.add(write.value);
    ++element.count;
  }
}

std::vector<Write> Scatter::totals() const {
  std::vector<Write> writes;
  for (auto [number, element] : elements) {
    if (tensor < run.before.size()) {
      const TensorView &old = run.before[tensor];
      element.sum.add(Bounded::exactly(readElement(old, old.bitOffset(old.subscriptsOf(number)))));
    }
    Bounded total = element.sum.result();
    // An atomic addition flushes subnormal operands and results.
    if (!isInteger(run.kernel.tensorAt(tensor).format))
      total = rounded(total, 0, 3 * element.count * FLT_MIN);
    writes.push_back({number, element.offset, total});
  }
  return writes;
}

} // namespace octile::dsl
