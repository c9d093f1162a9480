// Rebuilds a kernel in a new graph, which folds what the fixed sizes make constant.

#include "dsl/check/Specialize.h"

#include "dsl/check/Graph.h"
#include "dsl/kernel/Error.h"

#include "llvm/ADT/StringSet.h"

namespace octile::dsl {
namespace {

class Specializer {
public:
  Specializer(const Kernel &kernel, Kernel &result, std::span<const std::optional<int64_t>> fixed)
      : kernel(kernel), fixed(fixed), graph(result, budget), copies(kernel.nodes.size()) {}

  const Node *operator()(const Node *node) {
    const Node *&copy = copies[node->id];
    if (!copy)
      copy = rebuild(node);
    return copy;
  }

  Nodes operator()(Nodes nodes) {
    for (const Node *&node : nodes)
      node = (*this)(node);
    return nodes;
  }

private:
  const Node *rebuild(const Node *node) {
    graph.here = node->location;
    if (node->op == Op::Size)
      if (std::optional<int64_t> value = fixed[node->symbol])
        return graph.integer(*value);
    if (node->op == Op::Index) {
      // Two indices of one name stay apart, even if their extents are now equal.
      const Node *extent = (*this)(node->extent());
      std::string name = node->name;
      for (int suffix = 1; !indexNames.insert(name).second; ++suffix)
        name = node->name + "." + std::to_string(suffix);
      graph.here = node->location;
      return graph.index(name, extent);
    }
    const Node *copy = graph.rebuild(node, *this);
    if (node->type == Type::Integer && node->op >= Op::Add && node->op <= Op::CeilDiv)
      checkArithmetic(node, copy);
    return copy;
  }

  void checkArithmetic(const Node *node, const Node *copy) {
    auto impossible = [&](const llvm::Twine &reason) {
      bool isAsWritten = spell(node, kernel) == graph.spell(copy);
      return SpecError(node->location, (isAsWritten ? "" : "with these sizes, ") +
                                           quote(spell(node, kernel)) + " " + reason);
    };
    const Node *lhs = (*this)(node->operands[0]);
    const Node *rhs = (*this)(node->operands[1]);
    bool divides = node->op == Op::Div || node->op == Op::CeilDiv;
    if (divides && !node->operands[1]->isOfSizes)
      throw SpecError(node->location,
                      "the divisor of a whole number can compare only whole numbers");
    if (divides && rhs->op == Op::Constant && rhs->value < 1)
      throw impossible("divides by " + llvm::Twine(static_cast<int64_t>(rhs->value)));
    if (lhs->op == Op::Constant && rhs->op == Op::Constant && copy->op != Op::Constant)
      throw impossible("overflows 32 bits");
  }

  const Kernel &kernel;
  std::span<const std::optional<int64_t>> fixed;
  Budget budget;
  Graph graph;
  Nodes copies;
  llvm::StringSet<> indexNames;
};

bool isKnown(const Node *condition, bool truth) {
  return condition->op == Op::Constant && (condition->value != 0) == truth;
}

} // namespace

Kernel specialize(const Kernel &kernel, std::span<const std::optional<int64_t>> fixed) {
  Kernel result;
  result.name = kernel.name;
  result.files = kernel.files;
  result.location = kernel.location;
  result.sizes = kernel.sizes;
  result.tensors = kernel.tensors;
  result.workspaces = kernel.workspaces;
  result.stores = kernel.stores;
  result.indexNames = kernel.indexNames;
  Specializer copy(kernel, result, fixed);

  for (Tensor &tensor : llvm::concat<Tensor>(result.tensors, result.workspaces)) {
    for (const Node *&extent : tensor.shape) {
      const Node *written = std::exchange(extent, copy(extent));
      if (extent->op == Op::Constant && extent->value < 0)
        throw SpecError(tensor.location, "with these sizes, the extent " +
                                             quote(spell(written, kernel)) + " of " +
                                             quote(tensor.name) + " is negative");
    }
  }

  // The outputs' own indices come first, so that they keep their names.
  for (Store &store : result.stores)
    store.subscripts = copy(store.subscripts);
  for (Store &store : result.stores) {
    store.conditions = copy(store.conditions);
    std::erase_if(store.conditions, [](const Node *condition) { return isKnown(condition, true); });
    store.value = copy(store.value);
    store.points = copy(store.points);
  }

  for (Schedule schedule : kernel.schedules) {
    schedule.when = schedule.when ? copy(schedule.when) : nullptr;
    if (!schedule.when || isKnown(schedule.when, true)) {
      schedule.when = nullptr;
      result.schedules.push_back(std::move(schedule));
      return result;
    }
    if (!isKnown(schedule.when, false))
      result.schedules.push_back(std::move(schedule));
  }
  result.schedules.push_back({kernel.location});
  return result;
}

} // namespace octile::dsl
