// Inference of the extents of indices.

#include "dsl/check/Extents.h"

#include "dsl/Error.h"

#include "llvm/ADT/MapVector.h"

namespace octile::dsl {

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
  for (const Use &use : uses) {
    algebra.graph.here = use.location;
    for (auto [axis, subscript] : llvm::enumerate(use.subscripts)) {
      std::optional<Part> part = partOf(subscript);
      if (!part || *part == Part{1, 0})
        continue;
      std::vector<Part> &known = parts[{use.tensor, axis, subscript->indices[0]->id}];
      algebra.graph.spend(known.size());
      if (!llvm::is_contained(known, *part))
        known.push_back(*part);
    }
  }
}

const Node *Extents::shorter(const Node *lhs, const Node *rhs) {
  if (!lhs)
    return rhs;
  const Polynomial &first = algebra.expand(lhs);
  return algebra.proves(algebra.subtract(algebra.expand(rhs), first)) ? lhs : rhs;
}

std::optional<Extents::Offer> Extents::offerOf(const Use &use, size_t axis, const Node *length) {
  Graph &graph = algebra.graph;
  const Node *subscript = use.subscripts[axis];
  if (subscript->op == Op::Div && subscript->operands[0]->op == Op::Index) {
    const Node *block = subscript->operands[1];
    bool isBlocked = length->op == Op::CeilDiv && length->operands[1] == block;
    return Offer{Kind::Blocks,
                 isBlocked ? length->operands[0] : graph.apply(Op::Mul, {length, block}), &use};
  }
  if (!partOf(subscript))
    return std::nullopt;

  // A part counts only if the axis is declared with room for it: `x[n + 1]` on an axis of N + 1
  // gives N, but on an axis of N it is a mistake, and must not shorten the index.
  const Node *shortest = nullptr;
  for (const Part &part : parts[{use.tensor, axis, subscript->indices[0]->id}]) {
    Polynomial room =
        algebra.add(algebra.subtract(algebra.expand(length), part.offset), part.step - 1);
    Polynomial count;
    bool fits = true;
    for (const auto &[product, coefficient] : room.terms) {
      fits &= coefficient > 0 && (product.empty() || coefficient % part.step == 0);
      if (coefficient >= part.step)
        count.terms[product] = coefficient / part.step;
    }
    if (fits && !count.terms.empty())
      shortest = shorter(shortest, algebra.collapse(count));
  }
  if (shortest)
    return Offer{Kind::Part, shortest, &use};
  return Offer{subscript->op == Op::Index ? Kind::Whole : Kind::Blocks, length, &use};
}

llvm::StringMap<const Node *> Extents::bind(llvm::ArrayRef<Use> uses,
                                            llvm::function_ref<Nodes(const Use &)> shapeOf) {
  Graph &graph = algebra.graph;
  llvm::MapVector<const Node *, Offer> best;
  for (const Use &use : uses) {
    graph.here = use.location;
    graph.spend();
    Nodes shape = shapeOf(use);
    for (auto [axis, length] : llvm::enumerate(shape)) {
      std::optional<Offer> offer = length ? offerOf(use, axis, length) : std::nullopt;
      if (!offer)
        continue;
      const Node *draft = use.subscripts[axis]->indices[0];
      Offer &held = best.try_emplace(draft, *offer).first->second;
      if (offer->kind < held.kind) {
        held = *offer;
      } else if (offer->kind == held.kind && offer->kind != Kind::Whole) {
        held.extent = shorter(held.extent, offer->extent);
      } else if (offer->kind == held.kind && !algebra.provesEqual(held.extent, offer->extent)) {
        SpecError error(use.location, "index " + quote(draft->name) + " runs to " +
                                          graph.spell(length) + " in " + quote(use.tensor) +
                                          ", but to " + graph.spell(held.extent) + " in " +
                                          quote(held.use->tensor));
        for (auto [blocks, whole] : {std::pair(length, held.extent), {held.extent, length}})
          if (blocks->op == Op::CeilDiv && blocks->operands[0] == whole)
            throw std::move(error).note(
                "an axis of " + graph.spell(blocks) + " takes " +
                quote(draft->name + "/" + graph.spell(blocks->operands[1])));
        throw std::move(error).note("give the two axes one size, or use two indices");
      }
    }
  }

  llvm::StringMap<const Node *> indices;
  for (const auto &[draft, offer] : best) {
    graph.here = offer.use->location;
    indices[draft->name] = graph.index(draft->name, offer.extent);
  }
  return indices;
}

} // namespace octile::dsl
