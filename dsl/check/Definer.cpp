// Says what indices, tensors and reductions mean inside a definition.

#include "dsl/check/Definer.h"

#include "dsl/check/Points.h"

using octile::dsl::syntax::Expr;

namespace octile::dsl {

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

namespace {

class DefinitionExpander : public Expander {
public:
  DefinitionExpander(Algebra &algebra, const Frame &frame, Scope &scope, NamedIndices indices)
      : Expander(algebra.graph, frame), algebra(algebra), scope(scope),
        indices(std::move(indices)) {}

  Symbol &run(const syntax::Definition &source, std::vector<Comparison> &comparisons,
              const IndexNames &named, const IndexNames &subscripted) {
    const Expr &target = source.target;
    std::vector<Condition> conditions = expandConditions(comparisons);
    Definition definition;
    definition.location = target.location;
    definition.body = scope.body;
    definition.accumulates = source.accumulates;
    definition.subscripts = expandSubscripts(target);
    Points &domain =
        points.emplace(definition.subscripts, std::move(conditions), indicesNamed(subscripted),
                       source.accumulates, scope.definitions, algebra);
    Nodes own = indicesNamed(named);
    for (auto &[name, index] : indices)
      index = substitute(index, domain.equated(), graph);
    for (const Condition &condition : domain.allConditions())
      llvm::append_range(facts, algebra.factsOf(condition.node));

    std::optional<Format> format;
    if (const Symbol *output = scope.find(target.name); output && output->isDeclared()) {
      scope.checkFit(*output, definition.subscripts, target, facts);
      definition.tensor = output->tensor;
      format = output->tensor ? kernel.tensors[*output->tensor].format : output->format;
    }
    Meaning meaning =
        format && isInteger(*format)
            ? meaningOf(expandInteger(source.value, "the value of an " +
                                                        llvm::Twine(nameOf(*format)) + " output"))
            : expand(source.value);
    definition.value = format && isInteger(*format) ? meaning.integer : meaning.number;
    if (meaning.integer && (!format || isInteger(*format)))
      warnOfQuotient();
    if (format && !definition.tensor && !source.accumulates)
      definition.value = graph.round(definition.value, *format);
    domain.checkSingleValued(definition.value, source.value.location);
    domain.describe(definition, own);

    for (const Condition &condition : domain.allConditions()) {
      if (condition.isUsed || llvm::is_contained(definition.ownership, condition.node))
        comparisons[condition.source].noteUse(condition.written, domain.rangeOwners());
      if (llvm::is_contained(definition.masks, condition.node))
        comparisons[condition.source].masks.push_back(scope.definitions.size());
    }
    Nodes left = definition.subscripts;
    Symbol &symbol =
        scope.define(target.name, std::move(definition), format ? nullptr : meaning.integer);
    symbol.hasQuotient |= !format && meaning.hasQuotient;
    noteEquated(symbol, left);
    return symbol;
  }

private:
  /// Where the result is a whole number, the quotient may well have been meant as one too.
  void warnOfQuotient() {
    if (unroundedComparison)
      graph.kernel.warnings.push_back(
          SpecError(*unroundedComparison, "this comparison does not round its quotient down")
              .note("beside a temporary or a reduction, 'a / b' is FP32; write 'floor(a / b)' to "
                    "round it down, or '1.0 * a / b' to keep it"));
  }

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
      if (!comparison.since)
        continue;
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
          conditions.push_back({node, number, subtract(meaning.indices, meaning.truth->indices)});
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
              "]', or up to a bound, as in 'where " + name.name +
              " < N'; a size starts with a capital");
  }

  Meaning expandAccess(const Expr &access) override {
    const Symbol &symbol = scope.get(access.name, access.operands.size(), access.location);
    Nodes subscripts = expandSubscripts(access);
    Nodes mentioned = indicesOf(subscripts);
    Type type = scope.typeOf(symbol);
    // A comparison with an index that this definition lacks is left out, so any element will do.
    if (hasDrafts(mentioned))
      return meaningOf(graph.make(
          {.op = Op::Load, .type = type, .operands = subscripts, .name = access.name.str()}));
    scope.checkFit(symbol, subscripts, access, facts);
    for (const Node *owner : ownersBroughtBy(symbol, subscripts, graph))
      if (const Node *index = indices.lookup(owner->name))
        mentioned = unite(mentioned, index->indices);
    Meaning meaning = meaningOf(scope.read(symbol, type, subscripts, facts), mentioned);
    if (type == Type::Integer && !symbol.isDeclared()) {
      meaning.number = scope.read(symbol, Type::Number, subscripts, facts);
      meaning.hasQuotient = symbol.hasQuotient;
      meaning.prefersNumber = !isInWhere;
    }
    return meaning;
  }

  Meaning expandReduction(Op op, const Meaning &operand) override {
    if (!points)
      return Expander::expandReduction(op, operand);
    Meaning result = meaningOf(points->reduce(op, operand.number, operand.indices));
    if (operand.integer)
      result.integer = points->reduce(op, operand.integer, operand.indices);
    result.hasQuotient = operand.hasQuotient;
    result.prefersNumber = true;
    return result;
  }

  Algebra &algebra;
  Scope &scope;
  NamedIndices indices;
  std::vector<Polynomial> facts;
  std::optional<Points> points;
  bool isInWhere = false;
};

} // namespace

Symbol &define(const syntax::Definition &source, NamedIndices indices, const IndexNames &named,
               Where &where, const Frame &frame, Scope &scope, Algebra &algebra) {
  return DefinitionExpander(algebra, frame, scope, std::move(indices))
      .run(source, where.comparisons, named, where.subscripted);
}

} // namespace octile::dsl
