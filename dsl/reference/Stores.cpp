// Runs the stores of a kernel, each on all its tiles in parallel.

#include "dsl/reference/Stores.h"

#include "dsl/reference/Dice.h"
#include "dsl/reference/Parallel.h"

namespace octile::dsl {

static void runTile(Run &run, const Store &store, Tile tile, bool needsValues, Consumer consume) {
  Evaluator evaluator(run, std::move(tile));
  Block mask = evaluator.conjoin(store.conditions);
  if (!mayHold(mask))
    return;
  std::vector<const Block *> subscripts = evaluator(store.subscripts);
  Block nothing = Block::uniform(Bounded::unknown(0));
  const Block &value = needsValues ? evaluator(store.value) : nothing;
  Nodes axes = unite(axesOf(subscripts), axesOf({&mask, &value}));

  const TensorView &old = run.before[store.tensor];
  bool adds = run.kernel.tensors[store.tensor].access == Access::Accumulate;
  std::vector<int64_t> oldOffsets;
  if (adds)
    oldOffsets = evaluator.locate(old, subscripts, axes).offsets;
  auto [offsets, numbers] = evaluator.locate(run.after[store.tensor], subscripts, axes);
  Broadcast isInside(mask, axes, evaluator.tile);
  Broadcast values(value, axes, evaluator.tile);

  std::vector<Write> writes;
  for (size_t point = 0; point < numbers.size(); ++point) {
    if (isInside[point].high == 0 || numbers[point] < 0)
      continue;
    Bounded result =
        isInside[point].low == 0 ? Bounded::unknown(values[point].value) : values[point];
    if (adds)
      result = applyBinary(Op::Add, store.value->type,
                           Bounded::exactly(readElement(old, oldOffsets[point])), result);
    writes.push_back({numbers[point], offsets[point], result});
    run.marks[store.tensor][numbers[point]] |= Written;
  }
  if (needsValues)
    consume(store.tensor, writes);
}

void runStores(Run &run, Consumer consume) {
  for (const Store &store : run.kernel.stores)
    if (run.marks[store.tensor].empty())
      run.marks[store.tensor] =
          std::vector<std::atomic<uint8_t>>(run.after[store.tensor].elementCount());

  for (const Store &store : run.kernel.stores) {
    Nodes indices = indicesOf(store);
    int64_t count = run.plan.tileCount(indices);
    double share = run.options.workLimit / (1 + run.plan.workOf(store.value));
    forEachInParallel(count, [&](int64_t number) {
      Tile tile;
      run.plan.selectTile(indices, number, tile);
      // The last tile has every ragged edge.
      bool isSampled = number == count - 1 || Dice(run.options.seed)[number].uniform() <= share;
      runTile(run, store, std::move(tile), isSampled, consume);
    });
  }
}

void evaluate(const Kernel &kernel, std::span<const int64_t> sizes,
              std::span<const TensorView> tensors) {
  Run run{kernel, sizes, tensors, tensors, {.workLimit = HUGE_VAL}};
  // Neighbours can share a byte, and overlapping ranges an element.
  std::mutex mutex;
  runStores(run, [&](unsigned tensor, llvm::ArrayRef<Write> writes) {
    const TensorView &view = tensors[tensor];
    std::scoped_lock lock(mutex);
    for (auto [number, offset, value] : writes)
      if ((run.marks[tensor][number].fetch_or(Matched) & Matched) == 0)
        view.write(offset, view.format == Format::I32
                               ? static_cast<int32_t>(value.value)
                               : encode(view.format, static_cast<float>(value.value)));
  });
}

} // namespace octile::dsl
