// Each definition is expanded twice. The first pass has drafts for indices, and shows which axes
// they subscript, which gives their extents. The second builds the definition's value.

#include "dsl/check/Body.h"

#include "dsl/check/Coverage.h"
#include "dsl/check/Escapes.h"
#include "dsl/check/Expander.h"
#include "dsl/check/Extents.h"
#include "dsl/check/Points.h"
#include "dsl/check/Scope.h"
#include "dsl/kernel/Error.h"

#include "llvm/ADT/StringSet.h"

using octile::dsl::syntax::Expr;

namespace octile::dsl {
namespace {

/// Collects the uses of tensors, without looking any up.
class DraftExpander : public Expander {
public:
  using Expander::Expander;

  std::vector<Use> uses;
  IndexNames names;

private:
  Meaning expandIndex(const Expr &name) override {
    names.insert(name.name);
    return meaningOf(makeDraft(name.name, graph));
  }

  Meaning expandAccess(const Expr &access) override {
    Nodes subscripts = expandSubscripts(access);
    uses.push_back({access.name, access.location, subscripts});
    // Whether the element is a whole number is for the second pass to say.
    return meaningOf(
        graph.make({.op = Op::Load, .operands = subscripts, .name = access.name.str()}));
  }

  Meaning expandReduction(Op op, const Meaning &operand) override { return operand; }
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

/// The owners that `symbol[subscripts]` brings to its reader: to read `z[m] = w[e]` at `m`, under
/// `where e == expert[m]`, is to use `e`.
Nodes ownersBroughtBy(const Symbol &symbol, const Nodes &subscripts, const Graph &graph) {
  auto isMember = [&](const std::string &member, const Node *subscript) {
    return member.empty() || graph.spell(subscript) == member;
  };
  Nodes owners;
  for (const Symbol::Equated &equated : symbol.equated)
    if (llvm::all_of_zip(equated.members, subscripts, isMember))
      owners.push_back(equated.owner);
  return owners;
}

class DefinitionExpander : public Expander {
public:
  DefinitionExpander(Algebra &algebra, const Functions &functions, Scope &scope,
                     NamedIndices indices)
      : Expander(algebra.graph, algebra.graph.kernel, functions), algebra(algebra), scope(scope),
        indices(std::move(indices)) {}

  /// Adds `source` to the scope. Its text has the indices `named`, and the `where` lines subscript
  /// tensors with those `subscripted`.
  void run(const syntax::Definition &source, std::vector<Comparison> &comparisons,
           const IndexNames &named, const IndexNames &subscripted) {
    const Expr &target = source.target;
    std::vector<Condition> conditions = expandConditions(comparisons);
    Definition definition;
    definition.location = target.location;
    definition.subscripts = expandSubscripts(target);
    Points &domain =
        points.emplace(definition.subscripts, std::move(conditions), indicesNamed(subscripted),
                       source.accumulates, scope.definitions, algebra);
    Nodes own = indicesNamed(named);
    for (auto &[name, index] : indices)
      index = substitute(index, domain.equated(), graph);
    for (const Condition &condition : domain.allConditions())
      llvm::append_range(facts, algebra.factsOf(condition.node));

    if (const Symbol *output = scope.find(target.name); output && output->tensor) {
      scope.checkFit(*output, definition.subscripts, target, facts);
      definition.tensor = output->tensor;
    }
    bool isInteger = definition.tensor && kernel.tensors[*definition.tensor].format == Format::I32;
    definition.value = isInteger ? expandInteger(source.value, "the value of an i32 output")
                                 : expand(source.value).number;
    domain.checkSingleValued(definition.value, source.value.location);
    domain.describe(definition, own);

    for (const Condition &condition : domain.allConditions())
      if (condition.isUsed || llvm::is_contained(definition.ownership, condition.node))
        comparisons[condition.source].noteUse(condition.written, domain.rangeOwners());
    Nodes left = definition.subscripts;
    noteEquated(scope.define(target.name, std::move(definition)), left);
  }

private:
  static bool hasDrafts(const Nodes &indices) { return llvm::any_of(indices, isDraft); }

  Nodes indicesNamed(const IndexNames &names) const {
    Nodes found;
    for (llvm::StringRef name : names)
      if (const Node *index = indices.lookup(name))
        found = unite(found, {index});
    return found;
  }

  /// Leaves out the comparisons of indices that have no extent in this definition.
  std::vector<Condition> expandConditions(const std::vector<Comparison> &comparisons) {
    std::vector<Condition> conditions;
    isInWhere = true;
    for (auto [number, comparison] : llvm::enumerate(comparisons)) {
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
          conditions.push_back({node, number});
        else
          throw SpecError(comparison.expr.location, "a where needs a comparison")
              .note("for example, 'where m < rows[e]' or 'where begin[e] <= m < end[e]'");
      }
    }
    isInWhere = false;
    return conditions;
  }

  void noteEquated(Symbol &symbol, const Nodes &left) const {
    for (auto [owner, value] : points->broughtOwners()) {
      Symbol::Equated &equated = symbol.equated.emplace_back(Symbol::Equated{owner, {}});
      for (const Node *subscript : left)
        equated.members.push_back(
            overlap(subscript->indices, value->indices) ? graph.spell(subscript) : "");
    }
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
    for (const Node *owner : ownersBroughtBy(symbol, subscripts, graph))
      if (const Node *index = indices.lookup(owner->name))
        mentioned = unite(mentioned, index->indices);
    return meaningOf(scope.read(symbol, subscripts, facts), mentioned);
  }

  Meaning expandReduction(Op op, const Meaning &operand) override {
    if (!points)
      return Expander::expandReduction(op, operand);
    return meaningOf(points->reduce(op, operand.number, operand.indices));
  }

  Algebra &algebra;
  Scope &scope;
  NamedIndices indices;
  std::vector<Polynomial> facts;
  std::optional<Points> points;
  bool isInWhere = false;
};

/// Checks that `definition` may write its target, and notes an output that is added into.
void checkTarget(const syntax::Definition &definition, Scope &scope, Kernel &kernel) {
  const Expr &target = definition.target;
  const Symbol *symbol = scope.find(target.name);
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
  if (!symbol->parts.empty() && access != tensor.access)
    throw SpecError(target.location, quote(target.name) + " is defined with both '=' and '+='")
        .note("the first definition is here", scope.locationOf(*symbol));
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

Definitions checkBody(const syntax::Kernel &source, const Functions &functions, Algebra &algebra,
                      Kernel &kernel) {
  Graph &graph = algebra.graph;
  Scope scope(source, kernel, algebra);
  Extents extents(algebra);

  std::vector<Comparison> comparisons;
  for (const Expr &condition : source.conditions)
    splitComparisons(condition, comparisons);
  DraftExpander where(graph, kernel, functions);
  for (Comparison &comparison : comparisons) {
    where.expand(comparison.expr);
    comparison.names = std::exchange(where.names, {});
  }
  IndexNames subscripted;
  for (const Use &use : where.uses) {
    const Symbol &symbol = scope.get(use.tensor, use.subscripts.size(), use.location);
    if (!symbol.tensor || kernel.tensors[*symbol.tensor].access != Access::Input)
      throw SpecError(use.location, "a where can read only inputs");
    for (const Node *draft : indicesOf(use.subscripts))
      subscripted.insert(draft->name);
  }
  extents.survey(where.uses);

  std::vector<std::vector<Use>> drafts;
  std::vector<IndexNames> names;
  for (const syntax::Definition &definition : source.definitions) {
    DraftExpander draft(graph, kernel, functions);
    draft.expand(definition.target);
    draft.uses.back().isTarget = true;
    // A temporary takes its shape from its definition.
    if (!scope.find(definition.target.name))
      draft.uses.pop_back();
    draft.expand(definition.value);
    extents.survey(draft.uses);
    drafts.push_back(std::move(draft.uses));
    names.push_back(std::move(draft.names));
  }

  std::vector<NamedIndices> written;
  for (auto [number, definition, uses, named] :
       llvm::enumerate(source.definitions, drafts, names)) {
    checkTarget(definition, scope, kernel);
    auto identity = static_cast<unsigned>(number + 1);
    auto symbolOf = [&](const Use &use) -> const Symbol & {
      return scope.get(use.tensor, use.subscripts.size(), use.location);
    };
    llvm::append_range(uses, where.uses);
    NamedIndices indices =
        extents.bind(uses, [&](const Use &use) { return symbolOf(use).shape; }, identity);
    for (const Use &use : std::exchange(uses, {}))
      for (const Node *owner : ownersBroughtBy(symbolOf(use), use.subscripts, graph))
        if (!use.isTarget)
          indices.try_emplace(owner->name, graph.index(owner->name, owner->extent(), identity));

    written.push_back(indices);
    written.back().remove_if([&](const auto &entry) { return !named.contains(entry.first); });
    DefinitionExpander(algebra, functions, scope, std::move(indices))
        .run(definition, comparisons, named, subscripted);
    if (!scope.definitions.back().tensor)
      extents.define(definition.target.name, scope.definitions.back().subscripts);
  }

  checkOutputsAreDefined(source);
  for (const Comparison &comparison : comparisons)
    if (!comparison.isUsed)
      throw SpecError(comparison.expr.location, "this condition limits no definition")
          .note("it applies where each of its indices is on the left of an output, inside a sum or "
                "max, or fixed by a range such as 'begin[e] <= m < end[e]'");
  for (auto [number, tensor] : llvm::enumerate(kernel.tensors))
    tensor.isWhole =
        tensor.access == Access::Output && writesWhole(number, scope.definitions, algebra);
  warnOfEscapes(comparisons, scope.definitions, written, graph);
  return std::move(scope.definitions);
}

} // namespace octile::dsl
