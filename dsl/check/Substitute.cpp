// Capture-avoiding substitution.

#include "dsl/check/Substitute.h"

namespace octile::dsl {
namespace {

class Substituter {
public:
  Substituter(const Substitution &substitution, Graph &graph)
      : substitution(substitution), graph(graph) {}

  const Node *operator()(const Node *node) {
    if (std::ranges::all_of(node->indices, [&](auto *index) { return imageOf(index) == index; }))
      return node;
    if (node->op == Op::Index)
      return imageOf(node);
    if (const Node *result = done.lookup(node))
      return result;
    const Node *result = isReduction(node->op) ? visitReduction(node) : graph.rebuild(node, *this);
    return done[node] = result;
  }

  bool losesKeys = false;

private:
  const Node *imageOf(const Node *index) const {
    const Node *image = substitution.lookup(index);
    return image ? image : index;
  }

  /// Whether a key's index can simply take the name of its replacement.
  bool isRenamed(const Node *index, const Node *reduction) const {
    const Node *image = imageOf(index);
    return image->op == Op::Index && image->extent() == index->extent() &&
           std::ranges::none_of(reduction->indices, [&](const Node *other) {
             return other != index && imageOf(other)->dependsOn(image);
           });
  }

  /// `index` if it is not taken. No spec can write the other names.
  const Node *freshIndex(const Node *index, const Nodes &taken) {
    const Node *fresh = index;
    for (int suffix = 1; llvm::is_contained(taken, fresh); ++suffix)
      fresh =
          graph.index(index->name + "." + std::to_string(suffix), index->extent(), index->symbol);
    return fresh;
  }

  const Node *visitReduction(const Node *node) {
    if (std::ranges::any_of(node->over, [&](const Node *index) {
          return node->dependsOn(index) && !isRenamed(index, node);
        })) {
      losesKeys = true;
      return node;
    }
    Substitution inside;
    Nodes taken;
    for (const Node *index : node->indices) {
      inside[index] = imageOf(index);
      taken = unite(taken, imageOf(index)->indices);
    }
    for (const Node *index : node->over) {
      if (node->dependsOn(index))
        continue;
      const Node *fresh = freshIndex(index, taken);
      inside[index] = fresh;
      taken.push_back(fresh);
    }

    Substituter visitInside(inside, graph);
    const Node *result = graph.rebuild(node, visitInside);
    losesKeys |= visitInside.losesKeys;
    return result;
  }

  const Substitution &substitution;
  Graph &graph;
  llvm::DenseMap<const Node *, const Node *> done;
};

} // namespace

const Node *substitute(const Node *node, const Substitution &substitution, Graph &graph) {
  Substituter visit(substitution, graph);
  const Node *result = visit(node);
  return visit.losesKeys ? nullptr : result;
}

const Node *substitute(const Node *node, const Node *index, const Node *replacement, Graph &graph) {
  Substitution substitution;
  substitution[index] = replacement;
  return substitute(node, substitution, graph);
}

} // namespace octile::dsl
