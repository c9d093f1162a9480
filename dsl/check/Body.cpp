// Each definition is expanded twice. The first pass has drafts for indices, and shows which axes
// they subscript, which gives their extents. The second builds the definition's value.

#include "dsl/check/Body.h"

#include "dsl/Error.h"
#include "dsl/check/Expander.h"
#include "dsl/check/Extents.h"
#include "dsl/check/Points.h"
#include "dsl/check/Scope.h"

#include "llvm/ADT/StringSet.h"

using octile::dsl::syntax::Expr;

namespace octile::dsl {
namespace {

/// Collects the uses of tensors, without looking any up.
class DraftExpander : public Expander {
public:
  using Expander::Expander;

  std::vector<Use> uses;

private:
  Meaning expandIndex(const Expr &name) override { return meaningOf(makeDraft(name.name, graph)); }

  Meaning expandAccess(const Expr &access) override {
    Nodes subscripts = expandSubscripts(access);
    uses.push_back({access.name, access.location, subscripts});
    // Whether the element is a whole number is for the second pass to say.
    return meaningOf(graph.make({.op = Op::Load, .operands = subscripts, .symbol = ~0U}));
  }

  Meaning expandReduction(Op op, const Meaning &operand) override { return operand; }
};

/// One link of a `where` line: `a <= m < b` has two.
struct Comparison {
  Expr expr;
  bool isUsed = false;
};

void splitComparisons(const Expr &condition, std::vector<Comparison> &comparisons) {
  bool isChain = condition.kind == Expr::Kind::Chain;
  if (isChain && condition.operators[0].op == Op::And) {
    for (const Expr &operand : condition.operands)
      splitComparisons(operand, comparisons);
  } else if (isChain && isComparison(condition.operators[0].op)) {
    for (auto [position, link] : llvm::enumerate(condition.operators)) {
      Expr pair{Expr::Kind::Chain, condition.operands[position].location};
      pair.operands = {condition.operands[position], condition.operands[position + 1]};
      pair.operators = {link};
      comparisons.push_back({std::move(pair)});
    }
  } else {
    comparisons.push_back({condition});
  }
}

class DefinitionExpander : public Expander {
public:
  DefinitionExpander(Algebra &algebra, const Kernel &kernel, const Functions &functions,
                     Scope &scope, llvm::StringMap<const Node *> indices)
      : Expander(algebra.graph, kernel, functions), algebra(algebra), scope(scope),
        indices(std::move(indices)) {}

  /// The store that `definition` makes, or would make if it defined an output.
  Store run(const syntax::Definition &definition, std::vector<Comparison> &comparisons) {
    expandConditions(comparisons);
    const Expr &target = definition.target;
    Store store{target.location, 0, expandSubscripts(target), nullptr, {}};
    resolveEqualities(indicesOf(store.subscripts));

    Nodes nodes;
    for (const Condition &condition : conditions) {
      if (!llvm::is_contained(nodes, condition.node))
        nodes.push_back(condition.node);
      graph.spend(nodes.size());
      llvm::append_range(facts, algebra.factsOf(condition.node));
    }
    const Symbol *output = scope.find(target.name);
    bool isOutput = output && output->tensor;
    if (isOutput) {
      scope.checkFit(*output, store.subscripts, target, facts);
      store.tensor = *output->tensor;
    }
    bool isInteger = isOutput && kernel.tensors[store.tensor].format == Format::I32;

    Points &domain = points.emplace(store.subscripts, std::move(nodes), algebra);
    store.value = isInteger ? expandInteger(definition.value, "the value of an i32 output")
                            : expand(definition.value).number;
    domain.checkSingleValued(store.value, definition.value.location);
    // A temporary has no elements to leave unwritten.
    if (isOutput)
      store.conditions = domain.storeConditions();
    for (const Condition &condition : conditions)
      condition.source->isUsed |= domain.uses(condition.node);
    return store;
  }

  /// The indices that `run` has replaced, because a `where` equates them with a value of the
  /// left-hand element.
  Nodes equated;

private:
  /// One comparison in terms of this definition's indices.
  struct Condition {
    const Node *node;
    Comparison *source;
  };

  static bool hasDrafts(const Nodes &indices) { return llvm::any_of(indices, isDraft); }

  /// Leaves out the comparisons of indices that this definition does not have.
  void expandConditions(std::vector<Comparison> &comparisons) {
    isInWhere = true;
    for (Comparison &comparison : comparisons) {
      Meaning meaning = expand(comparison.expr);
      if (meaning.truth && meaning.truth->op == Op::Or)
        throw SpecError(comparison.expr.location, "a where cannot use 'or'")
            .note("to leave points out of a sum, use 'select(condition, value, 0)'");
      Nodes pending = {meaning.truth};
      while (!pending.empty() && !hasDrafts(meaning.indices)) {
        const Node *node = pending.back();
        pending.pop_back();
        graph.spend();
        if (node && node->op == Op::And)
          llvm::append_range(pending, llvm::reverse(node->operands));
        else if (node && node->op != Op::Or)
          conditions.push_back({node, &comparison});
        else
          throw SpecError(comparison.expr.location, "a where needs a comparison")
              .note("for example, 'where m < rows[e]' or 'where begin[e] <= m < end[e]'");
      }
    }
    isInWhere = false;
  }

  /// Under `where e == expert[m]`, an `e` that is not on the left stands for `expert[m]`, wherever
  /// that is one of its values.
  void resolveEqualities(const Nodes &leftIndices) {
    for (size_t position = 0; position < conditions.size(); ++position) {
      auto [equality, source] = conditions[position];
      for (size_t side = 0; equality->op == Op::Equal && side < 2; ++side) {
        const Node *index = equality->operands[side];
        const Node *value = equality->operands[1 - side];
        if (index->op != Op::Index || includes(leftIndices, {index}) || value->dependsOn(index))
          continue;
        graph.here = equality->location;
        graph.spend(conditions.size() + indices.size());
        equated = unite(equated, {index});
        conditions[position].node = graph.apply(Op::GreaterEqual, {value, graph.integer(0)});
        conditions.push_back({graph.apply(Op::Less, {value, index->extent()}), source});
        Substitution substitution;
        substitution[index] = value;
        for (Condition &condition : conditions)
          condition.node = substitute(condition.node, substitution, graph);
        for (auto &entry : indices)
          entry.second = substitute(entry.second, substitution, graph);
        break;
      }
    }
    // What a reduction has combined is no concern of those who read the definition.
    std::erase_if(equated, [&](const Node *index) {
      return !includes(leftIndices, indices.lookup(index->name)->indices);
    });
  }

  Meaning expandIndex(const Expr &name) override {
    if (const Node *index = indices.lookup(name.name))
      return meaningOf(index);
    if (const Symbol *symbol = scope.find(name.name); symbol && !isInWhere)
      throw SpecError(name.location, quote(name.name) + " is a tensor, so it needs subscripts")
          .note(symbol->shape.empty() ? "a scalar is read as " + quote(name.name.str() + "[]")
                                      : "it has " + countOf(symbol->shape.size(), "axis", "axes"));
    if (isInWhere)
      return meaningOf(makeDraft(name.name, graph));
    throw SpecError(name.location, quote(name.name) + " has no extent in this definition")
        .note("an index runs along an axis that it subscripts, as in 'x[" + name.name +
              "]'; a size starts with a capital");
  }

  Meaning expandAccess(const Expr &access) override {
    const Symbol &symbol = scope.get(access.name, access.operands.size(), access.location);
    Nodes subscripts = expandSubscripts(access);
    Nodes mentioned = indicesOf(subscripts);
    if (!hasDrafts(mentioned))
      scope.checkFit(symbol, subscripts, access, facts);
    return meaningOf(scope.read(symbol, subscripts, facts), mentioned);
  }

  Meaning expandReduction(Op op, const Meaning &operand) override {
    if (!points)
      return Expander::expandReduction(op, operand);
    return meaningOf(points->reduce(op, operand.number, operand.indices));
  }

  Algebra &algebra;
  Scope &scope;
  llvm::StringMap<const Node *> indices;
  std::vector<Condition> conditions;
  std::vector<Polynomial> facts;
  std::optional<Points> points;
  bool isInWhere = false;
};

/// Checks that `definition` may write its target, and notes an output that is added into.
void checkTarget(const syntax::Definition &definition, const Symbol *symbol, Kernel &kernel) {
  const Expr &target = definition.target;
  if (!symbol || !symbol->tensor) {
    if (!definition.accumulates)
      return;
    throw SpecError(target.location,
                    "'+=' adds into an output, but " + quote(target.name) + " is a temporary")
        .note("a temporary is defined once, with '='");
  }
  Tensor &tensor = kernel.tensors[*symbol->tensor];
  if (tensor.access == Access::Input)
    throw SpecError(target.location, quote(target.name) + " is an input, so it cannot be defined")
        .note("outputs are listed after '->', and any other name is a temporary");
  Access access = definition.accumulates ? Access::Accumulate : Access::Output;
  if (!symbol->definitions.empty() && access != tensor.access)
    throw SpecError(target.location, quote(target.name) + " is defined with both '=' and '+='")
        .note("the first definition is here", symbol->definitions.front().location);
  tensor.access = access;
}

void checkOutputsAreDefined(const syntax::Kernel &source) {
  llvm::StringSet<> defined;
  for (const syntax::Definition &definition : source.definitions)
    defined.insert(definition.target.name);
  for (const syntax::Tensor &output : source.outputs) {
    if (defined.contains(output.name))
      continue;
    SpecError error(output.location, "output " + quote(output.name) + " is never defined");
    for (const syntax::Definition &definition : source.definitions)
      if (definition.target.name.equals_insensitive(output.name))
        throw std::move(error).note("letter case matters: this defines a temporary",
                                    definition.target.location);
    throw std::move(error);
  }
}

} // namespace

void checkBody(const syntax::Kernel &source, const Functions &functions, Algebra &algebra,
               Kernel &kernel) {
  Graph &graph = algebra.graph;
  Scope scope(source, kernel, algebra);
  Extents extents(algebra);

  std::vector<Comparison> comparisons;
  DraftExpander where(graph, kernel, functions);
  for (const Expr &condition : source.conditions) {
    splitComparisons(condition, comparisons);
    where.expand(condition);
  }
  for (const Use &use : where.uses) {
    const Symbol &symbol = scope.get(use.tensor, use.subscripts.size(), use.location);
    if (!symbol.tensor || kernel.tensors[*symbol.tensor].access != Access::Input)
      throw SpecError(use.location, "a where can read only inputs");
  }
  extents.survey(where.uses);

  std::vector<std::vector<Use>> drafts;
  for (const syntax::Definition &definition : source.definitions) {
    DraftExpander draft(graph, kernel, functions);
    const Symbol *target = scope.find(definition.target.name);
    if (target)
      draft.expand(definition.target);
    draft.expand(definition.value);
    extents.survey(draft.uses);
    drafts.push_back(std::move(draft.uses));
  }

  for (auto [definition, uses] : llvm::zip(source.definitions, drafts)) {
    const Symbol *target = scope.find(definition.target.name);
    checkTarget(definition, target, kernel);
    llvm::append_range(uses, where.uses);
    auto indices = extents.bind(uses, [&](const Use &use) {
      return scope.get(use.tensor, use.subscripts.size(), use.location).shape;
    });
    // Under `where e == expert[m]`, to read `z[m] = w[e]` is to use `e`, so the condition applies.
    for (const Use &use : std::exchange(uses, {}))
      for (const Node *index : scope.find(use.tensor)->equated)
        indices.try_emplace(index->name, index);

    DefinitionExpander expander(algebra, kernel, functions, scope, std::move(indices));
    Store store = expander.run(definition, comparisons);
    Symbol &defined =
        scope.define(definition.target.name,
                     {store.location, store.subscripts, store.value, !store.conditions.empty()});
    defined.equated = unite(defined.equated, expander.equated);
    if (target)
      kernel.stores.push_back(std::move(store));
  }

  checkOutputsAreDefined(source);
  for (const Comparison &comparison : comparisons)
    if (!comparison.isUsed)
      throw SpecError(comparison.expr.location, "this condition limits no definition")
          .note("it applies where each of its indices is on the left of an output, inside a sum or "
                "max, or fixed by a range such as 'begin[e] <= m < end[e]'");
}

} // namespace octile::dsl
