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
    Element &element = elements[write.number];
    element.offset = write.offset;
    element.sum.add(write.value);
    if (store.value->type == Type::Integer)
      element.whole = applyInteger(Op::Add, element.whole, static_cast<int64_t>(write.value.value));
    ++element.count;
  }
}

std::vector<Write> Scatter::totals() const {
  const TensorView &old = run.before[tensor];
  std::vector<Write> writes;
  for (auto [number, element] : elements) {
    double before = readElement(old, old.bitOffset(old.subscriptsOf(number)));
    element.sum.add(Bounded::exactly(before));
    // An atomic addition flushes subnormal operands and results.
    Bounded total = rounded(element.sum.result(), 0, 3 * element.count * FLT_MIN);
    if (old.format == Format::I32)
      total = Bounded::exactly(
          static_cast<double>(applyInteger(Op::Add, element.whole, static_cast<int64_t>(before))));
    writes.push_back({number, element.offset, total});
  }
  return writes;
}

} // namespace octile::dsl
