// Definitions are taken first to last, since what a read would cost depends on the lookups in the
// definition behind it.

#include "dsl/expand/Lookups.h"

#include "dsl/check/Scans.h"
#include "dsl/expand/Operands.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"

namespace octile::dsl {
namespace {

/// What an instance of a definition would compute.
struct Cost {
  /// The indices that its reductions combine.
  Nodes reduced;
  /// Whether it has a reduction of whole numbers, a scan, or a reduction by keys.
  bool isTable = false;
  /// Whether two instances of it may differ in their last bits.
  bool isInexact = false;
  /// The longest chain of lookups behind it.
  unsigned depth = 0;
  bool isLookedUp = false;
};

/// The indices of the positions of a read that are loaded, or of those that are not.
Nodes indicesOfPositions(const Node *read, bool areLoaded) {
  Nodes positions = read->operands;
  std::erase_if(positions, [&](const Node *it) { return it->readsMemory != areLoaded; });
  return indicesOf(positions);
}

bool isLoaded(const Node *read) { return std::ranges::any_of(read->operands, &Node::readsMemory); }

/// Whether a read takes one element of each row, as `earlier[c, key[c]]` does. Computing just those
/// is less work than the whole definition.
bool picks(const Node *read) {
  Nodes rows = indicesOfPositions(read, false);
  return isLoaded(read) && !rows.empty() && includes(rows, indicesOfPositions(read, true));
}

bool gathers(const Node *read) { return isLoaded(read) && !picks(read); }

/// Whether a reduction takes the points that name its result's index, under `where to[t] == e`.
bool isByKeys(const Node *reduction) {
  return llvm::any_of(reduction->conditions, [](const Node *condition) {
    return condition->op == Op::Equal && condition->readsMemory &&
           llvm::is_contained(llvm::map_range(condition->operands, std::mem_fn(&Node::op)),
                              Op::Index);
  });
}

class Marker {
public:
  Marker(Definitions &definitions, Graph &graph)
      : definitions(definitions), graph(graph), operands(definitions, graph.kernel),
        isOperand(definitions.size()) {}

  bool run() {
    for (size_t number = definitions.size(); number-- > 0;)
      for (const Node *read : readsInMatmuls(number))
        isOperand[read->symbol] = true;
    findComparedSums();
    bool hasAny = false;
    for (auto [number, definition] : llvm::enumerate(definitions)) {
      graph.here = definition.location;
      Nodes roots = definition.subscripts;
      roots.push_back(definition.value);
      llvm::append_range(roots,
                         llvm::concat<const Node *>(definition.conditions, definition.ownership));
      nodes = reachableFrom(roots);
      graph.spend(nodes.size());
      lookups.clear();
      findLookups(number);
      costs.push_back(measure(definition));
      rewrite(definition);
      hasAny |= !lookups.empty();
    }
    return hasAny;
  }

private:
  /// The reads that the operands and the scales of a matmul are made of.
  Nodes readsInMatmuls(size_t number) const {
    Nodes factors;
    if (isOperand[number])
      factors.push_back(definitions[number].value);
    for (const Node *node : reachableFrom({definitions[number].value}))
      if (!operands.of(node).empty())
        factors.push_back(node->operands[0]);
    Nodes reads = reachableFrom(
        factors, [](const Node *node) { return isReduction(node->op) || node->op == Op::Read; });
    std::erase_if(reads, [](const Node *node) { return node->op != Op::Read; });
    return reads;
  }

  Nodes readsIn(const Nodes &roots) {
    Nodes reads = reachableFrom(roots, [](const Node *node) { return !node->readsMemory; });
    graph.spend(reads.size());
    std::erase_if(reads, [](const Node *node) { return node->op != Op::Read; });
    return reads;
  }

  /// In `z[t, label[t]] == best[t]`, one element of a sum meets the maximum of its row. Computed by
  /// itself it would be added in another order, so both sides must read what was stored.
  void findComparedSums() {
    std::vector<bool> hasSum;
    // For each definition, the reads behind it of those that have a sum.
    std::vector<Nodes> behind;
    auto readsBehind = [&](const Node *root) {
      Nodes found;
      for (const Node *read : readsIn({root}))
        if (hasSum[read->symbol])
          found = unite(unite(found, {read}), behind[read->symbol]);
      return found;
    };
    auto meet = [&](const Nodes &own, const Nodes &other) {
      for (const Node *read : subtract(own, other))
        for (const Node *twin : other)
          if (twin->symbol == read->symbol && twin->indices != read->indices &&
              includes(twin->indices, read->indices))
            comparedSums.insert(read->symbol);
    };
    for (const Definition &definition : definitions) {
      bool sums = false;
      for (const Node *node : reachableFrom({definition.value})) {
        sums |= node->op == Op::Sum && node->type == Type::Number;
        if (isComparison(node->op) && node->operands[0]->type == Type::Number) {
          Nodes lhs = readsBehind(node->operands[0]), rhs = readsBehind(node->operands[1]);
          meet(lhs, rhs);
          meet(rhs, lhs);
        }
      }
      behind.push_back(readsBehind(definition.value));
      hasSum.push_back(sums || !behind.back().empty());
    }
  }

  void markIf(const Nodes &reads, llvm::function_ref<bool(const Node *, const Cost &)> test) {
    graph.spend(reads.size());
    for (const Node *read : reads)
      if (test(read, costs[read->symbol]))
        lookups.insert(read);
  }

  void findLookups(size_t number) {
    const Definition &reader = definitions[number];
    Nodes reads;
    Nodes indices;
    Nodes combined;
    Nodes conditions = reader.conditions;
    llvm::append_range(conditions, reader.ownership);
    for (const Node *node : nodes) {
      if (node->op == Op::Read)
        reads.push_back(node);
      if (node->op == Op::Index)
        indices = unite(indices, {node});
      if (isReduction(node->op))
        llvm::append_range(combined, node->operands);
      llvm::append_range(conditions, node->conditions);
    }
    if (!reads.empty()) {
      findLookupsInside(combined);
      findRankedReads();
    }
    markIf(reads, [&](auto *read, const Cost &) { return comparedSums.contains(read->symbol); });
    // A condition becomes the bound of a loop, or the test of a whole tile.
    markIf(readsIn(conditions),
           [](auto *read, const Cost &cost) { return !cost.reduced.empty() && !picks(read); });
    markIf(reads, [&](const Node *read, const Cost &cost) {
      return cost.isTable && !picks(read) &&
             (gathers(read) || !includes(unite(read->indices, cost.reduced), indices));
    });
    // A token is quantised once, however many experts take it.
    markIf(readsInMatmuls(number), [&](const Node *read, const Cost &cost) {
      return gathers(read) && (!cost.reduced.empty() || isFp8(formatOf(definitions[read->symbol])));
    });
    // A reader that waits for an earlier launch anyway may as well load what is stored by then.
    unsigned depth = depthOf(reads);
    markIf(reads, [&](const Node *read, const Cost &cost) {
      return cost.isTable && !picks(read) && cost.depth < depth &&
             (cost.isLookedUp || definitions[read->symbol].tensor);
    });
  }

  /// Looks at the values that reductions combine.
  void findLookupsInside(const Nodes &combined) {
    // Each step would otherwise wait for a reduction of its own before it could load.
    for (const Node *node : reachableFrom(combined))
      if (node->op == Op::Load || node->op == Op::Read)
        markIf(readsIn(node->operands),
               [](auto *read, const Cost &cost) { return cost.isTable && !picks(read); });
  }

  /// To rank its elements, a definition must compare equal with itself. The comparisons may be
  /// counted here or by a later definition.
  void findRankedReads() {
    for (const Node *node : nodes) {
      if (!isComparison(node->op) || node->operands[0]->indices == node->operands[1]->indices)
        continue;
      Nodes lhs = readsIn({node->operands[0]});
      Nodes rhs = readsIn({node->operands[1]});
      for (auto [own, other] : {std::pair(&lhs, &rhs), {&rhs, &lhs}})
        markIf(*own, [&](const Node *read, const Cost &cost) {
          return cost.isInexact && llvm::any_of(*other, [&](const Node *twin) {
                   return twin->symbol == read->symbol && twin->indices != read->indices;
                 });
        });
    }
  }

  Format formatOf(const Definition &definition) const {
    return definition.tensor ? graph.kernel.tensors[*definition.tensor].format
                             : graph.kernel.formatOf(definition.value);
  }

  unsigned depthOf(const Nodes &nodes) const {
    unsigned depth = 0;
    for (const Node *read : nodes)
      if (read->op == Op::Read)
        depth = std::max(depth, costs[read->symbol].depth + (lookups.contains(read) ? 1 : 0));
    return depth;
  }

  Cost measure(const Definition &definition) {
    Cost cost;
    cost.depth = depthOf(nodes);
    for (unsigned part : definition.scatters)
      cost.depth = std::max(cost.depth, costs[part].depth + 1);
    for (const Node *read : lookups)
      costs[read->symbol].isLookedUp = true;
    for (const Node *node : reachableFrom({definition.value})) {
      cost.reduced = unite(cost.reduced, node->over);
      cost.isTable |=
          isReduction(node->op) && (node->type == Type::Integer || isScan(node) || isByKeys(node));
      // A sum's order and a quotient's form depend on the tile.
      cost.isInexact |= node->type == Type::Number && (node->op == Op::Sum || node->op == Op::Div);
      if (node->op != Op::Read || lookups.contains(node))
        continue;
      const Cost &inner = costs[node->symbol];
      cost.reduced = unite(cost.reduced, inner.reduced);
      cost.isTable |= inner.isTable;
      cost.isInexact |= inner.isInexact;
    }
    return cost;
  }

  void rewrite(Definition &definition) {
    if (lookups.empty())
      return;
    llvm::DenseMap<const Node *, const Node *> done;
    auto visit = [&](auto &visit, const Node *node) -> const Node * {
      if (const Node *known = node->readsMemory ? done.lookup(node) : node)
        return known;
      Node copy = *node;
      copy.isLookup = lookups.contains(node);
      const Node *result = graph.rebuild(&copy, [&](auto *use) { return visit(visit, use); });
      return done[node] = result;
    };
    definition.value = visit(visit, definition.value);
    for (const Node *&node : llvm::concat<const Node *>(
             definition.subscripts, definition.conditions, definition.ownership))
      node = visit(visit, node);
  }

  Definitions &definitions;
  Graph &graph;
  Operands operands;
  /// For each definition, whether it is a part of a matmul's operand or scale.
  std::vector<bool> isOperand;
  /// The definitions that every read looks up.
  llvm::DenseSet<unsigned> comparedSums;
  std::vector<Cost> costs;
  /// All the nodes of the definition in hand, and those of its reads that are lookups.
  Nodes nodes;
  llvm::DenseSet<const Node *> lookups;
};

} // namespace

bool markLookups(Definitions &definitions, Graph &graph) {
  return Marker(definitions, graph).run();
}

} // namespace octile::dsl
