// Random i32 inputs. The conditions and subscripts that read a tensor tell what it is for.

#include "dsl/reference/RandomIntegers.h"

#include "dsl/reference/Expressions.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

namespace octile::dsl {
namespace {

using Symbols = llvm::SmallSetVector<unsigned, 2>;

/// The tensors that bound one expression of indices, such as `m`, from below and from above.
struct Bounds {
  Symbols lower, upper;
};

/// A tensor whose elements are subscripts of an axis.
struct Names {
  int64_t limit = INT32_MAX;
  /// It is read once for this many elements, as in `expert[m/128 * 128]`.
  int64_t block = 1;
  /// A condition tests it, so that -1 can mean none.
  bool mayBeNone = false;
};

class IntegerFiller {
public:
  IntegerFiller(const Kernel &kernel, std::span<const int64_t> sizes,
                std::span<const TensorView> tensors, Dice dice)
      : kernel(kernel), sizes(sizes), tensors(tensors), dice(dice) {}

  void run() {
    for (const Store &store : kernel.stores) {
      noteSubscripts(store.subscripts, kernel.tensorAt(store.tensor).shape);
      llvm::for_each(store.conditions, [&](const Node *condition) { noteCondition(condition); });
    }
    forEachNode(rootsOf(kernel), [&](const Node *node) {
      if (node->op == Op::Load)
        noteSubscripts(node->operands, kernel.tensors[node->symbol].shape);
      if (node->op == Op::Clamp)
        noteSubscripts({node->operands[0]}, {node->operands[1]});
      if (isComparison(node->op))
        noteCondition(node);
    });

    // Later kinds of use overwrite earlier ones, since they put more constraints on a tensor.
    for (unsigned symbol = 0; symbol < tensors.size(); ++symbol)
      if (isInteger(tensors[symbol].format) && kernel.tensors[symbol].access != Access::Output)
        set(symbol,
            [&](int64_t number) { return dice[symbol][number].below(8) * multipleOf(symbol); });
    for (auto [symbol, use] : names)
      fillNames(symbol, use);
    for (unsigned symbol : offsets.keys())
      fillOffsets(symbol, {});
    for (const auto &[member, sides] : bounds)
      fillRanges(countOf(member), sides);
  }

private:
  int64_t multipleOf(unsigned symbol) const { return kernel.tensors[symbol].multiple; }

  /// Sets each element from its number in row-major order.
  void set(unsigned symbol, llvm::function_ref<int64_t(int64_t)> valueAt) const {
    const TensorView &tensor = tensors[symbol];
    for (int64_t number = 0, count = tensor.elementCount(); number < count; ++number) {
      int64_t value =
          llvm::divideFloorSigned(valueAt(number), multipleOf(symbol)) * multipleOf(symbol);
      tensor.write(tensor.bitOffset(tensor.subscriptsOf(number)), static_cast<uint32_t>(value));
    }
  }

  static Symbols tensorsIn(const Node *root) {
    Symbols symbols;
    forEachNode({root}, [&](const Node *node) {
      if (node->op == Op::Load && node->type == Type::Integer)
        symbols.insert(node->symbol);
    });
    return symbols;
  }

  /// How many values an index takes, or the blocks of one.
  int64_t countOf(const Node *member) const {
    int64_t count = std::max<int64_t>(valueOf(member->indices[0]->extent(), sizes), 0);
    if (member->op != Op::Div)
      return count;
    return applyInteger(Op::CeilDiv, count, valueOf(member->operands[1], sizes));
  }

  void noteCondition(const Node *condition) {
    if (!isComparison(condition->op) || condition->operands[0]->type != Type::Integer)
      return;
    // The terms of a sum that the condition keeps below zero.
    int sign = condition->op == Op::Greater || condition->op == Op::GreaterEqual ? -1 : 1;
    Terms terms;
    splitTerms(condition->operands[0], sign, terms);
    splitTerms(condition->operands[1], -sign, terms);
    auto member = llvm::find_if(
        terms, [](auto term) { return !term.first->readsMemory && !term.first->indices.empty(); });

    for (auto [term, termSign] : terms) {
      for (unsigned symbol : tensorsIn(term)) {
        if (member == terms.end()) {
          names[symbol].mayBeNone = true;
        } else if (condition->op == Op::Equal || condition->op == Op::NotEqual) {
          names[symbol].limit = countOf(member->first);
        } else if (termSign != member->second) {
          Bounds &sides = bounds[member->first];
          (member->second > 0 ? sides.upper : sides.lower).insert(symbol);
        }
      }
    }
  }

  void noteSubscripts(const Nodes &subscripts, const Nodes &shape) {
    for (auto [subscript, length] : llvm::zip(subscripts, shape)) {
      int64_t extent = valueOf(length, sizes);
      if (subscript->op == Op::Load) {
        Names &use = names[subscript->symbol];
        use.limit = std::min(use.limit, extent);
        for (const Node *position : subscript->operands)
          if (position->op == Op::Mul && position->operands[1]->isOfSizes && !position->readsMemory)
            use.block = std::max<int64_t>(valueOf(position->operands[1], sizes), 1);
        continue;
      }
      Terms terms;
      splitTerms(subscript->op == Op::Div ? subscript->operands[0] : subscript, 1, terms);
      for (auto [term, sign] : terms)
        if (term->op == Op::Load && sign > 0)
          offsets.try_emplace(term->symbol, subscript->op == Op::Div ? INT32_MAX : extent);
    }
  }

  void fillNames(unsigned symbol, Names use) const {
    Dice own = dice[symbol];
    int64_t limit = use.limit == INT32_MAX ? 8 : use.limit;
    set(symbol, [&](int64_t number) -> int64_t {
      Dice block = own[1][number / use.block];
      // A quarter of the blocks end in padding (-1), and a few are all padding. The first element
      // never is.
      int64_t used = block[0].below(4) == 0 ? block[1].below(use.block) : use.block;
      if (use.mayBeNone && number > 0 && (number % use.block >= used || block[2].below(16) == 0))
        return -1;
      // Some positions are out of range, and some repeat an earlier one, however long the axis is.
      int64_t place = number / use.block;
      if (place > 0 && block[4].below(16) == 0)
        return block[5].below(2) == 0 ? -1 - block[6].below(2) : limit + block[6].below(2);
      Dice source = place > 0 && block[7].below(4) == 0 ? own[1][block[8].below(place)] : block;
      return source[3].below(limit);
    });
  }

  /// Packs ranges of the given lengths one after another.
  void fillOffsets(unsigned symbol, const std::vector<int64_t> &lengths) const {
    int64_t next = 0;
    set(symbol, [&](int64_t number) {
      int64_t length = std::cmp_less(number, lengths.size()) ? lengths[number] : 1;
      return std::exchange(next,
                           next + static_cast<int64_t>(llvm::alignTo(length, multipleOf(symbol))));
    });
  }

  /// `count + 1` sorted cuts from 0 to `limit`. About a quarter of the ranges between are empty.
  std::vector<int64_t> cut(int64_t limit, int64_t count, int64_t multiple, Dice own) const {
    std::vector<double> weights(count + 1);
    int64_t full = own[0].below(count);
    for (int64_t part = 0; part < count; ++part)
      weights[part + 1] =
          weights[part] + (part != full && own[1][part].below(4) == 0 ? 0 : own[2][part].uniform());
    std::vector<int64_t> cuts;
    for (double weight : weights) {
      auto place = static_cast<int64_t>(static_cast<double>(limit) * weight / weights.back());
      cuts.push_back(weight == weights.back() ? limit : place / multiple * multiple);
    }
    return cuts;
  }

  void fillRanges(int64_t limit, const Bounds &sides) {
    unsigned first = sides.lower.empty() ? sides.upper.front() : sides.lower.front();
    Dice own = dice[first];
    int64_t count = tensors[first].elementCount();
    if (count == 0)
      return;
    std::vector<int64_t> lengths;
    if (sides.lower.empty() || sides.upper.empty()) {
      // Counts, of which some are 0 and some are everything. Packed at offsets, they must all fit.
      for (auto [symbol, room] : offsets)
        limit = std::min(limit, room / count / multipleOf(symbol) * multipleOf(symbol));
      for (int64_t part = 0; part < count; ++part) {
        int64_t kind = count == 1 ? 2 : own[0][part].below(6);
        lengths.push_back(kind < 2 ? kind * limit : limit - own[1][part].below(limit));
      }
      for (unsigned symbol : llvm::concat<const unsigned>(sides.lower, sides.upper))
        set(symbol, [&](int64_t number) { return lengths[number % count]; });
    } else if (sides.upper.size() == 1 && sides.upper.front() == first) {
      // One tensor of cuts. If it has no element for the last, it holds the ends.
      bool hasBoth = count > 1 && kernel.tensors[first].shape.back()->op == Op::Add;
      std::vector<int64_t> cuts = cut(limit, hasBoth ? count - 1 : count, multipleOf(first), own);
      set(first, [&](int64_t number) { return cuts[hasBoth ? number : number + 1]; });
      std::adjacent_difference(cuts.begin() + 1, cuts.end(), std::back_inserter(lengths));
    } else {
      std::vector<int64_t> cuts = cut(limit, count, multipleOf(first), own);
      for (int64_t part = 0; part < count; ++part) {
        int64_t room = cuts[part + 1] - cuts[part];
        int64_t gap = own[3][part].below(std::min(room, std::max<int64_t>(multipleOf(first), 4)));
        lengths.push_back(room - (gap * own[4][part].below(2)));
      }
      // `m < begin[e] + count[e]` has the lower bound on both sides.
      bool isCount = sides.upper.contains(first);
      for (unsigned symbol : sides.upper)
        set(symbol, [&](int64_t number) {
          return lengths[number % count] + (isCount ? 0 : cuts[number % count]);
        });
      for (unsigned symbol : sides.lower)
        set(symbol, [&](int64_t number) { return cuts[number % count]; });
    }
    for (unsigned symbol : offsets.keys())
      if (!sides.lower.contains(symbol) && !sides.upper.contains(symbol))
        fillOffsets(symbol, lengths);
  }

  const Kernel &kernel;
  std::span<const int64_t> sizes;
  std::span<const TensorView> tensors;
  Dice dice;
  llvm::MapVector<const Node *, Bounds> bounds;
  llvm::MapVector<unsigned, Names> names;
  /// Tensors that are added to an index in a subscript, each with the extent of that axis.
  llvm::MapVector<unsigned, int64_t> offsets;
};

} // namespace

void fillIntegers(const Kernel &kernel, std::span<const int64_t> sizes,
                  std::span<const TensorView> tensors, Dice dice) {
  IntegerFiller(kernel, sizes, tensors, dice).run();
}

} // namespace octile::dsl
