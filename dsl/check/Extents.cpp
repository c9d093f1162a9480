// Inference of the extents of indices.

#include "dsl/check/Extents.h"

#include "dsl/kernel/Error.h"

namespace octile::dsl {

static bool isPositive(const Polynomial &sum) {
  return !sum.terms.empty() && llvm::all_of(sum.terms, [](auto &term) { return term.second > 0; });
}

std::optional<Extents::Part> Extents::partOf(const Node *subscript) {
  if (subscript->indices.size() != 1 || subscript->readsMemory)
    return std::nullopt;
  auto [step, offset] = algebra.expand(subscript).divide(subscript->indices[0]);
  if (!step.atoms().empty() || step.terms.empty() || step.terms.begin()->second < 0 ||
      !indicesOf(offset.atoms()).empty())
    return std::nullopt;
  return Part{subscript->indices[0], step.terms.begin()->second, offset};
}

/// Whether `use` names whole rows along every axis but the one at `place`.
static bool spansOtherAxes(const Use &use, size_t place) {
  return llvm::all_of(llvm::enumerate(use.subscripts), [&](auto entry) {
    const Node *subscript = entry.value();
    return entry.index() == place ||
           (subscript->op == Op::Div ? subscript->operands[0] : subscript)->op == Op::Index;
  });
}

void Extents::survey(llvm::ArrayRef<Use> uses) {
  std::set<Axis *> counted;
  for (const Use &use : uses) {
    algebra.graph.here = use.location;
    for (auto [place, subscript] : llvm::enumerate(use.subscripts)) {
      Axis &axis = axes[{use.tensor, place}];
      algebra.graph.spend(1 + axis.parts.size() + axis.written.size());
      std::optional<Part> part = partOf(subscript);
      if (use.isTarget && spansOtherAxes(use, place) && (part || subscript->isOfSizes))
        axis.written.push_back(part ? part->offset : algebra.expand(subscript));
      if (!part)
        continue;
      bool isBare = subscript->op == Op::Index;
      // A temporary's left-hand side counts as a bare use only if there are several parts.
      if (isBare != use.isTemporary && counted.insert(&axis).second)
        ++axis.bareUsers;
      axis.isOpen |= !isBare;
      if (!isBare && !use.isTemporary && !llvm::is_contained(axis.parts, *part))
        axis.parts.push_back(*part);
    }
  }
}

std::optional<Extents::Bound> Extents::noteCondition(const Node *condition) {
  bool isBelow = condition->op == Op::Less || condition->op == Op::LessEqual;
  if (!isBelow && condition->op != Op::Greater && condition->op != Op::GreaterEqual)
    return std::nullopt;
  const Node *small = condition->operands[isBelow ? 0 : 1];
  const Node *large = condition->operands[isBelow ? 1 : 0];
  if (small->op != Op::Index || !large->isOfSizes)
    return std::nullopt;
  bounds[small] = large;
  Graph &graph = algebra.graph;
  bool isStrict = condition->op == Op::Less || condition->op == Op::Greater;
  return Bound{small->name, isStrict ? large : graph.apply(Op::Add, {large, graph.integer(1)})};
}

void Extents::define(llvm::StringRef temporary, const Nodes &subscripts) {
  for (auto [place, subscript] : llvm::enumerate(subscripts))
    axes[{temporary, place}].isOpen |= openIndices.contains(subscript);
}

const Node *Extents::shorter(const Node *lhs, const Node *rhs) {
  if (!lhs)
    return rhs;
  const Polynomial &first = algebra.expand(lhs);
  return algebra.proves(algebra.subtract(algebra.expand(rhs), first)) ? lhs : rhs;
}

/// A part counts only if the axis is declared with room for it: `x[n + 1]` on an axis of N + 1
/// gives N, but on an axis of N it is a mistake, and must not shorten the index.
const Node *Extents::roomFor(const Part &part, const Node *length) {
  Polynomial room =
      algebra.add(algebra.subtract(algebra.expand(length), part.offset), part.step - 1);
  Polynomial count;
  for (const auto &[product, coefficient] : room.terms) {
    if (coefficient < 0 || (!product.empty() && coefficient % part.step != 0))
      return nullptr;
    if (coefficient >= part.step)
      count.terms[product] = coefficient / part.step;
  }
  return count.terms.empty() ? nullptr : algebra.collapse(count);
}

/// The distance from a left-hand subscript to the next part that is written, or null.
const Node *Extents::gapAfter(const Use &use, size_t place) {
  std::optional<Part> part = use.isTarget ? partOf(use.subscripts[place]) : std::nullopt;
  if (!part || part->step != 1 || !spansOtherAxes(use, place))
    return nullptr;
  const Node *gap = nullptr;
  for (const Polynomial &offset : axes[{use.tensor, place}].written) {
    algebra.graph.spend();
    if (Polynomial distance = algebra.subtract(offset, part->offset); isPositive(distance))
      gap = shorter(gap, algebra.collapse(distance));
  }
  return gap;
}

const Node *Extents::shortestPart(const Axis &axis, int64_t step, const Node *length) {
  algebra.graph.spend(axis.parts.size());
  const Node *shortest = nullptr;
  for (const Part &part : axis.parts)
    if (const Node *room = part.step == step ? roomFor(part, length) : nullptr)
      shortest = shorter(shortest, room);
  return shortest;
}

/// The extent that one subscript of `use` suggests, in a definition that has all the `uses`. If its
/// index `fillsGap`, other definitions' parts do not shorten it.
std::optional<Extents::Offer> Extents::offerOf(const Use &use, size_t place, const Node *length,
                                               llvm::ArrayRef<Use> uses, bool fillsGap) {
  if (const Node *gap = gapAfter(use, place))
    return Offer{Kind::Part, gap, &use};
  const Node *subscript = use.subscripts[place];
  if (length && subscript->op == Op::Div && subscript->operands[0]->op == Op::Index) {
    const Node *block = subscript->operands[1];
    bool isBlocked = length->op == Op::CeilDiv && length->operands[1] == block;
    return Offer{Kind::Blocks,
                 isBlocked ? length->operands[0] : algebra.graph.apply(Op::Mul, {length, block}),
                 &use};
  }
  if (!length || !partOf(subscript))
    return std::nullopt;

  const Axis &axis = axes[{use.tensor, place}];
  const Node *shortest = nullptr;
  for (const Use &other : axis.parts.empty() ? llvm::ArrayRef<Use>() : uses) {
    algebra.graph.spend();
    if (other.tensor != use.tensor || place >= other.subscripts.size() ||
        other.subscripts[place]->indices != subscript->indices ||
        other.subscripts[place]->op == Op::Index)
      continue;
    if (std::optional<Part> part = partOf(other.subscripts[place]))
      if (const Node *room =
              fillsGap ? roomFor(*part, length) : shortestPart(axis, part->step, length))
        shortest = shorter(shortest, room);
  }
  if (shortest)
    return Offer{Kind::Part, shortest, &use};
  if (subscript->op != Op::Index)
    return Offer{Kind::Blocks, length, &use};
  if (!axis.isOpen)
    return Offer{Kind::Whole, length, &use};

  bool isNamedAsPart = std::ranges::count(axis.parts, subscript, &Part::index) != 0;
  // A reduction runs along the whole axis, as a row's norm beside a slice of that row does.
  bool isOnLeft = llvm::any_of(uses, [&](const Use &other) {
    return other.isTarget && includes(indicesOf(other.subscripts), {subscript});
  });
  bool isFirst = isOnLeft && !use.isTarget && !fillsGap && axis.bareUsers == 1;
  if (const Node *first = isFirst ? shortestPart(axis, 1, length) : nullptr)
    return Offer{Kind::Part, first, &use, /*isOpen=*/false, /*isMisleading=*/!isNamedAsPart};
  return Offer{Kind::Open, length, &use, /*isOpen=*/true,
               /*isMisleading=*/isNamedAsPart && !use.isTarget};
}

void Extents::weigh(Offer &held, const Offer &offer, const Node *draft) {
  Graph &graph = algebra.graph;
  auto [first, second] = std::minmax({offer.kind, held.kind});
  if (first != second && (first == Kind::Whole || second != Kind::Open)) {
    held = offer.kind < held.kind ? offer : held;
    return;
  }
  if (offer.kind != Kind::Whole) {
    Offer shortest = shorter(held.extent, offer.extent) == held.extent ? held : offer;
    shortest.kind = first;
    shortest.isOpen = held.isOpen || offer.isOpen;
    held = shortest;
    return;
  }
  if (algebra.provesEqual(held.extent, offer.extent))
    return;
  if (auto bound = bounds.find(draft); bound != bounds.end()) {
    // Where neither is provably the shorter, the condition keeps the index inside the one that it
    // names.
    bool isNamed = algebra.provesEqual(offer.extent, bound->second);
    const Node *extent =
        isNamed ? shorter(offer.extent, held.extent) : shorter(held.extent, offer.extent);
    held = extent == held.extent ? held : offer;
    return;
  }
  SpecError error(offer.use->location,
                  "index " + quote(draft->name) + " runs to " + graph.spell(offer.extent) + " in " +
                      quote(offer.use->tensor) + ", but to " + graph.spell(held.extent) + " in " +
                      quote(held.use->tensor));
  for (auto [blocks, whole] : {std::pair(offer.extent, held.extent), {held.extent, offer.extent}})
    if (blocks->op == Op::CeilDiv && blocks->operands[0] == whole)
      throw std::move(error).note("an axis of " + graph.spell(blocks) + " takes " +
                                  quote(draft->name + "/" + graph.spell(blocks->operands[1])));
  throw std::move(error).note(
      "give the two axes one size, use two indices, or bound it, as in 'where " + draft->name +
      " < " + graph.spell(shorter(held.extent, offer.extent)) + "'");
}

NamedIndices Extents::bind(llvm::ArrayRef<Use> uses, llvm::function_ref<Nodes(const Use &)> shapeOf,
                           unsigned identity) {
  Graph &graph = algebra.graph;
  Nodes filling;
  for (const Use &use : uses)
    for (auto [place, subscript] : llvm::enumerate(use.subscripts))
      if (gapAfter(use, place))
        filling = unite(filling, subscript->indices);

  llvm::MapVector<const Node *, Offer> best;
  for (const Use &use : uses) {
    graph.here = use.location;
    graph.spend();
    Nodes shape = use.isTemporary ? Nodes(use.subscripts.size()) : shapeOf(use);
    for (auto [place, length] : llvm::enumerate(shape)) {
      if (std::optional<Offer> offer =
              offerOf(use, place, length, uses, overlap(filling, use.subscripts[place]->indices))) {
        const Node *draft = use.subscripts[place]->indices[0];
        weigh(best.try_emplace(draft, *offer).first->second, *offer, draft);
      }
    }
  }

  NamedIndices indices;
  for (const auto &[draft, offer] : best) {
    graph.here = offer.use->location;
    const Node *index = indices[draft->name] =
        graph.index(draft->name, algebra.firstSpelling(offer.extent), identity);
    if (offer.isOpen)
      openIndices.insert(index);
    if (offer.isMisleading)
      graph.kernel.warnings.push_back(
          SpecError(graph.here, quote(draft->name) + " runs to " + graph.spell(offer.extent) +
                                    " here, on an axis of " + quote(offer.use->tensor) +
                                    " that other definitions read in parts")
              .note("an index's name does not tell its extent; subscript a tensor that has the "
                    "extent you mean"));
  }
  return indices;
}

} // namespace octile::dsl
