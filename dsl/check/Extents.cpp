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
  return Part{step.terms.begin()->second, offset};
}

void Extents::survey(llvm::ArrayRef<Use> uses) {
  std::set<Axis *> bare;
  for (const Use &use : uses) {
    algebra.graph.here = use.location;
    for (auto [place, subscript] : llvm::enumerate(use.subscripts)) {
      std::optional<Part> part = partOf(subscript);
      if (!part)
        continue;
      Axis &axis = axes[{use.tensor, place}];
      if (*part == Part{1, 0}) {
        axis.bareReaders += bare.insert(&axis).second ? 1 : 0;
        continue;
      }
      algebra.graph.spend(axis.parts.size() + axis.spellings.size());
      if (use.isTarget && part->step == 1 && isPositive(part->offset))
        axis.firstWritten = shorter(axis.firstWritten, algebra.collapse(part->offset));
      axis.spellings = unite(axis.spellings, subscript->indices);
      if (!llvm::is_contained(axis.parts, *part))
        axis.parts.push_back(*part);
    }
  }
}

void Extents::noteCondition(const Node *condition) {
  bool isBelow = condition->op == Op::Less || condition->op == Op::LessEqual;
  if (!isBelow && condition->op != Op::Greater && condition->op != Op::GreaterEqual)
    return;
  const Node *small = condition->operands[isBelow ? 0 : 1];
  const Node *large = condition->operands[isBelow ? 1 : 0];
  if (small->op == Op::Index && large->isOfSizes)
    bounds[small] = large;
}

void Extents::define(llvm::StringRef temporary, const Nodes &subscripts) {
  for (auto [place, subscript] : llvm::enumerate(subscripts))
    if (openIndices.contains(subscript) || (partOf(subscript) && subscript->op != Op::Index))
      axes[{temporary, place}].isOpen = true;
}

const Node *Extents::shorter(const Node *lhs, const Node *rhs) {
  if (!lhs)
    return rhs;
  const Polynomial &first = algebra.expand(lhs);
  return algebra.proves(algebra.subtract(algebra.expand(rhs), first)) ? lhs : rhs;
}

/// A part counts only if the axis is declared with room for it: `x[n + 1]` on an axis of N + 1
/// gives N, but on an axis of N it is a mistake, and must not shorten the index.
const Node *Extents::shortestPart(const Axis &axis, int64_t step, const Node *length) {
  const Node *shortest = nullptr;
  for (const Part &part : axis.parts) {
    if (part.step != step)
      continue;
    Polynomial room = algebra.add(algebra.subtract(algebra.expand(length), part.offset), step - 1);
    Polynomial count;
    bool fits = true;
    for (const auto &[product, coefficient] : room.terms) {
      fits &= coefficient > 0 && (product.empty() || coefficient % step == 0);
      if (coefficient >= step)
        count.terms[product] = coefficient / step;
    }
    if (fits && !count.terms.empty())
      shortest = shorter(shortest, algebra.collapse(count));
  }
  return shortest;
}

/// The extent that one subscript of `use` suggests, in a definition that has all the `uses`.
std::optional<Extents::Offer> Extents::offerOf(const Use &use, size_t place, const Node *length,
                                               llvm::ArrayRef<Use> uses) {
  Graph &graph = algebra.graph;
  const Node *subscript = use.subscripts[place];
  if (subscript->op == Op::Div && subscript->operands[0]->op == Op::Index) {
    const Node *block = subscript->operands[1];
    bool isBlocked = length->op == Op::CeilDiv && length->operands[1] == block;
    return Offer{Kind::Blocks,
                 isBlocked ? length->operands[0] : graph.apply(Op::Mul, {length, block}), &use};
  }
  if (!partOf(subscript))
    return std::nullopt;

  const Axis &axis = axes[{use.tensor, place}];
  const Node *shortest = nullptr;
  for (const Use &other : axis.parts.empty() ? llvm::ArrayRef<Use>() : uses) {
    graph.spend();
    if (other.tensor != use.tensor || place >= other.subscripts.size() ||
        other.subscripts[place]->indices != subscript->indices)
      continue;
    if (std::optional<Part> part = partOf(other.subscripts[place]); part && *part != Part{1, 0})
      if (const Node *count = shortestPart(axis, part->step, length))
        shortest = shorter(shortest, count);
  }
  if (shortest)
    return Offer{Kind::Part, shortest, &use};
  if (subscript->op != Op::Index)
    return Offer{Kind::Blocks, length, &use};

  const Node *first =
      use.isTarget && axis.firstWritten ? axis.firstWritten : shortestPart(axis, 1, length);
  if (!first)
    return Offer{axis.isOpen ? Kind::Blocks : Kind::Whole, length, &use, axis.isOpen};
  bool isFirst = use.isTarget || axis.bareReaders == 1;
  return Offer{isFirst ? Kind::Part : Kind::Blocks, isFirst ? first : length, &use, !isFirst,
               !use.isTarget && isFirst != includes(axis.spellings, {subscript})};
}

void Extents::weigh(Offer &held, const Offer &offer, const Node *draft) {
  Graph &graph = algebra.graph;
  if (offer.kind != held.kind) {
    held = offer.kind < held.kind ? offer : held;
    return;
  }
  if (offer.kind != Kind::Whole) {
    bool isOpen = held.isOpen || offer.isOpen;
    held = shorter(held.extent, offer.extent) == held.extent ? held : offer;
    held.isOpen = isOpen;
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
  llvm::MapVector<const Node *, Offer> best;
  for (const Use &use : uses) {
    graph.here = use.location;
    graph.spend();
    Nodes shape = shapeOf(use);
    for (auto [place, length] : llvm::enumerate(shape)) {
      if (std::optional<Offer> offer = length ? offerOf(use, place, length, uses) : std::nullopt) {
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
              .note("a bare index is the first part only if no other definition has one on that "
                    "axis; its name does not matter"));
  }
  return indices;
}

} // namespace octile::dsl
