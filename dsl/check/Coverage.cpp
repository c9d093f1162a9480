// A part is a box: a progression of positions on each axis. Boxes fill a shape if those that agree
// on the first axis fill the other axes, and their progressions together fill the first.

#include "dsl/check/Coverage.h"

namespace octile::dsl {

using Box = std::vector<Progression>;
using Shape = std::vector<Polynomial>;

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

std::vector<Digits> digitsIn(const Nodes &subscripts, Algebra &algebra) {
  std::vector<Digits> found;
  for (auto [high, quotient] : llvm::enumerate(subscripts)) {
    if (quotient->op != Op::Div || quotient->operands[0]->op != Op::Index)
      continue;
    const Node *index = quotient->operands[0];
    const Node *radix = quotient->operands[1];
    Graph &graph = algebra.graph;
    const Node *rest = graph.apply(Op::Sub, {index, graph.apply(Op::Mul, {quotient, radix})});
    if (auto low = llvm::find(subscripts, rest); low != subscripts.end())
      found.push_back({index, radix, high, static_cast<size_t>(low - subscripts.begin())});
  }
  return found;
}

Definition withoutDigits(Definition part, Algebra &algebra) {
  for (auto [index, radix, high, low] : digitsIn(part.subscripts, algebra)) {
    const Node *extent = index->extent();
    if (extent->op != Op::Mul || !llvm::is_contained(extent->operands, radix))
      continue;
    const Node *rows = extent->operands[extent->operands[0] == radix ? 1 : 0];
    part.subscripts[high] = algebra.graph.index(index->name + ".high", rows);
    part.subscripts[low] = algebra.graph.index(index->name + ".low", radix);
  }
  return part;
}

static std::optional<Box> boxOf(const Definition &part, Algebra &algebra) {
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

std::optional<Polynomial> lengthFilledBy(std::vector<Progression> pieces, Algebra &algebra) {
  Polynomial reached = 0;
  while (!pieces.empty()) {
    auto next = llvm::find_if(pieces, [&](const auto &piece) { return piece.start == reached; });
    if (next == pieces.end() || next->stride < 1)
      return std::nullopt;
    Progression first = *next;
    for (int64_t lane = 0; lane < first.stride; ++lane) {
      algebra.graph.spend(pieces.size());
      if (std::erase(pieces, Progression{algebra.add(reached, lane), first.count, first.stride}) ==
          0)
        return std::nullopt;
    }
    reached = algebra.add(reached, first.count, first.stride);
  }
  return reached;
}

/// The extents of the axes from `axis` on.
static std::optional<Shape> fill(llvm::ArrayRef<const Box *> boxes, size_t axis, Algebra &algebra) {
  if (axis == boxes.front()->size())
    return Shape();
  std::vector<Progression> pieces;
  std::optional<Shape> rest;
  for (const Box *box : boxes) {
    const Progression &piece = (*box)[axis];
    algebra.graph.spend(boxes.size());
    if (llvm::is_contained(pieces, piece))
      continue;
    pieces.push_back(piece);
    auto alike =
        llvm::filter_to_vector(boxes, [&](const Box *other) { return (*other)[axis] == piece; });
    std::optional<Shape> own = fill(alike, axis + 1, algebra);
    if (!own || (rest && own != rest))
      return std::nullopt;
    rest = std::move(own);
  }
  std::optional<Polynomial> length = lengthFilledBy(std::move(pieces), algebra);
  if (!length)
    return std::nullopt;
  rest->insert(rest->begin(), *length);
  return rest;
}

std::optional<Shape> shapeFilledBy(llvm::ArrayRef<const Definition *> parts, Algebra &algebra) {
  std::vector<Box> boxes;
  for (const Definition *part : parts) {
    std::optional<Box> box = boxOf(*part, algebra);
    if (!box)
      return std::nullopt;
    boxes.push_back(std::move(*box));
  }
  return fill(llvm::to_vector_of<const Box *>(llvm::make_pointer_range(boxes)), 0, algebra);
}

} // namespace octile::dsl
