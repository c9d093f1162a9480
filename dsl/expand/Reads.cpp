// A Read becomes either an instance of its definition, or a lookup in a workspace that holds it.
//
// Definitions are taken last to first, so that all the reads of one are known when it is decided.
// None has more than a few instances, so the kernel grows linearly with its text.

#include "dsl/expand/Reads.h"

#include "dsl/check/Substitute.h"
#include "dsl/expand/Context.h"
#include "dsl/expand/Lookups.h"
#include "dsl/expand/Operands.h"
#include "dsl/expand/SharedIndices.h"
#include "dsl/expand/Slices.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"

namespace octile::dsl {
namespace {

constexpr size_t kMostInstances = 16;

class ReadExpander {
public:
  ReadExpander(const Definitions &definitions, std::vector<Work> work, Algebra &algebra)
      : definitions(definitions), work(std::move(work)), algebra(algebra), graph(algebra.graph),
        kernel(graph.kernel), context(definitions, algebra), states(definitions.size()) {}

  void run() {
    std::vector<Widening> widenings = widenSlices(definitions, work, algebra);
    std::vector<std::vector<unsigned>> parts(kernel.tensors.size());
    for (auto [number, definition] : llvm::enumerate(definitions))
      if (definition.tensor)
        parts[*definition.tensor].push_back(number);
    for (auto [definition, state, widening] : llvm::zip(definitions, states, widenings))
      if (std::optional<unsigned> tensor = definition.tensor)
        addStore(state, widening.apply(storeOf(definition, *tensor, parts[*tensor]), graph));
    while (!pending.empty()) {
      auto last = pending.extract(std::prev(pending.end()));
      resolveReads(last.key(), last.mapped());
    }
    for (State &state : states) {
      for (Store &store : state.stores) {
        graph.here = store.location;
        store.value = replaceReads(store.value);
        for (const Node *&node : llvm::concat<const Node *>(store.subscripts, store.conditions))
          node = replaceReads(node);
        kernel.stores.push_back(std::move(store));
      }
    }
  }

private:
  /// What has become of one definition.
  struct State {
    std::vector<Store> stores;
    llvm::DenseSet<const Node *> instances;
    /// The number of the tensor that holds it, and the subscripts with which it is stored there.
    std::optional<unsigned> workspace;
    Nodes places;
  };

  /// The store of `definition`, which is one of the `parts` of a tensor.
  Store storeOf(const Definition &definition, unsigned tensor,
                llvm::ArrayRef<unsigned> parts) const {
    Store store{definition.location, tensor, definition.subscripts, definition.value,
                definition.conditions};
    // Parts at loaded positions may meet each other too.
    store.isAtomic = definition.accumulates && llvm::any_of(parts, [&](unsigned part) {
                       return definitions[part].mayCollide ||
                              (parts.size() > 1 && definitions[part].hasLoadedPosition());
                     });
    if (store.isAtomic)
      store.points = definition.points;
    return store;
  }

  void addStore(State &state, Store store) {
    graph.here = store.location;
    for (const Node *&condition : store.conditions)
      condition = request(condition, {});
    for (const Node *&subscript : store.subscripts)
      subscript = request(subscript, store.conditions);
    store.value = request(store.value, store.conditions);
    state.stores.push_back(std::move(store));
  }

  /// `node` under the conditions `known`. Its reads are then pending.
  const Node *request(const Node *node, const Nodes &known) {
    node = context.refine(node, known);
    for (Nodes next = {node}; !next.empty();) {
      const Node *part = next.back();
      next.pop_back();
      if (!part->readsMemory || !requested.insert(part).second)
        continue;
      graph.spend();
      if (part->op == Op::Read)
        pending[part->symbol].push_back(part);
      llvm::append_range(
          next, llvm::concat<const Node *const>(part->operands, part->conditions, part->within));
    }
    return node;
  }

  /// `read` with a bare index for each position that amounts to one, as `Q + (n - Q)` does.
  const Node *simplify(const Node *read) {
    Node plain = *read;
    for (const Node *&position : plain.operands)
      if (position->op != Op::Index && position->indices.size() == 1 &&
          algebra.expand(position) == algebra.expand(position->indices[0]))
        position = position->indices[0];
    return graph.make(std::move(plain));
  }

  void resolveReads(unsigned number, const Nodes &written) {
    const Definition &definition = definitions[number];
    State &state = states[number];
    Nodes reads;
    Nodes instances;
    for (const Node *read : written) {
      graph.here = read->location;
      reads.push_back(simplify(read));
      instances.push_back(read->isLookup ? nullptr : instantiate(reads.back()));
      if (instances.back())
        state.instances.insert(instances.back());
    }
    // A matmul that is wanted whole under two sets of indices is computed under one.
    bool isComputed =
        definition.tensor || state.workspace || llvm::is_contained(instances, definition.value);
    bool overlaps = repeatsProducts(definition, work[number], reads, algebra);
    for (auto [key, read, instance] : llvm::zip(written, reads, instances)) {
      graph.here = read->location;
      bool isAtHome = read->operands == definition.parameters;
      bool isRepeated = work[number].hasMatmul && !isAtHome &&
                        (overlaps || (isRenaming(read) && std::exchange(isComputed, true)));
      // A gather from an output must find the very bits that were written.
      bool mayDiffer = definition.tensor && work[number].divides && !isAtHome &&
                       std::ranges::any_of(read->operands, &Node::readsMemory);
      bool isKept = !instance || work[number].isKept || isRepeated || mayDiffer ||
                    (!isAtHome && state.instances.size() > kMostInstances);
      resolutions[key] = isKept ? lookUp(read) : request(instance, read->conditions);
    }
  }

  /// Whether a read runs over all of its definition, under other indices.
  bool isRenaming(const Node *read) const {
    return llvm::all_of_zip(read->operands, definitions[read->symbol].parameters,
                            [](const Node *position, const Node *parameter) {
                              return position->op == Op::Index &&
                                     position->extent() == parameter->extent();
                            });
  }

  /// The definition at the read's position, or null if it cannot be computed there.
  const Node *instantiate(const Node *read) {
    const Definition &definition = definitions[read->symbol];
    // The tensor cores take rows that lie next to each other.
    if ((definition.isMasked && work[read->symbol].hasMatmul) ||
        llvm::any_of(work[read->symbol].rows,
                     [&](size_t place) { return read->operands[place]->readsMemory; }))
      return nullptr;
    Substitution positions = definition.positionsIn(read);
    if (!definition.owners.empty() && !findOwners(read, 0, positions))
      return nullptr;
    const Node *value = substitute(definition.value, positions, graph);
    for (const Node *condition : value ? unknownOwnership(read, positions) : Nodes())
      value = graph.apply(Op::Select, {condition, value, graph.constant(value->type, 0)});
    return value;
  }

  /// The conditions on the owners at `positions` that the reader is not under.
  Nodes unknownOwnership(const Node *read, const Substitution &positions) {
    Nodes unknown;
    for (const Node *condition : definitions[read->symbol].ownership)
      if (const Node *there = substitute(condition, positions, graph);
          !llvm::is_contained(read->conditions, there))
        unknown.push_back(there);
    return unknown;
  }

  /// Looks among the reader's indices for the owners from the `first` on.
  bool findOwners(const Node *read, size_t first, Substitution &positions) {
    const Nodes &owners = definitions[read->symbol].owners;
    if (first == owners.size())
      return unknownOwnership(read, positions).empty();
    return llvm::any_of(indicesOf(read->conditions), [&](const Node *index) {
      graph.spend();
      positions[owners[first]] = index;
      return index->extent() == owners[first]->extent() && findOwners(read, first + 1, positions);
    });
  }

  const Node *lookUp(const Node *read) {
    State &state = states[read->symbol];
    const Definition &definition = definitions[read->symbol];
    if (!state.workspace && isExactOutput(definition)) {
      state.workspace = definition.tensor;
      state.places = definition.subscripts;
    }
    if (!state.workspace)
      addWorkspace(definition, state);
    Node lookup{.op = Op::Lookup, .type = read->type, .symbol = state.workspace.value_or(0)};
    lookup.location = read->location;
    for (const Node *place : state.places)
      lookup.operands.push_back(substitute(place, definition.positionsIn(read), graph));
    return graph.make(std::move(lookup));
  }

  /// Whether an output has all that a workspace would: the unrounded value of every point.
  static bool isExactOutput(const Definition &definition) {
    return definition.tensor && definition.value->type == Type::Integer &&
           !definition.accumulates && !definition.hasLoadedPosition() &&
           definition.conditions.empty() && definition.ownership.empty();
  }

  /// The narrowest type that a workspace can have, since each reader rounds the value to it.
  Format formatFor(const Definition &definition) const {
    if (definition.value->type == Type::Integer)
      return Format::I32;
    Format format =
        definition.value->op == Op::Round ? kernel.formatOf(definition.value) : Format::F32;
    if (definition.tensor && !definition.accumulates)
      format = kernel.tensors[*definition.tensor].format;
    return isFp8(format) || bitWidth(format) == 16 ? format : Format::F32;
  }

  /// The workspace has an axis for each parameter, or for its blocks.
  void addWorkspace(const Definition &definition, State &state) {
    Tensor tensor{"workspace." + std::to_string(kernel.workspaces.size()), definition.location,
                  formatFor(definition), Access::Workspace};
    Store clear{definition.location, 0, {}, graph.constant(definition.value->type, 0), {}};
    for (const Node *index : reachableFrom(definition.subscripts)) {
      if (index->op != Op::Index)
        continue;
      auto users = llvm::filter_to_vector(definition.subscripts, [&](const Node *subscript) {
        return subscript->dependsOn(index);
      });
      bool isBlocked =
          users.size() == 1 && users[0]->op == Op::Div && users[0]->operands[0] == index;
      state.places.push_back(isBlocked ? users[0] : index);
      tensor.shape.push_back(
          isBlocked ? graph.apply(Op::CeilDiv, {index->extent(), users[0]->operands[1]})
                    : index->extent());
    }
    tensor.major = tensor.shape.empty() ? 0 : tensor.shape.size() - 1;
    clear.subscripts = state.places;
    clear.tensor = kernel.tensors.size() + kernel.workspaces.size();
    state.workspace = clear.tensor;
    kernel.workspaces.push_back(std::move(tensor));

    std::vector<Store> stores;
    if (!definition.ownership.empty() || (!definition.scatters.empty() && !definition.isFilled))
      stores.push_back(clear);
    for (unsigned part : definition.scatters)
      stores.push_back(storeOf(definitions[part], clear.tensor, definition.scatters));
    if (definition.scatters.empty())
      stores.push_back({definition.location, clear.tensor, state.places, definition.value,
                        definition.ownership});
    for (Store &store : stores) {
      store.value = beforeConversion(store.value, kernel.workspaces.back().format);
      addStore(state, std::move(store));
    }
  }

  /// What to store so that an element of `format` holds `value`.
  const Node *beforeConversion(const Node *value, Format format) {
    if (value->type == Type::Integer && !isInteger(format))
      return graph.apply(Op::ToNumber, {value});
    return value->op == Op::Round && kernel.formatOf(value) == format ? value->operands[0] : value;
  }

  const Node *replaceReads(const Node *node) {
    if (!node->readsMemory)
      return node;
    if (const Node *known = replaced.lookup(node))
      return known;
    const Node *result = node->op == Op::Read
                             ? replaceReads(resolutions.at(node))
                             : graph.rebuild(node, [&](auto *use) { return replaceReads(use); });
    return replaced[node] =
               node->op == Op::Load || node->op == Op::Lookup ? keepClamped(node, result) : result;
  }

  /// Only loaded subscripts are clamped exactly, and a definition may turn out to load nothing.
  const Node *keepClamped(const Node *before, const Node *after) {
    Node load = *after;
    for (auto [axis, written, subscript, extent] :
         llvm::enumerate(before->operands, load.operands, kernel.tensorAt(load.symbol).shape))
      if (written->readsMemory && !subscript->readsMemory && (load.paddedAxes >> axis & 1) == 0)
        subscript = algebra.clamp(subscript, extent);
    return graph.make(std::move(load));
  }

  const Definitions &definitions;
  std::vector<Work> work;
  Algebra &algebra;
  Graph &graph;
  Kernel &kernel;
  Context context;
  std::vector<State> states;
  llvm::DenseSet<const Node *> requested;
  /// The reads that are still to be resolved, by definition.
  std::map<unsigned, Nodes> pending;
  llvm::DenseMap<const Node *, const Node *> resolutions, replaced;
};

} // namespace

void expandReads(Definitions definitions, Algebra &algebra) {
  padOperands(definitions, algebra.graph);
  std::vector<Work> work = measureWork(definitions, algebra.graph.kernel);
  shareIndices(definitions, work, algebra.graph);
  if (markLookups(definitions, algebra.graph))
    work = measureWork(definitions, algebra.graph.kernel);
  if (splitReductions(definitions, work, algebra))
    work = measureWork(definitions, algebra.graph.kernel);
  ReadExpander(definitions, std::move(work), algebra).run();
}

} // namespace octile::dsl
