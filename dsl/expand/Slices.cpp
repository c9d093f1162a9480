// Follows reads back to the definitions that have a matmul of their own, to see how those are cut.

#include "dsl/expand/Slices.h"

#include "dsl/check/Coverage.h"

#include "llvm/ADT/SetVector.h"

#include <set>

namespace octile::dsl {
namespace {

constexpr size_t kMostSlices = 16;

struct Slice {
  /// The number of a definition that has a matmul of its own.
  unsigned matmul;
  /// What stands for each of its parameters.
  Nodes positions;

  bool operator==(const Slice &) const = default;
};

class SliceFinder {
public:
  SliceFinder(const Definitions &definitions, const std::vector<Work> &work, Graph &graph)
      : definitions(definitions), work(work), graph(graph) {
    for (auto [number, definition] : llvm::enumerate(definitions)) {
      graph.here = definition.location;
      behind.push_back(in(definition.value));
      if (!work[number].rows.empty())
        behind.back().push_back({static_cast<unsigned>(number), definition.parameters});
    }
  }

  /// The slices that `value` is computed from, or the first few of very many.
  std::vector<Slice> in(const Node *value) const {
    std::vector<Slice> slices;
    for (const Node *read : reachableFrom({value})) {
      if (read->op != Op::Read || read->isLookup || work[read->symbol].isKept)
        continue;
      for (Slice slice : behind[read->symbol]) {
        graph.spend();
        for (const Node *&position : slice.positions)
          position = position
                         ? substitute(position, definitions[read->symbol].positionsIn(read), graph)
                         : nullptr;
        if (slices.size() < kMostSlices && !llvm::is_contained(slice.positions, nullptr) &&
            !llvm::is_contained(slices, slice))
          slices.push_back(std::move(slice));
      }
    }
    return slices;
  }

  /// For each definition.
  std::vector<std::vector<Slice>> behind;

private:
  const Definitions &definitions;
  const std::vector<Work> &work;
  Graph &graph;
};

bool hasMatmul(const std::vector<Work> &work) {
  return llvm::any_of(work, [](const Work &own) { return !own.rows.empty(); });
}

/// Whether `positions` take each value of `index` once.
bool fill(const Nodes &positions, const Node *index, Algebra &algebra) {
  std::vector<Progression> pieces;
  for (const Node *position : positions) {
    std::optional<Progression> piece = progressionOf(position, algebra);
    // A block of an index takes a value several times.
    if (!piece || position->indices.empty() ||
        piece->count != algebra.expand(position->indices[0]->extent()) ||
        llvm::is_contained(pieces, *piece))
      return false;
    pieces.push_back(*piece);
  }
  return lengthFilledBy(std::move(pieces), algebra) == algebra.expand(index->extent());
}

class Splitter {
public:
  Splitter(const Definitions &definitions, const std::vector<Work> &work, Algebra &algebra)
      : finder(definitions, work, algebra.graph), graph(algebra.graph) {
    llvm::MapVector<std::tuple<unsigned, size_t, const Node *>, Nodes> candidates;
    for (auto [definition, slices] : llvm::zip(definitions, finder.behind))
      for (const Slice &slice : definition.tensor ? slices : std::vector<Slice>())
        for (size_t place : work[slice.matmul].rows)
          if (const Node *position = slice.positions[place]; position->indices.size() == 1) {
            Nodes &pieces = candidates[{slice.matmul, place, position->indices[0]}];
            pieces = unite(pieces, {position});
          }
    for (const auto &[key, pieces] : candidates)
      if (auto [matmul, place, index] = key;
          pieces.size() > 1 && fill(pieces, definitions[matmul].parameters[place], algebra))
        cuts.push_back({matmul, place, definitions[matmul].parameters[place]->extent(), pieces});
  }

  const Node *operator()(const Node *node) {
    if (cuts.empty() || !node->readsMemory)
      return node;
    if (const Node *known = done.lookup(node))
      return known;
    const Node *result = graph.rebuild(node, *this);
    for (const Cut &cut : isReduction(result->op) ? cuts : std::vector<Cut>())
      if (const Node *parts = split(result, cut))
        return done[node] = parts;
    return done[node] = result;
  }

private:
  /// Equal slices that together are all the rows of a matmul.
  struct Cut {
    unsigned matmul;
    size_t place;
    const Node *extent;
    Nodes pieces;
  };

  /// Null unless `reduction` runs along all those rows.
  const Node *split(const Node *reduction, const Cut &cut) {
    const Node *part = cut.pieces.front()->indices[0];
    const Node *row = nullptr;
    for (const Slice &slice : finder.in(reduction->operands[0]))
      if (const Node *position = slice.matmul == cut.matmul ? slice.positions[cut.place] : nullptr;
          llvm::is_contained(reduction->over, position) && position->extent() == cut.extent)
        row = position;
    if (!row || reduction->dependsOn(row) ||
        includes(unite(reduction->indices, reduction->over), {part}))
      return nullptr;

    const Node *total = nullptr;
    for (const Node *piece : cut.pieces) {
      Node copy = *reduction;
      copy.over = unite(subtract(copy.over, {row}), {part});
      for (const Node *&use : llvm::concat<const Node *>(copy.operands, copy.conditions)) {
        use = substitute(use, row, piece, graph);
        if (!use)
          return nullptr;
      }
      const Node *next = graph.make(std::move(copy));
      if (total && reduction->op == Op::Max)
        next = graph.apply(Op::Select, {graph.apply(Op::Greater, {total, next}), total, next});
      else if (total)
        next = graph.apply(Op::Add, {total, next});
      total = next;
    }
    return total;
  }

  SliceFinder finder;
  Graph &graph;
  std::vector<Cut> cuts;
  llvm::DenseMap<const Node *, const Node *> done;
};

/// The widening of `reader` along parameter `place` of `matmul`, if its one slice is a range there.
std::optional<Widening> widen(const Definition &reader, const Slice &slice,
                              const Definition &matmul, size_t place, Algebra &algebra) {
  Graph &graph = algebra.graph;
  const Node *row = matmul.parameters[place];
  const Node *position = slice.positions[place];
  Nodes others = slice.positions;
  others[place] = row;
  if (others != matmul.parameters)
    return std::nullopt;
  if (position == row)
    return Widening();
  std::optional<Progression> range = progressionOf(position, algebra);
  Nodes used = unite(reader.parameters, unite(reader.value->indices, indicesOf(reader.conditions)));
  if (!range || position->indices.empty() || includes(used, {row}) ||
      includes(indicesOf(others), position->indices) ||
      algebra.expand(position) != algebra.add(range->start, algebra.expand(position->indices[0])))
    return std::nullopt;

  Widening widening;
  const Node *start = algebra.collapse(range->start);
  widening.indices[position->indices[0]] = graph.apply(Op::Sub, {row, start});
  if (range->start != 0)
    widening.conditions.push_back(graph.apply(Op::GreaterEqual, {row, start}));
  if (Polynomial end = algebra.add(range->start, range->count);
      end != algebra.expand(row->extent()))
    widening.conditions.push_back(graph.apply(Op::Less, {row, algebra.collapse(end)}));
  return widening;
}

} // namespace

bool splitReductions(Definitions &definitions, const std::vector<Work> &work, Algebra &algebra) {
  if (!hasMatmul(work))
    return false;
  Splitter split(definitions, work, algebra);
  bool hasChanged = false;
  for (Definition &definition : definitions) {
    algebra.graph.here = definition.location;
    const Node *before = std::exchange(definition.value, split(definition.value));
    hasChanged |= before != definition.value;
  }
  return hasChanged;
}

Store Widening::apply(Store store, Graph &graph) const {
  if (indices.empty())
    return store;
  graph.here = store.location;
  store.value = substitute(store.value, indices, graph);
  for (const Node *&node : llvm::concat<const Node *>(store.subscripts, store.conditions))
    node = substitute(node, indices, graph);
  llvm::append_range(store.conditions, conditions);
  return store;
}

std::vector<Widening> widenSlices(const Definitions &definitions, const std::vector<Work> &work,
                                  Algebra &algebra) {
  std::vector<Widening> widenings(definitions.size());
  if (!hasMatmul(work))
    return widenings;
  SliceFinder finder(definitions, work, algebra.graph);
  std::map<unsigned, std::set<size_t>> readers;
  for (auto [number, definition] : llvm::enumerate(definitions))
    for (const Slice &slice : definition.tensor ? finder.behind[number] : std::vector<Slice>())
      readers[slice.matmul].insert(number);

  // A widened store computes its value outside its slice too, and only skips the write. That would
  // be wrong for a reduction, or for a `+=`.
  auto isPlain = [&](size_t reader, unsigned matmul) {
    return finder.behind[reader].size() == 1 &&
           work[reader].reductions == work[matmul].reductions &&
           algebra.graph.kernel.tensors[*definitions[reader].tensor].access == Access::Output;
  };
  for (const auto &[matmul, numbers] : readers) {
    for (size_t place : work[matmul].rows) {
      std::map<size_t, Widening> planned;
      Nodes positions;
      for (size_t reader : numbers) {
        const Slice &slice = finder.behind[reader].front();
        algebra.graph.here = definitions[reader].location;
        if (auto widening = isPlain(reader, matmul) ? widen(definitions[reader], slice,
                                                            definitions[matmul], place, algebra)
                                                    : std::nullopt) {
          planned[reader] = std::move(*widening);
          positions = unite(positions, {slice.positions[place]});
        }
      }
      const Node *row = definitions[matmul].parameters[place];
      if (planned.size() == numbers.size() && indicesOf(positions).size() > 1 &&
          (includes(positions, {row}) || fill(positions, row, algebra)))
        for (auto &[reader, widening] : planned)
          widenings[reader] = std::move(widening);
    }
  }
  return widenings;
}

bool repeatsProducts(const Definition &matmul, const Work &work, const Nodes &reads,
                     Algebra &algebra) {
  if (work.rows.empty())
    return false;
  auto volumeOf = [&](const Nodes &positions) {
    Polynomial volume = 1;
    for (const Node *index : indicesOf(positions))
      volume = algebra.multiply(volume, algebra.expand(index->extent()));
    return volume;
  };
  llvm::SetVector<Nodes, std::vector<Nodes>, std::set<Nodes>> instances;
  if (matmul.tensor)
    instances.insert(matmul.parameters);
  for (const Node *read : reads) {
    // A single row is no matmul, and a gathered one comes from a workspace anyway.
    auto isRange = [&](size_t place) {
      return !read->operands[place]->indices.empty() && !read->operands[place]->readsMemory;
    };
    if (!llvm::all_of(work.rows, isRange))
      continue;
    // The tensor cores take rows at even steps.
    for (size_t place : work.rows)
      if (llvm::any_of(algebra.expand(read->operands[place]).atoms(), [](const Node *atom) {
            return !atom->indices.empty() && atom->op != Op::Index;
          }))
        return true;
    instances.insert(read->operands);
  }
  Polynomial spare = volumeOf(matmul.parameters);
  for (const Nodes &positions : instances)
    spare = algebra.subtract(spare, volumeOf(positions));
  return instances.size() > 1 ? !algebra.proves(spare)
                              : algebra.proves(algebra.subtract(-1, spare));
}

} // namespace octile::dsl
