// A part is a box: a progression of positions on each axis. Boxes cover a shape if those that agree
// on the first axis cover the other axes, and their progressions together fill the first.

#include "dsl/check/Coverage.h"

namespace octile::dsl {
namespace {

/// The positions `start + i * stride`, for each `i` below `count`.
struct Progression {
  Polynomial start, count;
  int64_t stride = 1;

  bool operator==(const Progression &) const = default;
};

using Box = std::vector<Progression>;

std::optional<Progression> progressionOf(const Node *subscript, Algebra &algebra) {
  if (subscript->readsMemory || subscript->indices.size() > 1)
    return std::nullopt;
  if (subscript->indices.empty())
    return Progression{algebra.expand(subscript), 1};
  const Node *index = subscript->indices[0];
  for (const Node *atom : algebra.expand(subscript).atoms()) {
    bool isBlock = atom->op == Op::Div && atom->operands[0] == index;
    if (atom != index && !isBlock)
      continue;
    auto [step, start] = algebra.expand(subscript).divide(atom);
    if (step.terms.size() != 1 || !step.atoms().empty() || !indicesOf(start.atoms()).empty())
      break;
    const Node *count = index->extent();
    if (isBlock)
      count = algebra.graph.apply(Op::CeilDiv, {count, atom->operands[1]});
    return Progression{start, algebra.expand(count), step.terms.begin()->second};
  }
  return std::nullopt;
}

std::optional<Box> boxOf(const Definition &part, Algebra &algebra) {
  if (!part.conditions.empty())
    return std::nullopt;
  Box box;
  Nodes seen;
  for (const Node *subscript : part.subscripts) {
    std::optional<Progression> positions = progressionOf(subscript, algebra);
    // An index on two axes writes a diagonal.
    if (!positions || overlap(seen, subscript->indices))
      return std::nullopt;
    seen = unite(seen, subscript->indices);
    box.push_back(std::move(*positions));
  }
  return box;
}

/// Whether `pieces` fill an axis of `length`, end to end or interleaved.
bool fill(std::vector<Progression> pieces, const Polynomial &length, Algebra &algebra) {
  for (Polynomial reached = 0; reached != length;) {
    algebra.graph.spend(pieces.size());
    auto next = llvm::find_if(pieces, [&](const auto &piece) { return piece.start == reached; });
    if (next == pieces.end() || next->stride < 1)
      return false;
    Progression first = std::move(*next);
    pieces.erase(next);
    for (int64_t lane = 1; lane < first.stride; ++lane)
      if (!llvm::is_contained(pieces,
                              Progression{algebra.add(reached, lane), first.count, first.stride}))
        return false;
    reached = algebra.add(reached, first.count, first.stride);
  }
  return true;
}

bool cover(llvm::ArrayRef<const Box *> boxes, const Nodes &shape, size_t axis, Algebra &algebra) {
  if (axis == shape.size())
    return !boxes.empty();
  std::vector<Progression> tried, pieces;
  for (const Box *box : boxes) {
    const Progression &piece = (*box)[axis];
    algebra.graph.spend(boxes.size());
    if (llvm::is_contained(tried, piece))
      continue;
    tried.push_back(piece);
    auto alike =
        llvm::filter_to_vector(boxes, [&](const Box *other) { return (*other)[axis] == piece; });
    if (cover(alike, shape, axis + 1, algebra))
      pieces.push_back(piece);
  }
  return fill(std::move(pieces), algebra.expand(shape[axis]), algebra);
}

} // namespace

bool writesWhole(unsigned tensor, const Definitions &definitions, Algebra &algebra) {
  std::vector<Box> boxes;
  for (const Definition &part : definitions)
    if (part.tensor == tensor)
      if (std::optional<Box> box = boxOf(part, algebra))
        boxes.push_back(std::move(*box));
  return cover(llvm::to_vector_of<const Box *>(llvm::make_pointer_range(boxes)),
               algebra.graph.kernel.tensors[tensor].shape, 0, algebra);
}

} // namespace octile::dsl
