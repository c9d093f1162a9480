// An index takes the first of these that its definition has not taken yet: the index at which it
// reads an earlier definition, one that has run along the same axis, any of its extent, a new one.

#include "dsl/expand/SharedIndices.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"

#include <numeric>

namespace octile::dsl {
namespace {

Nodes rootsOf(const Definition &definition) {
  Nodes roots = definition.subscripts;
  roots.push_back(definition.value);
  llvm::append_range(roots,
                     llvm::concat<const Node *const>(definition.conditions, definition.ownership));
  return roots;
}

class Sharing {
public:
  Sharing(Definitions &definitions, const std::vector<Work> &work, Graph &graph)
      : definitions(definitions), work(work), graph(graph) {}

  void run() {
    for (const Definition &definition : definitions)
      place(definition);
    createIndices();
    for (Definition &definition : definitions)
      rewrite(definition);
  }

private:
  /// The indices of one definition, and the number of the shared index that each has taken.
  using Places = llvm::MapVector<const Node *, size_t>;

  void place(const Definition &definition) {
    graph.here = definition.location;
    Nodes nodes = reachableFrom(rootsOf(definition));
    graph.spend(nodes.size());
    Places &own = places.emplace_back();
    auto take = [&](const Node *index, size_t shared) {
      if (index->op == Op::Index && index->extent() == extents[shared] &&
          !llvm::is_contained(llvm::make_second_range(own), shared))
        own.try_emplace(index, shared);
    };

    for (const Node *read : readsByCost(nodes))
      for (auto [position, parameter] :
           llvm::zip(read->operands, definitions[read->symbol].parameters))
        take(position, places[read->symbol].lookup(parameter));
    forEachAxis(definition, nodes, [&](Axis axis, const Node *index) {
      if (auto found = along.find(axis); found != along.end())
        take(index, found->second);
    });
    for (const Node *index : nodes) {
      if (index->op != Op::Index)
        continue;
      graph.spend(extents.size());
      for (size_t shared = 0; !own.contains(index); ++shared) {
        if (shared == extents.size())
          extents.push_back(index->extent());
        take(index, shared);
      }
    }
    forEachAxis(definition, nodes,
                [&](Axis axis, const Node *index) { along.try_emplace(axis, own.lookup(index)); });
  }

  /// A matmul's operand goes first, and then whatever has reductions.
  Nodes readsByCost(const Nodes &nodes) const {
    Nodes reads;
    llvm::copy_if(nodes, std::back_inserter(reads),
                  [](auto *node) { return node->op == Op::Read; });
    std::ranges::stable_sort(reads, std::greater(), [&](const Node *read) {
      const Definition &source = definitions[read->symbol];
      Format format = source.tensor ? graph.kernel.tensors[*source.tensor].format
                                    : graph.kernel.formatOf(source.value);
      return std::tuple((source.tensor || source.value->op == Op::Round) && isFp8(format),
                        work[read->symbol].hasMatmul, !work[read->symbol].reductions.empty());
    });
    return reads;
  }

  /// A tensor and one of its axes.
  using Axis = std::pair<unsigned, size_t>;

  /// Visits each axis of an input or an output that one index runs along.
  static void forEachAxis(const Definition &definition, const Nodes &nodes,
                          llvm::function_ref<void(Axis, const Node *)> visit) {
    auto visitAll = [&](unsigned tensor, const Nodes &subscripts) {
      for (auto [axis, subscript] : llvm::enumerate(subscripts))
        if (subscript->indices.size() == 1 && !subscript->readsMemory)
          visit({tensor, axis}, subscript->indices[0]);
    };
    if (definition.tensor)
      visitAll(*definition.tensor, definition.subscripts);
    for (const Node *node : nodes)
      if (node->op == Op::Load)
        visitAll(node->symbol, node->operands);
  }

  /// A schedule speaks of the first matmul, or else of the first output, so their names go first.
  /// The kernel's own names beat its callees', among which the first to have a matmul wins.
  void createIndices() {
    std::vector<size_t> order(definitions.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t number) {
      const Definition &definition = definitions[number];
      bool isOwn = definition.body == 0;
      return std::tuple(isOwn, !isOwn && !work[number].rows.empty(),
                        -static_cast<int64_t>(definition.body), work[number].hasMatmul,
                        definition.tensor.has_value());
    });
    std::vector<const Node *> models(extents.size());
    for (size_t number : order) {
      for (auto [index, shared] : places[number]) {
        models[shared] = models[shared] ? models[shared] : index;
        graph.kernel.indexNames.try_emplace(index->name, models[shared]->name);
      }
    }
    for (auto [shared, model] : llvm::enumerate(models)) {
      graph.here = model->location;
      indices.push_back(graph.index(model->name, model->extent(), definitions.size() + 1 + shared));
    }
  }

  void rewrite(Definition &definition) {
    graph.here = definition.location;
    llvm::DenseMap<const Node *, const Node *> done;
    for (auto [index, shared] : places[&definition - definitions.data()])
      done[index] = indices[shared];
    auto visit = [&](auto &visit, const Node *node) -> const Node * {
      if (const Node *known = node->isOfSizes ? node : done.lookup(node))
        return known;
      const Node *result = graph.rebuild(node, [&](auto *use) { return visit(visit, use); });
      return done[node] = result;
    };
    definition.value = visit(visit, definition.value);
    for (Nodes *list : {&definition.subscripts, &definition.parameters, &definition.conditions,
                        &definition.owners, &definition.ownership, &definition.points})
      for (const Node *&node : *list)
        node = visit(visit, node);
  }

  Definitions &definitions;
  const std::vector<Work> &work;
  Graph &graph;
  std::vector<Places> places;
  /// Of the shared indices.
  Nodes extents, indices;
  std::map<Axis, size_t> along;
};

} // namespace

void shareIndices(Definitions &definitions, const std::vector<Work> &work, Graph &graph) {
  Sharing(definitions, work, graph).run();
}

} // namespace octile::dsl
