// Each definition is expanded twice. The first pass has drafts for indices, and shows which axes
// they subscript, which gives their extents. The second builds the definition's value.
//
// A callee's body is checked in a scope of its own, in which its tensors stand for the caller's.

#include "dsl/check/Body.h"

#include "dsl/check/Definer.h"
#include "dsl/check/Signature.h"
#include "dsl/check/Sizes.h"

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

void checkOutputsAreDefined(const syntax::Kernel &source) {
  std::vector<syntax::Name> targets;
  for (const syntax::Statement &statement : source.statements)
    llvm::append_range(targets, syntax::targetsOf(statement));
  for (const syntax::Tensor &output : source.outputs) {
    if (std::ranges::count(targets, output.name, &syntax::Name::name) != 0)
      continue;
    SpecError error(output.location, "output " + quote(output.name) + " is never defined");
    for (syntax::Name target : targets)
      if (target.name.equals_insensitive(output.name))
        throw std::move(error).note("letter case matters: this defines a temporary",
                                    target.location);
    throw std::move(error);
  }
}

class BodyChecker {
public:
  BodyChecker(const syntax::Kernel &source, const Frame &frame, Definitions &definitions,
              Algebra &algebra)
      : scope(source, definitions, algebra), source(source), frame(frame), algebra(algebra),
        graph(algebra.graph), kernel(graph.kernel), extents(algebra) {
    scope.body = frame.caller ? definitions.size() + 1 : 0;
  }

  /// The scope must have the kernel's inputs and outputs.
  void run() {
    for (const syntax::Tensor &local : source.locals)
      scope.declare(temporaryFor(local, frame));
    draftConditions();
    std::vector<Draft> drafts;
    for (const syntax::Statement &statement : source.statements) {
      const auto *definition = std::get_if<syntax::Definition>(&statement);
      drafts.push_back(definition ? draft(*definition) : Draft());
    }
    for (auto [place, statement, draft] : llvm::enumerate(source.statements, drafts)) {
      enforceConditions(llvm::ArrayRef(source.statements).drop_front(place));
      if (const auto *definition = std::get_if<syntax::Definition>(&statement))
        check(*definition, std::move(draft));
      else
        check(std::get<syntax::Call>(statement));
    }
    checkOutputsAreDefined(source);
    // Otherwise the outputs that the conditions were written for may be gone.
    if (!frame.caller && !source.isPruned)
      checkConditionsAreUsed();
    auto own = llvm::map_to_vector(
        numbers, [&](size_t number) -> const Definition * { return &scope.definitions[number]; });
    warnOfEscapes(where.comparisons, own, written, graph);
  }

  Scope scope;

private:
  struct Draft {
    std::vector<Use> uses;
    IndexNames names;
    const Node *value = nullptr;
  };

  Symbol temporaryFor(const syntax::Tensor &tensor, const Frame &owner) {
    Symbol symbol{tensor.name, std::nullopt, expandShape(tensor, owner, graph)};
    symbol.format = tensor.format();
    if (!tensor.constant)
      return symbol;
    Expander expander(graph, owner);
    symbol.isInput = true;
    symbol.constant =
        isInteger(tensor.format())
            ? expander.expandInteger(*tensor.constant, "the value of " + quote(tensor.name))
            : expander.expand(*tensor.constant).number;
    return symbol;
  }

  void draftConditions() {
    for (const Expr &condition : source.conditions)
      splitComparisons(condition, where.comparisons);
    DraftExpander expander(graph, frame);
    std::vector<Use> uses;
    for (Comparison &comparison : where.comparisons) {
      comparison.truth = expander.expand(comparison.expr).truth;
      if (comparison.truth)
        comparison.bound = extents.noteCondition(comparison.truth);
      comparison.names = std::exchange(expander.names, {});
      comparison.uses = std::exchange(expander.uses, {});
      llvm::append_range(uses, comparison.uses);
    }
    extents.survey(uses);
  }

  /// Puts in force each comparison that reads nothing which the `remaining` statements define.
  void enforceConditions(llvm::ArrayRef<syntax::Statement> remaining) {
    auto isPending = [&](const Use &use) {
      graph.spend(remaining.size());
      return llvm::any_of(remaining, [&](const syntax::Statement &statement) {
        return llvm::is_contained(namesOf(syntax::targetsOf(statement)), use.tensor);
      });
    };
    for (Comparison &comparison : where.comparisons) {
      if (comparison.since || llvm::any_of(comparison.uses, isPending))
        continue;
      comparison.since = numbers.size();
      for (const Use &use : comparison.uses) {
        symbolOf(use);
        whereUses.push_back(use);
        for (const Node *index : indicesOf(use.subscripts))
          where.subscripted.insert(index->name);
      }
    }
  }

  Draft draft(const syntax::Definition &definition) {
    DraftExpander expander(graph, frame);
    expander.expand(definition.target);
    expander.uses.back().isTarget = true;
    // A temporary takes its shape from its definitions.
    expander.uses.back().isTemporary = !scope.find(definition.target.name);
    const Node *value = expander.expand(definition.value).number;
    extents.survey(expander.uses);
    return {std::move(expander.uses), std::move(expander.names), value};
  }

  const Symbol &symbolOf(const Use &use) {
    return scope.get(use.tensor, use.subscripts.size(), use.location);
  }

  void check(const syntax::Definition &definition, Draft draft) {
    const Use &target = *llvm::find_if(draft.uses, [](const Use &use) { return use.isTarget; });
    checkTarget({target.tensor, target.location}, definition.accumulates,
                std::ranges::any_of(target.subscripts, &Node::readsMemory));
    auto identity = static_cast<unsigned>(scope.definitions.size() + 1);
    llvm::append_range(draft.uses, whereUses);
    NamedIndices indices =
        extents.bind(draft.uses, [&](const Use &use) { return symbolOf(use).shape; }, identity);
    for (const Use &use : draft.uses)
      if (!use.isTarget)
        for (const Node *owner : ownersBroughtBy(symbolOf(use), use.subscripts, graph))
          indices.try_emplace(owner->name, graph.index(owner->name, owner->extent(), identity));
    bindLooseIndices(draft, indices, identity);

    written.push_back(indices);
    written.back().remove_if([&](const auto &entry) { return !draft.names.contains(entry.first); });
    const Symbol &symbol =
        define(definition, std::move(indices), draft.names, where, frame, scope, algebra);
    numbers.push_back(symbol.parts.back());
    if (!symbol.isDeclared())
      extents.define(definition.target.name, scope.definitions[numbers.back()].subscripts);
  }

  /// An index that subscripts nothing runs up to its bound, or as far as one it is ordered against.
  void bindLooseIndices(const Draft &draft, NamedIndices &indices, unsigned identity) {
    auto bind = [&](llvm::StringRef name, const Node *extent) {
      const auto *own = llvm::find(draft.names, name);
      if (own == draft.names.end() || indices.contains(name))
        return false;
      indices[*own] = graph.index(name.str(), algebra.firstSpelling(extent), identity);
      return true;
    };
    Nodes expressions = {draft.value};
    for (Comparison &comparison : where.comparisons) {
      graph.here = comparison.expr.location;
      if (comparison.bound && bind(comparison.bound->index, comparison.bound->extent))
        comparison.isUsed = comparison.givesExtent = true;
      if (comparison.truth)
        expressions.push_back(comparison.truth);
    }
    for (const Node *node : reachableFrom(expressions)) {
      if (!isOrder(node->op) || node->operands[0]->op != Op::Index ||
          node->operands[1]->op != Op::Index)
        continue;
      for (size_t side : {0, 1})
        if (const Node *other = indices.lookup(node->operands[1 - side]->name))
          bind(node->operands[side]->name, other->extent());
    }
  }

  /// Checks that `target` may be written, and notes an output that is added into.
  void checkTarget(syntax::Name target, bool accumulates, bool isLoaded = false) {
    const Symbol *symbol = scope.find(target.name);
    if (symbol && symbol->isInput)
      throw SpecError(target.location, quote(target.name) + " is an input, so it cannot be defined")
          .note("outputs are listed after '->', and any other name is a temporary");
    bool isTemporary = !symbol || !symbol->tensor;
    if (isTemporary && accumulates && !isLoaded)
      throw SpecError(target.location,
                      "'+=' adds into an output, but " + quote(target.name) + " is a temporary")
          .note("a temporary is defined with '=', or with '+=' at loaded positions");
    if (symbol && !symbol->parts.empty() &&
        scope.definitions[symbol->parts[0]].accumulates != accumulates)
      throw SpecError(target.location, quote(target.name) + " is defined with both '=' and '+='")
          .note("the first definition is here", scope.locationOf(*symbol));
    if (isTemporary)
      return;
    Tensor &tensor = kernel.tensors[*symbol->tensor];
    if (accumulates && tensor.format == Format::I64)
      throw SpecError(target.location, "an i64 output cannot be added into")
          .note("whole numbers have 32 bits, so declare it 'i32'");
    tensor.access = accumulates ? Access::Accumulate : Access::Output;
  }

  /// The caller's tensors that a call passes: its arguments, and the results that are declared.
  std::vector<Passed> passedIn(const syntax::Call &call) {
    std::vector<Passed> passed;
    for (auto [input, argument] : llvm::zip_equal(call.instance->inputs, call.arguments))
      passed.push_back({&input, &scope.get(argument.name, argument.location), argument.location});
    llvm::StringSet<> seen;
    for (auto [output, result] : llvm::zip_equal(call.instance->outputs, call.results)) {
      const Symbol *symbol = scope.find(result.name);
      // The callee's own definitions say whether they add into an output.
      if (!symbol || !symbol->tensor || symbol->isInput)
        checkTarget(result, result.accumulates);
      if (!seen.insert(result.name).second || (symbol && !symbol->isDeclared()))
        throw SpecError(result.location, quote(result.name) + " is defined twice");
      if (symbol)
        passed.push_back({&output, symbol, result.location});
    }
    return passed;
  }

  void check(const syntax::Call &call) {
    const syntax::Kernel &callee = *call.instance;
    Frame inner{callee.name, frame.functions, &frame};
    inferSizes(passedIn(call), inner, algebra);

    BodyChecker called(callee, inner, scope.definitions, algebra);
    auto lend = [&](Symbol symbol, llvm::StringRef name, bool isInput) {
      symbol.name = name;
      symbol.isInput = isInput;
      symbol.equated.clear();
      called.scope.declare(std::move(symbol));
    };
    for (auto [input, argument] : llvm::zip_equal(callee.inputs, call.arguments))
      lend(*scope.find(argument.name), input.name, /*isInput=*/true);
    for (auto [output, result] : llvm::zip_equal(callee.outputs, call.results)) {
      if (!scope.find(result.name)) {
        Symbol temporary = temporaryFor(output, inner);
        temporary.name = result.name;
        scope.declare(std::move(temporary));
      }
      lend(*scope.find(result.name), output.name, /*isInput=*/false);
    }
    called.run();
    for (auto [output, result] : llvm::zip_equal(callee.outputs, call.results))
      scope.find(result.name)->parts = called.scope.find(output.name)->parts;
  }

  void checkConditionsAreUsed() const {
    for (const Comparison &comparison : where.comparisons) {
      if (!comparison.since)
        throw SpecError(comparison.expr.location, "this condition limits no definition")
            .note("it applies only after the definitions of all that it reads");
      if (!comparison.isUsed &&
          llvm::none_of(comparison.masks, [&](unsigned part) { return scope.isGathered(part); }))
        throw SpecError(comparison.expr.location, "this condition limits no definition")
            .note(llvm::all_of(
                      source.statements,
                      [](auto &it) { return std::holds_alternative<syntax::Definition>(it); })
                      ? "it applies where each of its indices is on the left of an output, inside "
                        "a reduction, or fixed by a range such as 'begin[e] <= m < end[e]'; "
                        "to leave out elements of a temporary, use 'select'"
                      : "a condition does not reach into the kernels that this one calls");
    }
  }

  const syntax::Kernel &source;
  const Frame &frame;
  Algebra &algebra;
  Graph &graph;
  Kernel &kernel;
  Extents extents;
  Where where;
  std::vector<Use> whereUses;
  /// For each of this body's own definitions, its number and the indices in its text.
  std::vector<size_t> numbers;
  std::vector<NamedIndices> written;
};

} // namespace

Definitions checkBody(const syntax::Kernel &source, const Frame &frame, Algebra &algebra) {
  Kernel &kernel = algebra.graph.kernel;
  Definitions definitions;
  BodyChecker body(source, frame, definitions, algebra);
  for (auto [number, tensor] : llvm::enumerate(kernel.tensors))
    body.scope.declare({tensor.name, number, tensor.shape, {}, tensor.access == Access::Input});
  body.run();
  for (Tensor &tensor : kernel.tensors)
    tensor.isWhole =
        tensor.access == Access::Output && body.scope.isAllWritten(*body.scope.find(tensor.name));
  return definitions;
}

} // namespace octile::dsl
