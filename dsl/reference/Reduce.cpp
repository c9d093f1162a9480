// Sums and maxima of any value, under any keys and conditions.

#include "dsl/reference/Evaluator.h"

namespace octile::dsl {
namespace {

/// Numbers the distinct values that the keys take at the points of the result.
class Groups {
public:
  static constexpr double kNone = -1;

  /// The group at each point. Without `mayAdd`, it is kNone where the keys are new.
  Block assign(const Nodes &keys, Evaluator &evaluator, bool mayAdd) {
    Block groups = Block::uniform(Bounded::exactly(0));
    for (const Node *key : keys) {
      auto refine = [&](Bounded group, Bounded value) {
        std::pair entry(group.value, value.value);
        if (mayAdd)
          numbers.try_emplace(entry, numbers.size() + 1);
        auto found = numbers.find(entry);
        return Bounded::exactly(found == numbers.end() ? kNone : found->second);
      };
      groups = mapBlocks(evaluator.tile, refine, groups, evaluator(key));
    }
    return groups;
  }

private:
  /// From a group under the earlier keys, and the value of the next key, to a finer group.
  std::map<std::pair<double, double>, double> numbers;
};

/// Whether `inner` is too far from `outer` to share a key such as `k/128`. This spares most tiles
/// the evaluation of the keys.
bool isOutOfReach(const Node *node, const Tile &outer, const Tile &inner) {
  return std::ranges::any_of(node->within, [&](const Node *key) {
    if (key->op != Op::Div || key->operands[0]->op != Op::Index ||
        key->operands[1]->op != Op::Constant)
      return false;
    auto block = static_cast<int64_t>(key->operands[1]->value);
    auto isBefore = [&](Range a, Range b) {
      return (a.begin + a.count - 1) / block < b.begin / block;
    };
    const Node *index = key->operands[0];
    return isBefore(outer.at(index), inner.at(index)) || isBefore(inner.at(index), outer.at(index));
  });
}

} // namespace

Block reduce(const Node *node, const Node *value, Evaluator &outer) {
  const Plan &plan = outer.run.plan;
  Groups numbering;
  Block resultGroups = numbering.assign(node->within, outer, /*mayAdd=*/true);

  // There is an accumulator for each group at each point of the indices that stay.
  Nodes kept = subtract(node->indices, node->over);
  std::erase_if(kept, [&](const Node *index) { return outer.tile.at(index).count == 1; });
  size_t keptCount = pointCount(kept, outer.tile);
  std::vector<std::vector<Accumulator>> accumulators;
  auto accumulatorOf = [&](Bounded group, uint32_t position) -> Accumulator & {
    auto number = static_cast<size_t>(group.value);
    if (accumulators.size() <= number)
      accumulators.resize(number + 1);
    if (accumulators[number].empty())
      accumulators[number].assign(keptCount, Accumulator(node->op, node->type));
    return accumulators[number][position];
  };

  Nodes axes = unite(kept, node->over);
  Bounded identity = Accumulator(node->op, node->type).result();
  Tile tile = outer.tile;
  for (int64_t number = 0, count = plan.tileCount(node->over); number < count; ++number) {
    plan.selectTile(node->over, number, tile);
    if (isOutOfReach(node, outer.tile, tile))
      continue;
    Evaluator inner(outer.run, tile);
    Block innerGroups = numbering.assign(node->within, inner, /*mayAdd=*/false);
    if (std::ranges::all_of(innerGroups.values, [](Bounded g) { return g.value == Groups::kNone; }))
      continue;
    Block innerMask = inner.conjoin(node->conditions);
    if (!mayHold(innerMask))
      continue;
    Broadcast groups(innerGroups, axes, tile);
    Broadcast mask(innerMask, axes, tile);
    Broadcast values(inner(value), axes, tile);
    for (auto [point, position] : llvm::enumerate(positionsIn(kept, axes, tile)))
      if (groups[point].value != Groups::kNone && mask[point].high != 0)
        accumulatorOf(groups[point], position)
            .add(applySelect(mask[point], values[point], identity));
  }

  Block result{unite(kept, resultGroups.axes), {}};
  Broadcast groups(resultGroups, result.axes, outer.tile);
  for (auto [point, position] : llvm::enumerate(positionsIn(kept, result.axes, outer.tile)))
    result.values.push_back(accumulatorOf(groups[point], position).result());
  return result;
}

} // namespace octile::dsl
