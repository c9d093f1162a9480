// Walks over a kernel's nodes, and takes products and sums apart.

#include "dsl/reference/Expressions.h"

#include "llvm/ADT/STLExtras.h"

namespace octile::dsl {

void forEachNode(const Nodes &roots, llvm::function_ref<void(const Node *)> visit) {
  Nodes found = reachableFrom(roots);
  std::ranges::sort(found, {}, &Node::id);
  llvm::for_each(found, visit);
}

Nodes rootsOf(const Kernel &kernel) {
  Nodes roots;
  for (const Store &store : kernel.stores) {
    roots.push_back(store.value);
    llvm::append_range(
        roots, llvm::concat<const Node *const>(store.subscripts, store.conditions, store.points));
  }
  return roots;
}

Product::Product(const Node *product) : factors{{product, false}} {
  // Repeated squaring would double the list at each step.
  constexpr size_t kMaxFactors = 32;
  for (size_t next = 0; next < factors.size() && factors.size() < kMaxFactors;) {
    auto [node, divides] = factors[next];
    if (node->op == Op::Negate) {
      isNegated = !isNegated;
    } else if (node->op == Op::Mul || node->op == Op::Div) {
      factors.push_back({node->operands[1], divides != (node->op == Op::Div)});
    } else {
      ++next;
      continue;
    }
    factors[next].node = node->operands[0];
  }
}

void splitTerms(const Node *node, int sign, Terms &terms) {
  constexpr size_t kMaxTerms = 64;
  if ((node->op != Op::Add && node->op != Op::Sub) || terms.size() > kMaxTerms) {
    terms.emplace_back(node, sign);
    return;
  }
  splitTerms(node->operands[0], sign, terms);
  splitTerms(node->operands[1], node->op == Op::Add ? sign : -sign, terms);
}

} // namespace octile::dsl
