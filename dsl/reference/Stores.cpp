// Runs the stores of a kernel, each on all its tiles in parallel.

#include "dsl/reference/Stores.h"

#include "dsl/reference/Dice.h"
#include "dsl/reference/Parallel.h"
#include "dsl/reference/Scatter.h"

#include "llvm/ADT/SetVector.h"

namespace octile::dsl {

namespace {

/// The writes of one tile. For an atomic store, `points` numbers the point of each.
struct TileWrites {
  std::vector<Write> writes;
  std::vector<int64_t> points;
};

TileWrites runTile(Run &run, const Store &store, const TensorView &target, int64_t number,
                   bool needsValues) {
  Tile tile;
  run.plan.selectTile(indicesOf(store), number, tile);
  Evaluator evaluator(run, std::move(tile));
  Block mask = evaluator.conjoin(store.conditions);
  if (!mayHold(mask))
    return {};
  std::vector<const Block *> subscripts = evaluator(store.subscripts);
  Block nothing = Block::uniform(Bounded::unknown(0));
  const Block &value = needsValues ? evaluator(store.value) : nothing;
  Block pointNumbers = Block::uniform(Bounded::exactly(0));
  for (const Node *index : store.points) {
    auto extent = static_cast<double>(valueOf(index->extent(), run.sizes));
    auto append = [&](Bounded a, Bounded b) {
      return Bounded::exactly(a.value * extent + b.value);
    };
    pointNumbers = mapBlocks(evaluator.tile, append, pointNumbers, evaluator(index));
  }
  Nodes axes = unite(axesOf(subscripts), axesOf({&mask, &value, &pointNumbers}));

  bool adds = !store.isAtomic && run.kernel.tensorAt(store.tensor).access == Access::Accumulate;
  std::vector<int64_t> oldOffsets;
  if (adds)
    oldOffsets = evaluator.locate(run.before[store.tensor], subscripts, axes).offsets;
  auto [offsets, numbers] = evaluator.locate(target, subscripts, axes);
  Broadcast isInside(mask, axes, evaluator.tile);
  Broadcast values(value, axes, evaluator.tile);
  Broadcast points(pointNumbers, axes, evaluator.tile);

  TileWrites result;
  for (size_t point = 0; point < numbers.size(); ++point) {
    if (isInside[point].high == 0 || numbers[point] < 0)
      continue;
    Bounded written =
        isInside[point].low == 0 ? Bounded::unknown(values[point].value) : values[point];
    if (adds)
      written = applyBinary(
          Op::Add, store.value->type,
          Bounded::exactly(readElement(run.before[store.tensor], oldOffsets[point])), written);
    result.writes.push_back({numbers[point], offsets[point], written});
    if (store.isAtomic)
      result.points.push_back(static_cast<int64_t>(points[point].value));
  }
  return result;
}

/// Runs each tile of `store`, and finds the values of about `share` of them.
void forEachTile(Run &run, const Store &store, const TensorView &target, double share,
                 llvm::function_ref<void(const TileWrites &, bool hasValues)> visit) {
  int64_t count = run.plan.tileCount(indicesOf(store));
  forEachInParallel(count, [&](int64_t number) {
    // The last tile is always sampled, since it touches every ragged edge.
    bool isSampled = number == count - 1 || Dice(run.options.seed)[number].uniform() <= share;
    visit(runTile(run, store, target, number, isSampled), isSampled);
  });
}

/// The only store of a workspace, each tile of which runs when an element of it is first read.
class DeferredStore {
public:
  DeferredStore(Run &run, const Store &store, Table &table)
      : run(run), store(store), table(table), writers(table.elements.size()),
        hasRun(run.plan.tileCount(indicesOf(store))) {
    forEachInParallel(std::ssize(hasRun), [&](int64_t number) {
      for (const Write &write :
           runTile(run, store, table.view, number, /*needsValues=*/false).writes)
        writers[write.number] = number;
    });
  }

  void demand(llvm::ArrayRef<int64_t> offsets) {
    llvm::SetVector<int64_t> tiles;
    for (int64_t offset : offsets)
      tiles.insert(writers[table.numberAt(offset)]);
    forEachInParallel(std::ssize(tiles), [&](int64_t place) {
      std::call_once(hasRun[tiles[place]], [&] { fill(tiles[place]); });
    });
  }

private:
  void fill(int64_t tile) {
    for (auto [number, offset, value] :
         runTile(run, store, table.view, tile, /*needsValues=*/true).writes)
      if (writers[number] == tile)
        table.at(offset) = stored(value, table.view.format);
  }

  Run &run;
  const Store &store;
  Table &table;
  /// The tile that writes each element. A block that spans tiles has one value in all of them.
  std::vector<std::atomic<int64_t>> writers;
  std::vector<std::once_flag> hasRun;
};

/// The multiply-adds behind a store, with those of the deferred tables that it reads.
double workOf(const Run &run, const Store &store) {
  llvm::SmallSetVector<unsigned, 4> lookedUp;
  forEachNode({store.value}, [&](const Node *node) {
    if (node->op == Op::Lookup && run.tables.contains(node->symbol))
      lookedUp.insert(node->symbol);
  });
  double work = run.plan.workOf(store.value);
  for (unsigned workspace : lookedUp)
    work += run.tables.at(workspace).deferredWork;
  return work;
}

/// Where the points of one store collide, an element may hold any of their values.
void fillTable(Run &run, const Store &store, Scatter *scatter) {
  Table &table = run.tables.try_emplace(store.tensor, run.kernel.tensorAt(store.tensor), run.sizes)
                     .first->second;
  bool isOnly =
      !scatter && std::ranges::count(run.kernel.stores, store.tensor, &Store::tensor) == 1;
  if (double work = workOf(run, store); isOnly && work > run.options.workLimit) {
    table.deferredWork = work;
    table.demand =
        std::bind_front(&DeferredStore::demand, std::make_shared<DeferredStore>(run, store, table));
    return;
  }
  std::vector<bool> isWritten(table.elements.size());
  std::mutex mutex;
  auto keep = [&](llvm::ArrayRef<Write> writes) {
    std::scoped_lock lock(mutex);
    for (auto [number, offset, value] : writes) {
      Bounded &element = table.at(offset);
      value = stored(value, table.view.format);
      element = isWritten[number] ? either(element, value) : value;
      isWritten[number] = true;
    }
  };
  forEachTile(run, store, table.view, 1, [&](const TileWrites &tile, bool) {
    if (scatter)
      scatter->add(store, tile.writes, tile.points);
    else
      keep(tile.writes);
  });
  if (scatter)
    keep(scatter->totals());
}

} // namespace

void runStores(Run &run, Consumer consume) {
  for (auto [tensor, marks, view] : llvm::zip(run.kernel.tensors, run.marks, run.after))
    if (tensor.access != Access::Input)
      marks = std::vector<std::atomic<uint8_t>>(view.elementCount());

  std::map<unsigned, Scatter> scatters;
  for (const Store &store : run.kernel.stores) {
    Scatter *scatter = store.isAtomic
                           ? &scatters.try_emplace(store.tensor, run, store.tensor).first->second
                           : nullptr;
    if (run.kernel.tensorAt(store.tensor).access == Access::Workspace) {
      fillTable(run, store, scatter);
      continue;
    }
    // Any tile may add to any element, so none can be left out.
    double share = scatter ? 1 : run.options.workLimit / (1 + workOf(run, store));
    forEachTile(run, store, run.after[store.tensor], share,
                [&](const TileWrites &tile, bool hasValues) {
                  for (const Write &write : tile.writes)
                    run.marks[store.tensor][write.number] |= Written;
                  if (scatter)
                    scatter->add(store, tile.writes, tile.points);
                  else if (hasValues)
                    consume(store.tensor, tile.writes);
                });
    auto later = std::span(run.kernel.stores).subspan(&store - run.kernel.stores.data() + 1);
    if (scatter && std::ranges::count(later, store.tensor, &Store::tensor) == 0)
      consume(store.tensor, scatter->totals());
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
        view.write(offset, isInteger(view.format)
                               ? static_cast<int32_t>(value.value)
                               : encode(view.format, static_cast<float>(value.value)));
  });
}

} // namespace octile::dsl
