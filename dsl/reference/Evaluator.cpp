// The nodes that work point by point.

#include "dsl/reference/Evaluator.h"

#include <cfloat>

namespace octile::dsl {

Table::Table(const Tensor &workspace, std::span<const int64_t> sizes)
    : view{nullptr,
           workspace.format,
           shapeOf(workspace, sizes),
           {},
           static_cast<int>(workspace.major)} {
  int64_t stride = bitWidth(view.format) / 8;
  for (int64_t extent : llvm::reverse(view.shape)) {
    view.strides.insert(view.strides.begin(), stride);
    stride *= extent;
  }
  elements.resize(view.elementCount());
}

const Block &Evaluator::operator()(const Node *node) {
  std::shared_ptr<const Block> &block = blocks[node];
  if (block)
    return *block;
  if (isReduction(node->op)) {
    size_t bytes = pointCount(node->indices, tile) * sizeof(Bounded);
    block =
        run.reductions.get({node->id}, node->indices, tile, bytes, [&] { return addParts(node); });
    return *block;
  }
  Block result = compute(node);
  if (node->type != Type::Number && node->op != Op::Index)
    result.squeeze(tile);
  block = std::make_shared<Block>(std::move(result));
  return *block;
}

std::vector<const Block *> Evaluator::operator()(std::span<const Node *const> nodes) {
  std::vector<const Block *> result;
  for (const Node *node : nodes)
    result.push_back(&(*this)(node));
  return result;
}

Block Evaluator::conjoin(const Nodes &conditions) {
  Block mask = Block::uniform(Bounded::exactly(1));
  for (const Node *condition : conditions)
    if (mayHold(mask))
      mask = mapBlocks(
          tile, [](Bounded a, Bounded b) { return applyBinary(Op::And, Type::Truth, a, b); }, mask,
          (*this)(condition));
  return mask;
}

Block Evaluator::addParts(const Node *reduction) {
  std::optional<Block> total;
  for (const Part &part : run.plan.partsOf(reduction)) {
    Block block =
        part.matmul ? multiply(reduction, part, *this) : reduce(reduction, part.value, *this);
    if (part.sign < 0)
      for (Bounded &value : block.values)
        value = applyUnary(Op::Negate, value);
    auto add = [](Bounded a, Bounded b) { return applyBinary(Op::Add, Type::Number, a, b); };
    total = total ? mapBlocks(tile, add, *total, block) : std::move(block);
  }
  return std::move(*total);
}

Block Evaluator::compute(const Node *node) {
  switch (node->op) {
  case Op::Constant:
    return Block::uniform(Bounded::exactly(node->value));
  case Op::Size:
    return Block::uniform(Bounded::exactly(static_cast<double>(run.sizes[node->symbol])));
  case Op::Index:
    return enumerate(node);
  case Op::Load:
    return load(node);
  case Op::Lookup:
    return node->symbol < run.after.size() ? load(node) : lookUp(node);
  case Op::Stored:
    return readBack(node);
  default:
    break;
  }
  std::vector<const Block *> operands = (*this)(node->operands);
  Op op = node->op;
  if (op == Op::Select)
    return mapBlocks(tile, applySelect, *operands[0], *operands[1], *operands[2]);
  if (op == Op::Round)
    return mapBlocks(
        tile, [format = run.kernel.formatOf(node)](Bounded x) { return stored(x, format); },
        *operands[0]);
  if (operands.size() == 1)
    return mapBlocks(tile, [op](Bounded x) { return applyUnary(op, x); }, *operands[0]);
  const Node *lhs = node->operands[0];
  const Node *rhs = node->operands[1];
  // To rank its elements, a value is compared with itself. The same arithmetic on the same numbers
  // rounds in the same way, so that is no open comparison.
  bool isRanking = isComparison(op) && lhs->type == Type::Number && lhs->op == rhs->op &&
                   lhs->symbol == rhs->symbol && lhs->indices != rhs->indices;
  // A kernel may compute an f32 output again, and fuse its product with the addition that reads it.
  auto slackOf = [&](const Node *term) {
    bool mayFuse = (op == Op::Add || op == Op::Sub) && term->op == Op::Stored &&
                   run.kernel.formatOf(term) == Format::F32 && term->operands.back()->op == Op::Mul;
    return [mayFuse](Bounded x) { return mayFuse ? rounded(x, 0, FLT_TRUE_MIN) : x; };
  };
  auto apply = [op, isRanking, type = lhs->type, first = slackOf(lhs),
                second = slackOf(rhs)](Bounded a, Bounded b) {
    if (isRanking && a == b && !a.isUnknown())
      a = b = Bounded::exactly(a.value);
    return applyBinary(op, type, first(a), second(b));
  };
  return mapBlocks(tile, apply, *operands[0], *operands[1]);
}

Block Evaluator::enumerate(const Node *index) const {
  auto [begin, count] = tile.at(index);
  Block block{count == 1 ? Nodes{} : Nodes{index}, {}};
  for (int64_t value = begin; value < begin + count; ++value)
    block.values.push_back(Bounded::exactly(static_cast<double>(value)));
  return block;
}

Elements Evaluator::locate(const TensorView &tensor, llvm::ArrayRef<const Block *> subscripts,
                           const Nodes &axes) const {
  size_t count = pointCount(axes, tile);
  Elements elements{std::vector<int64_t>(count), std::vector<int64_t>(count)};
  for (auto [axis, block] : llvm::enumerate(subscripts)) {
    Broadcast subscript(*block, axes, tile);
    int64_t extent = tensor.shape[axis];
    int64_t stride = tensor.bitStride(axis);
    for (size_t point = 0; point < count; ++point) {
      auto wanted = static_cast<int64_t>(subscript[point].value);
      int64_t clamped = std::min(std::max<int64_t>(wanted, 0), extent - 1);
      int64_t &number = elements.numbers[point];
      elements.offsets[point] += clamped * stride;
      number = number < 0 || wanted < 0 || wanted >= extent ? -1 : (number * extent) + wanted;
    }
  }
  return elements;
}

Block Evaluator::load(const Node *node) {
  const TensorView &tensor = (node->op == Op::Load ? run.before : run.after)[node->symbol];
  if (tensor.elementCount() == 0)
    return Block::uniform(Bounded::exactly(0));
  std::vector<const Block *> subscripts = (*this)(node->subscripts());
  Block block{axesOf(subscripts), {}};
  std::vector<int64_t> offsets = locate(tensor, subscripts, block.axes).offsets;
  block.values.reserve(offsets.size());
  for (int64_t offset : offsets)
    block.values.push_back(Bounded::exactly(readElement(tensor, offset)));
  for (auto [axis, subscript, extent] : llvm::enumerate(subscripts, tensor.shape)) {
    auto pad = [&](Bounded element, Bounded place) {
      bool isInside = place.value >= 0 && place.value < static_cast<double>(extent);
      return isInside ? element : Bounded::exactly(0);
    };
    if ((node->paddedAxes >> axis & 1) != 0)
      block = mapBlocks(tile, pad, block, *subscript);
  }
  return forgetOpenPositions(std::move(block), subscripts, node->type);
}

Block Evaluator::lookUp(const Node *node) {
  Table &table = run.tables.at(node->symbol);
  if (table.elements.empty())
    return Block::uniform(Bounded::exactly(0));
  std::vector<const Block *> subscripts = (*this)(node->subscripts());
  Block block{axesOf(subscripts), {}};
  std::vector<int64_t> offsets = locate(table.view, subscripts, block.axes).offsets;
  if (table.demand)
    table.demand(offsets);
  for (int64_t offset : offsets)
    block.values.push_back(table.at(offset));
  return forgetOpenPositions(std::move(block), subscripts, node->type);
}

/// A position that follows from an open comparison, or from a collision, may be another element's.
Block Evaluator::forgetOpenPositions(Block elements, llvm::ArrayRef<const Block *> subscripts,
                                     Type type) const {
  auto isOpen = [](Bounded position) { return position.low != position.high; };
  auto forget = [&](Bounded element, Bounded position) {
    if (!isOpen(position))
      return element;
    return type == Type::Integer ? Bounded{element.value, INT32_MIN, INT32_MAX}
                                 : Bounded::unknown(element.value);
  };
  for (const Block *subscript : subscripts)
    if (llvm::any_of(subscript->values, isOpen))
      elements = mapBlocks(tile, forget, elements, *subscript);
  return elements;
}

/// Reads what the device stored, which has been checked already. That keeps later bounds tight: a
/// scale may rightly be either of two powers of two, but the data must match the one that was
/// stored.
Block Evaluator::readBack(const Node *node) {
  const TensorView &tensor = run.after[node->symbol];
  std::vector<const Block *> subscripts = (*this)(node->subscripts());
  Block block{axesOf(subscripts), {}};
  Elements elements = locate(tensor, subscripts, block.axes);
  for (auto [offset, number] : llvm::zip(elements.offsets, elements.numbers)) {
    bool isWritten = number >= 0 && run.marks[node->symbol][number] != 0;
    // A stored value is never unknown, so "unknown" can mark the elements that were not written.
    block.values.push_back(isWritten ? Bounded::exactly(readElement(tensor, offset))
                                     : Bounded::unknown(0));
  }
  if (std::ranges::none_of(block.values, &Bounded::isUnknown))
    return block;
  return mapBlocks(
      tile,
      [&](Bounded read, Bounded value) {
        return read.isUnknown() ? stored(value, tensor.format) : read;
      },
      block, (*this)(node->operands.back()));
}

} // namespace octile::dsl
