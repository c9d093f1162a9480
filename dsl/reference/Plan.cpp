// Finds the matmuls of a kernel, and tiles its indices so that every block is small.

#include "dsl/reference/Plan.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

namespace octile::dsl {

constexpr int64_t kTileLength = 128;
constexpr double kMaxPoints = 2 * kTileLength * kTileLength;

Plan::Plan(const Kernel &kernel, std::span<const int64_t> sizes) : kernel(kernel), sizes(sizes) {
  // A reduction is the one kind of node whose operands have indices that it lacks, so the stores
  // and the reductions between them give the shape of every block.
  forEachNode(rootsOf(kernel), [&](const Node *node) { visit(node); });
  for (const Store &store : kernel.stores)
    shapes.push_back(indicesOf(store));
  for (const Nodes &shape : shapes)
    limitPoints(shape);
}

void Plan::visit(const Node *node) {
  if (node->op == Op::Index) {
    extents[node] = std::max<int64_t>(valueOf(node->extent(), sizes), 0);
    lengths[node] = kTileLength;
  }
  if (!isReduction(node->op))
    return;
  Terms terms;
  if (node->op == Op::Sum && node->type == Type::Number && node->within.empty())
    splitTerms(node->operands[0], 1, terms);
  std::vector<Part> &found = parts[node];
  for (auto [term, sign] : terms) {
    Product product(term);
    std::optional<Matmul> matmul = recognize(node, product.factors);
    found.push_back({term, matmul && product.isNegated ? -sign : sign, std::move(matmul)});
  }
  auto isMatmul = [](const Part &part) { return part.matmul.has_value(); };
  if (llvm::none_of(found, isMatmul))
    found = {{node->operands[0]}};
  if (!llvm::all_of(found, isMatmul))
    shapes.push_back(unite(node->indices, node->over));
}

/// The indices that a load has only through what tensors hold, as `b[ids[m] - first, n, k]` has
/// `m`.
static Nodes pickingIndices(const Node *load) {
  if (load->op == Op::Round)
    return {};
  Nodes picking;
  Nodes others;
  for (const Node *subscript : load->subscripts()) {
    Nodes surface = reachableFrom({subscript}, [](const Node *node) {
      return node->op == Op::Load || node->op == Op::Lookup || isReduction(node->op);
    });
    bool hasIndex = std::ranges::count(surface, Op::Index, &Node::op) != 0;
    Nodes &indices = hasIndex ? others : picking;
    indices = unite(indices, subscript->indices);
  }
  return subtract(picking, others);
}

std::optional<Matmul> Plan::recognize(const Node *sum, const std::vector<Factor> &factors) {
  // An index inside a loaded or a blocked subscript picks a whole matrix, and is not an axis of it.
  auto plainIndices = [](const Node *load) {
    if (load->op == Op::Round)
      return load->indices;
    Nodes indices;
    for (const Node *subscript : load->subscripts())
      if (subscript->op != Op::Load && subscript->op != Op::Div)
        indices = unite(indices, subscript->indices);
    return indices;
  };
  Nodes operands;
  auto take = [&](bool (*suits)(Format)) {
    for (auto [node, divides] : factors)
      if (!divides && suits(kernel.formatOf(node)) && overlap(plainIndices(node), sum->over))
        operands.push_back(node);
  };
  take(isFp8);
  bool isWide = operands.size() < 2;
  if (isWide)
    take([](Format format) { return bitWidth(format) == 16; });
  if (operands.size() < 2)
    return std::nullopt;
  // Scales may have such formats as well, but they have fewer elements.
  std::ranges::sort(operands, {}, [](const Node *load) {
    auto axes = load->op == Op::Round ? std::span(load->indices) : load->subscripts();
    return std::pair(-std::ranges::count(axes, Op::Index, &Node::op), load->id);
  });

  auto longest = [&](const Nodes &indices) -> const Node * {
    auto found =
        std::ranges::max_element(indices, {}, [&](auto *index) { return extents.at(index); });
    return found == indices.end() ? nullptr : *found;
  };
  Matmul matmul;
  matmul.isWide = isWide;
  matmul.inner = longest(sum->over);
  Nodes left = subtract(plainIndices(operands[0]), unite(sum->over, pickingIndices(operands[0])));
  Nodes right = subtract(plainIndices(operands[1]), unite(sum->over, pickingIndices(operands[1])));
  matmul.row = longest(subtract(left, right));
  matmul.column = longest(subtract(right, left));
  // Gathered rows lie along an index that only a loaded position has.
  auto gathered = [&](const Node *operand, const Nodes &other) {
    return longest(subtract(subtract(operand->indices, sum->over), other));
  };
  if (!matmul.row)
    matmul.row = gathered(operands[0], right);
  if (!matmul.column)
    matmul.column = gathered(operands[1], matmul.row ? unite(left, {matmul.row}) : left);
  if (!matmul.row || !matmul.column)
    return std::nullopt;

  // Every other factor must be constant within a tile.
  Nodes all = unite(sum->indices, sum->over);
  auto allBut = [&](const Node *own) {
    Nodes others = subtract(all, {matmul.inner});
    return own ? subtract(others, {own}) : others;
  };
  for (const Node *index : allBut(matmul.row))
    if (index != matmul.column)
      lengths[index] = 1;
  for (Factor factor : factors) {
    if (!overlap(factor.node->indices, sum->over)) {
      matmul.outside.push_back(factor);
      continue;
    }
    bool isRight = factor.node != operands[0] && factor.node->dependsOn(matmul.column);
    (isRight ? matmul.right : matmul.left).push_back(factor);
    keepConstant(factor.node, allBut(isRight ? matmul.column : matmul.row));
  }
  for (const Node *condition : sum->conditions)
    keepConstant(condition, allBut(nullptr));

  // An index that picks each point's range, such as an expert, adds no work of its own.
  for (const Node *index : all)
    if (index == matmul.row || index == matmul.column || index == matmul.inner ||
        (operands[0]->dependsOn(index) && operands[1]->dependsOn(index)))
      matmul.work *= static_cast<double>(extents.at(index));
  return matmul;
}

/// Shortens the tiles of `indices` until `node` is constant along them in each tile.
void Plan::keepConstant(const Node *root, const Nodes &indices) {
  auto shorten = [&](const Node *index, int64_t period) {
    // A reduction inside `root` may run along an index that `root` itself does not depend on.
    if (index->op == Op::Index && llvm::is_contained(indices, index) && root->dependsOn(index))
      lengths[index] = std::gcd(lengths[index], period);
  };
  shorten(root, 1);
  forEachNode({root}, [&](const Node *node) {
    bool isBlock = node->op == Op::Div && node->type == Type::Integer;
    for (const Node *operand : node->operands)
      shorten(operand, isBlock ? valueOf(node->operands[1], sizes) : 1);
  });
}

void Plan::limitPoints(const Nodes &indices) {
  auto lengthOf = [&](const Node *index) { return std::min(lengths[index], extents[index]); };
  while (true) {
    double points = 1;
    const Node *victim = nullptr;
    for (const Node *index : indices) {
      points *= static_cast<double>(lengthOf(index));
      // The shortest index is likely a batch, which loses least from short tiles.
      if (lengthOf(index) > 1 && (!victim || extents[index] < extents[victim]))
        victim = index;
    }
    if (points <= kMaxPoints)
      return;
    lengths[victim] /= 2;
  }
}

int64_t Plan::tileCount(const Nodes &indices) const {
  int64_t count = 1;
  for (const Node *index : indices)
    count *= llvm::divideCeilSigned(extents.at(index), lengths.at(index));
  return count;
}

void Plan::selectTile(const Nodes &indices, int64_t number, Tile &tile) const {
  for (const Node *index : llvm::reverse(indices)) {
    int64_t count = tileCount({index});
    int64_t begin = number % count * lengths.at(index);
    tile[index] = {begin, std::min(lengths.at(index), extents.at(index) - begin)};
    number /= count;
  }
}

std::vector<const Matmul *> Plan::matmulsIn(const Nodes &roots) const {
  std::vector<const Matmul *> matmuls;
  forEachNode(roots, [&](const Node *node) {
    if (isReduction(node->op))
      for (const Part &part : partsOf(node))
        if (part.matmul)
          matmuls.push_back(&*part.matmul);
  });
  return matmuls;
}

double Plan::workOf(const Node *root) const {
  double work = 0;
  // An operand that comes from another matmul is too large to cache, so each tile computes it.
  auto repeat = [&](const std::vector<Factor> &factors, const Node *across) {
    Nodes operand;
    for (Factor factor : factors)
      operand.push_back(factor.node);
    for (const Matmul *inner : matmulsIn(operand))
      work += inner->work * static_cast<double>(std::max<int64_t>(tileCount({across}) - 1, 0));
  };
  for (const Matmul *matmul : matmulsIn({root})) {
    work += matmul->work;
    repeat(matmul->left, matmul->column);
    repeat(matmul->right, matmul->row);
  }
  return work;
}

} // namespace octile::dsl
