// Finds the reductions and the matmuls of each definition.

#include "dsl/expand/Work.h"

#include "dsl/expand/Operands.h"

namespace octile::dsl {

constexpr size_t kMostReductions = 8;

std::vector<Work> measureWork(const Definitions &definitions, const Kernel &kernel) {
  Operands operands(definitions, kernel);
  std::vector<Work> all;
  for (const Definition &definition : definitions) {
    Work work;
    for (const Node *node :
         reachableFrom({definition.value}, [](const Node *it) { return isReduction(it->op); })) {
      if (isReduction(node->op))
        work.reductions = unite(work.reductions, {node});
      work.divides |=
          node->op == Op::Div && node->type == Type::Number && node->operands[1]->readsMemory;
      for (auto [operand, row, isGathered] : operands.of(node)) {
        work.hasMatmul = true;
        if (auto found = llvm::find(definition.parameters, row);
            found != definition.parameters.end())
          work.rows.push_back(found - definition.parameters.begin());
      }
      if (node->op == Op::Read && !node->isLookup && !all[node->symbol].isKept) {
        work.reductions = unite(work.reductions, all[node->symbol].reductions);
        work.divides |= all[node->symbol].divides;
        work.hasMatmul |= all[node->symbol].hasMatmul;
      }
    }
    work.isKept = work.reductions.size() > kMostReductions || !definition.scatters.empty();
    all.push_back(std::move(work));
  }
  return all;
}

} // namespace octile::dsl
